"""Runs a job from end to end: claims its files, finds its devices, measures, and keeps the CSV up to date."""

import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.errors import InputError, StorageError
from nnbench.results import journal as journals
from nnbench.results.csv_file import write_results
from nnbench.results.journal import Journal
from nnbench.results.rows import table
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds

_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.02
"""The CSV is rewritten as the run goes, but never so often that it takes more than this share of the time."""


class Finished(NamedTuple):
    frame: pd.DataFrame
    csv: Path | None


class Interrupted(KeyboardInterrupt):
    def __init__(self, csv: Path | None) -> None:
        self.csv = csv


def execute(job: Job, observer: Observer, save: bool = True) -> Finished:
    """Without `save`, files are written only if the job names an output."""
    options = job.options
    overwrite = options.resume or options.force
    with journals.claim(options.output, job.name, overwrite) if save or options.output else nullcontext() as csv:
        _make_folder(options.save_tensors)
        targets = job.targets(observer.note)
        start = job.start_record(targets)
        journal = journals.resume(start, csv) if csv and options.resume else journals.create(start, csv)
        saver = _Saver(journal)
        try:
            Rounds(job, targets, journal, observer).run(saver.now_and_then)
        except KeyboardInterrupt:
            saver.now()
            raise Interrupted(csv) from None
        except Exception:
            with suppress(StorageError):
                saver.now()
            raise
        return Finished(saver.now(), csv)


class _Saver:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._next = journal, time.monotonic() + _SAVE_SECONDS

    def now(self) -> pd.DataFrame:
        frame = table(self._journal)
        if self._journal.csv:
            write_results(frame, self._journal.csv)
        return frame

    def now_and_then(self) -> None:
        if self._journal.csv and (start := time.monotonic()) >= self._next:
            self.now()
            self._next = time.monotonic() + max(_SAVE_SECONDS, (time.monotonic() - start) / _SAVE_SHARE)


def _make_folder(folder: str) -> None:
    try:
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--save-tensors {folder}: cannot make the folder: {error.strerror}") from None
