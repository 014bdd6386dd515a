"""Finds the runs of a history among files and folders, and the runs that stopped before they left any results."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.support import document

_HEADER = re.compile(rb"^(?=.*\bformat\b)(?=.*\bcase[_ -]id\b).*", re.IGNORECASE | re.MULTILINE)
_FIRST_BYTES = {".csv": b"format,nnbench_version,", ".jsonl": b'{"type":"start",'}


class Listing(NamedTuple):
    results: list[str]
    aborted: dict[str, str]
    """The files that are all that a run left, each with when it started if it says so."""
    others: list[str]


def list_runs(paths: Sequence[str]) -> Listing:
    """Files that are all the CSVs of their folder, as `nights/*.csv` gives, stand for that folder."""
    results, aborted, others = list[str](), dict[str, str](), list[str]()
    journals, named = list[Path](), {Path(path) for path in paths}
    for path in paths:
        if not os.path.isdir(path):
            results.append(path)
            continue
        found = [file for file in Path(path).rglob("*") if file.is_file()]
        journals += [file for file in found if file.suffix == ".jsonl"]
        for file in sorted((file for file in found if file.suffix.lower() == ".csv"), key=_by_name):
            if _holds_results(file):
                results.append(str(file))
            elif _was_begun(file) or _HEADER.search(document.head(file)):
                aborted[str(file)] = _started(file.with_suffix(".jsonl")) or ""
            else:
                others.append(str(file))
    for folder in {path.parent for path in named if path.suffix == ".csv"}:
        if named.issuperset(folder.glob("*.csv")):
            journals += folder.glob("*.jsonl")
    for journal in journals:
        alone = journal not in named and not journal.with_suffix(".csv").exists()
        if alone and (started := _started(journal)) is not None:
            aborted[str(journal)] = started
    return Listing(results, aborted, others)


def is_latest(path: str, started: str, files: Sequence[str], last_start: str) -> bool:
    """Whether an aborted run came after all the `files`, which are in order. Its name or its age may have to tell."""
    own, last = pd.to_datetime([started, last_start], format="ISO8601", errors="coerce", utc=True)
    if list(files) == sorted(files, key=_by_name):
        return own >= last or _by_name(path) > _by_name(files[-1])
    return own >= last if started and last_start else os.path.getmtime(path) >= os.path.getmtime(files[-1])


def _by_name(file: Path | str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def _holds_results(file: Path) -> bool:
    """A folder may also hold comparisons, or a run that was stopped before its first row."""
    parts = _HEADER.split(document.head(file), maxsplit=1)
    return len(parts) > 1 and bool(parts[1].strip())


def _was_begun(file: Path) -> bool:
    """Whether it is the start of what `nnbench run` writes, however little. A crash may leave only zeros."""
    first = _FIRST_BYTES[file.suffix.lower()]
    return file.is_file() and first.startswith(document.head(file).strip(b"\0 \r\n")[: len(first)])


def _started(journal: Path) -> str | None:
    """It is empty if the first line is torn, and None if the file is not the journal of a run."""
    with suppress(OSError, ValueError, AttributeError):
        if journal.is_file():
            with journal.open("rb") as file:
                first = json.loads(file.readline())
            is_run = first.get("type") == "start" and first.get("command", "run") == "run"
            return str(first.get("started", "")) if is_run else None
    return "" if _was_begun(journal) else None
