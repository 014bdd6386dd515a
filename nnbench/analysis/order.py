"""Puts several files of results in the order in which their runs started."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd


def distinct(paths: Sequence[str]) -> list[str]:
    """Keeps one file for each run. A journal holds the same run as the CSV beside it."""
    files = {os.path.realpath(path): path for path in paths}
    return [path for real, path in files.items() if not (real.endswith(".jsonl") and f"{real[:-6]}.csv" in files)]


def in_order(rows: pd.DataFrame, files: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files of the rows, the earliest first, and a note if that order is not known."""
    starts = rows.drop_duplicates(["source", "started"])
    started = start_times(starts).groupby(starts["source"]).min()[list(files)]
    unknown = started.index[started.isna()]
    if len(unknown):
        return list(files), [f"{unknown[0]} does not say when it started, so the runs are in the order given."]
    # The two sides of `ab` start in the same second.
    return sorted(files, key=lambda file: (started[file], Path(file).stem == "after")), []


def start_times(rows: pd.DataFrame) -> "pd.Series[pd.Timestamp]":
    return pd.to_datetime(rows["started"], format="ISO8601", errors="coerce", utc=True)


def names_of(files: Sequence[str]) -> dict[str, str]:
    """A file's name alone, unless two have the same."""
    names = {file: Path(file).name for file in files}
    return names if len(set(names.values())) == len(files) else {file: file for file in files}
