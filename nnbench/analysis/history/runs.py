"""Reads many runs, puts them in order, and follows each row from one to the next."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nnbench.analysis import conditions
from nnbench.analysis.labels import labelled
from nnbench.analysis.load import CASE, TARGET, load_many, unfinished
from nnbench.analysis.matching import match
from nnbench.analysis.totals import with_targets
from nnbench.support import document
from nnbench.support.errors import InputError

_NEEDED = {*CASE, *TARGET, *conditions.KEYS, "op", "device_kind", "status", "message", "median_us", "warnings"}
_NEEDED |= {"format", "started", "round_medians_us", "run_cases", "run_finished"}
_HEADER = re.compile(rb"^(?=.*\bformat\b)(?=.*\bcase[_ -]id\b).*", re.IGNORECASE | re.MULTILINE)


class Runs(NamedTuple):
    rows: pd.DataFrame
    """In order of their `run`, which counts from 0. A `series` is one case on one target, through the runs."""
    latest: pd.DataFrame
    """By series, its last row, labelled."""
    paths: dict[str, str]
    """By the runs' names, in order."""
    notes: list[str]

    @property
    def unfinished(self) -> list[str]:
        """Of the latest run."""
        return unfinished(self.rows[self.rows["run"] == len(self.paths) - 1])


def read_runs(paths: Sequence[str]) -> Runs:
    notes = list[str]()
    files = list({os.path.realpath(file): file for path in paths for file in _files(path, notes)}.values())
    if len(files) < 2:
        raise InputError("a history needs several runs; give their CSV files, or the folder that holds them")
    rows = load_many(files, _NEEDED)
    started = pd.to_datetime(
        rows.groupby("source")["started"].min()[files], format="ISO8601", errors="coerce", utc=True
    )
    if started.notna().all():
        files = started.sort_values(kind="stable").index.tolist()
    else:
        notes.append(
            f"{started.index[started.isna()][0]} does not say when it started, so the runs are in the order given."
        )
    rows["run"] = rows["source"].map({file: number for number, file in enumerate(files)})
    rows = rows.sort_values("run", kind="stable", ignore_index=True)
    rows["series"] = _followed(rows)
    latest = _labelled(rows.drop_duplicates("series", keep="last").set_index("series").sort_index())
    names = names_of(files)
    rows["source"] = rows["source"].map(names)
    return Runs(rows, latest, {name: file for file, name in names.items()}, notes)


def names_of(files: Sequence[str]) -> dict[str, str]:
    """A file's name alone, unless two have the same."""
    names = {file: Path(file).name for file in files}
    return names if len(set(names.values())) == len(files) else {file: file for file in files}


def _files(path: str, notes: list[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    found = (file for file in Path(path).rglob("*") if file.suffix.lower() == ".csv" and file.is_file())
    for file in sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))):
        if _holds_results(file):
            yield str(file)
        else:
            notes.append(f"{file} is left out, since it holds no results of `nnbench run`.")


def _holds_results(file: Path) -> bool:
    """A folder may also hold comparisons, or a run that was stopped before its first row."""
    parts = _HEADER.split(document.head(file), maxsplit=1)
    return len(parts) > 1 and bool(parts[1].strip())


def _followed(rows: pd.DataFrame) -> "pd.Series[int]":
    """A row that appears goes on from one that has gone for good, if `compare` would pair them."""
    keys = rows.groupby([*CASE, *TARGET], sort=False).ngroup()
    firsts = rows[[*CASE, *TARGET, "device_kind", "run"]][~keys.duplicated()].reset_index(drop=True)
    ends, series = rows["run"].groupby(keys).max().to_numpy(), np.arange(len(firsts))
    open_ended = np.ones(len(firsts), bool)
    for run, new in firsts.groupby("run"):
        if len(gone := firsts[open_ended & (ends < run)]):
            partners = match(gone, new)
            continued = gone.index[partners[partners >= 0]]
            series[new.index[partners >= 0]], open_ended[continued] = series[continued], False
    return pd.Series(pd.factorize(series)[0][keys], rows.index)


def _labelled(latest: pd.DataFrame) -> pd.DataFrame:
    """Only the files that end a series are read for their parameters."""
    described = labelled(load_many(latest["source"].unique().tolist()).drop_duplicates(CASE))
    return with_targets(latest).join(described.set_index(CASE)["point"], on=CASE)
