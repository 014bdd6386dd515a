"""Keeps a command's CSV up to date while it works, and however it ends."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.results.csv_file import write_results
from nnbench.results.journal import Journal, storing
from nnbench.results.records import COMPLETED
from nnbench.results.rows import table
from nnbench.support.errors import Disconnected
from nnbench.support.interrupts import interrupted_once

_SAVE_SECONDS = 2.0
_SAVE_SHARE = 0.02
"""The CSV is rewritten as the run goes, but never so often that it takes more than this share of the time."""

Work = Callable[[Callable[[], None]], object]
"""It is given what to call after each record."""
Rows = Callable[[], pd.DataFrame]
Note = Callable[[str], None]


class Finished(NamedTuple):
    frame: pd.DataFrame
    csv: Path | None
    whole: bool = True
    """False if a lost host left cases that no other could take, or if the user's own code ran on no case."""
    strict: bool = True

    @property
    def exit_status(self) -> int:
        """It is 1 if a row failed, none could run, or some are missing."""
        statuses = self.frame["status"]
        passed = statuses.isin(["ok"] if self.strict else COMPLETED)
        return 0 if self.whole and passed.any() and (passed | (statuses == "unsupported")).all() else 1


class Interrupted(KeyboardInterrupt):
    def __init__(self, csv: Path | None) -> None:
        self.csv = csv


def saving_runs(
    work: Work, journals: Sequence[Journal], place: Path | None, strict: bool, note: Note
) -> list[Finished]:
    """Saves each run's table as `saving` does, and tells the user of their code that ran on no case."""
    saved, finished = saving(work, [(partial(table, each), each.csv) for each in journals], place, note), []
    for journal, each in zip(journals, saved, strict=True):
        for line in (idle := journal.never_ran()):
            note(line)
        finished.append(each._replace(whole=journal.finished and not idle, strict=strict))
    return finished


def saving(work: Work, outputs: Sequence[tuple[Rows, Path | None]], place: Path | None, note: Note) -> list[Finished]:
    """Does the work, and leaves each CSV up to date however that ends. `place` is what `-o` must name to go on."""
    due = time.monotonic() + _SAVE_SECONDS

    def save_if_possible() -> None:
        """The journal has everything, so a CSV that cannot be written is no reason to stop."""
        for rows, csv in outputs:
            if csv:
                with suppress(OSError):
                    write_results(rows(), csv)

    def after_record() -> None:
        nonlocal due
        if (start := time.monotonic()) >= due:
            save_if_possible()
            due = time.monotonic() + max(_SAVE_SECONDS, (time.monotonic() - start) / _SAVE_SHARE)

    with interrupted_once("SIGINT"):
        try:
            work(after_record)
            return [_save_at_the_end(rows(), csv, note) for rows, csv in outputs]
        except KeyboardInterrupt:
            for rows, csv in outputs:
                _save_at_the_end(rows(), csv, note)
            raise Interrupted(place) from None
        except Exception as error:
            save_if_possible()
            if place and isinstance(error, Disconnected):
                raise Disconnected(f"{error}; to go on, run the same command with: -o {place} --resume") from None
            raise


def _save_at_the_end(frame: pd.DataFrame, csv: Path | None, note: Note) -> Finished:
    if csv:
        with storing(csv):
            try:
                write_results(frame, csv)
            except PermissionError:  # on Windows, while a spreadsheet has it open
                other = next(each for n in count(2) if not (each := csv.with_stem(f"{csv.stem}-{n}")).exists())
                write_results(frame, other)
                note(f"{csv} cannot be replaced, and may be open elsewhere; the results are in {other}")
                return Finished(frame, other)
    return Finished(frame, csv)
