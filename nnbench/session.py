"""Runs a job from end to end: claims its files, finds its devices, measures, and keeps the CSV up to date."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.cluster.connection import connect
from nnbench.cluster.dispatch import Dispatch
from nnbench.cluster.members import enlist
from nnbench.config import Options
from nnbench.errors import InputError, StorageError
from nnbench.job.job import Job
from nnbench.job.observer import Observer
from nnbench.job.targets import Target
from nnbench.results.csv_file import write_results
from nnbench.results.journal import Journal, claim
from nnbench.results.records import PASSING
from nnbench.results.rows import table
from nnbench.runner.rounds import Rounds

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


def execute(job: Job, observer: Observer, save: bool = True) -> Finished:
    """Without `save`, files are written only if the job names an output."""
    with claimed(job.options, job.name, save) as csv:
        _make_folder(job.options.save_tensors)
        if job.options.cluster:
            return _on_cluster(job, observer, csv)
        targets = job.targets(observer.note)
        journal = _journal(job, targets, csv)
        return saving(Rounds(job, targets, journal, observer).run, lambda: table(journal), csv)


def _on_cluster(job: Job, observer: Observer, csv: Path | None) -> Finished:
    with connect(job.options.cluster) as cluster:
        members = enlist(cluster, job, observer.note)
        journal = _journal(job, [], csv)
        dispatch = Dispatch(cluster, job, members, journal, observer)
        return saving(dispatch.run, lambda: table(journal), csv)._replace(whole=dispatch.whole)


def _journal(job: Job, targets: Sequence[Target], csv: Path | None) -> Journal:
    start = job.start_record(targets)
    return Journal.resume(start, csv) if csv and job.options.resume else Journal.create(start, csv)


def claimed(options: Options, name: str, save: bool) -> AbstractContextManager[Path | None]:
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


def _make_folder(folder: str) -> None:
    try:
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--save-tensors {folder}: cannot make the folder: {error.strerror}") from None
