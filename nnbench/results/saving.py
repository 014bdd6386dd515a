"""Keeps a command's CSV up to date while it works, and however it ends."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.errors import StorageError
from nnbench.options import Options
from nnbench.results.csv_file import write_results
from nnbench.results.journal import claim
from nnbench.results.records import PASSING

_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.02
"""The CSV is rewritten as the run goes, but never so often that it takes more than this share of the time."""


class Finished(NamedTuple):
    frame: pd.DataFrame
    csv: Path | None
    whole: bool = True
    """False if a cluster's host was lost, and left cases that no other could take."""

    @property
    def exit_status(self) -> int:
        """1 if a row failed, none could run, or some are missing."""
        statuses = self.frame["status"]
        return 0 if self.whole and statuses.isin(PASSING).all() and (statuses == "ok").any() else 1


class Interrupted(KeyboardInterrupt):
    def __init__(self, csv: Path | None) -> None:
        self.csv = csv


def claimed(options: Options, name: str, save: bool = True) -> AbstractContextManager[Path | None]:
    """Holds the CSV's path, if there is to be one."""
    return claim(options.output, name, options.resume or options.force) if save or options.output else nullcontext()


def saving(work: Callable[[Callable[[], None]], None], rows: Callable[[], pd.DataFrame], csv: Path | None) -> Finished:
    """Does the work, and leaves the CSV up to date however that ends. `work` is given what to call after a record."""
    saver = _Saver(rows, csv)
    try:
        work(saver.now_and_then)
    except KeyboardInterrupt:
        saver.now()
        raise Interrupted(csv) from None
    except Exception:
        with suppress(StorageError):
            saver.now()
        raise
    return Finished(saver.now(), csv)


class _Saver:
    def __init__(self, rows: Callable[[], pd.DataFrame], csv: Path | None) -> None:
        self._rows, self._csv, self._next = rows, csv, time.monotonic() + _SAVE_SECONDS

    def now(self) -> pd.DataFrame:
        frame = self._rows()
        if self._csv:
            write_results(frame, self._csv)
        return frame

    def now_and_then(self) -> None:
        if self._csv and (start := time.monotonic()) >= self._next:
            self.now()
            self._next = time.monotonic() + max(_SAVE_SECONDS, (time.monotonic() - start) / _SAVE_SHARE)
