"""What the terminal shows while a run goes on. All of it goes to stderr."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from rich import progress
from rich.console import Console
from rich.table import Column

from nnbench.backends.registry import BACKENDS
from nnbench.cli import hints
from nnbench.cli.render.text import counted, printable
from nnbench.problems.case import Case
from nnbench.results.journal import Journal
from nnbench.results.tuning_cache import Winner
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.targets import BUILTIN, Target
from nnbench.support.device import Device
from nnbench.tensors.tensor import Array

_LOG_SECONDS = 30.0
"""Between lines of progress where there is no terminal to draw a bar on."""
_WORTH_A_PREVIEW = 20
"""Steps that are left. With fewer, the final table follows too soon."""


class ProgressBar(Observer):
    """Notes, a bar and what drivers print, for any command."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._heading, self._logged = "", time.monotonic()
        # Drawn between measurements only: a refreshing thread would compete with what is being timed.
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left  {task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._console,
            auto_refresh=False,
            transient=True,
            expand=True,
            speed_estimate_period=3600,
            disable=not self._console.is_terminal,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def note(self, text: str) -> None:
        self._console.print(printable(text))

    def start(self, devices: Iterable[Device], headline: str, steps: int, done: int) -> None:
        for device in dict.fromkeys(devices):
            self.note(f"{device.backend}:{device.index} is {device.name} ({device.driver})")
        self.note(headline + (f"; {done:,} of {counted(steps, 'step')} were done before" if done else ""))
        self._task = self._bar.add_task("", total=steps, completed=done)
        self._bar.start()

    def doing(self, heading: str) -> None:
        self._heading = printable(heading)
        self._bar.update(self._task, description=self._heading, refresh=True)

    def advance(self, steps: int) -> None:
        self._bar.advance(self._task, steps)
        if steps and self._bar.disable:
            task = self._bar.tasks[0]
            left = f", about {task.time_remaining:.0f} s left" if task.time_remaining else ""
            self.now_and_then(f"{task.completed:.0f} of {task.total:.0f} steps{left}")

    def now_and_then(self, text: str) -> None:
        if time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self.note(text)

    def printed(self, text: str) -> None:
        if not self._verbose or not text.strip():
            return
        if self._heading:
            self.note(f"--- {self._heading}")
            self._heading = ""
        for line in text.rstrip().splitlines():
            self.note(line.expandtabs())


class Progress(ProgressBar):
    def __init__(self, job: Job) -> None:
        super().__init__(job.options.verbose)
        self._job = job

    def begin(self, targets: Sequence[Target], steps: int, done: int) -> None:
        job = self._job
        how = "checked only" if job.options.check_only else f"{counted(job.rounds, 'round')}, {job.options.cache} cache"
        threads = "" if job.options.cluster else f", {counted(job.threads, 'thread')}"
        headline = f"{job.name}: {counted(len(job.cases), 'case')}, {how}{threads}"
        self.start((target.device for target in targets), headline, steps, done)

    def absent(self, reasons: Mapping[str, str]) -> None:
        news = hints.changed(f"absent {self._job.options.remote}", " ".join(reasons))
        if self._verbose:
            super().absent(reasons)
        elif news and reasons:
            self.note(
                f"These backends are not available: {', '.join(reasons)}. `nnbench devices` says how to get them."
            )

    def adding_rounds(self, pairs: int, seconds_left: float) -> None:
        self.now_and_then(f"Adding rounds to {counted(pairs, 'unsure row')}, for up to {seconds_left:.0f} s more.")

    def working(self, case: Case, target: Target, round_: int) -> None:
        self.doing(f"round {round_ + 1}: {row_name(case, target)}")

    def provisional(self, journal: Journal, steps_left: int) -> None:
        from nnbench.cli.render.table import is_small, show_table, workloads_of  # the workers need not wait for pandas
        from nnbench.results.rows import table

        if steps_left >= _WORTH_A_PREVIEW and not self._job.options.problem:
            self.note("These times are provisional, since they come from the first round alone.")
            workloads = workloads_of(table(journal), self._job.cases)
            for workload in workloads:
                show_table(self._console, workload, every_row=self._verbose or is_small(workloads))

    def tuned(self, case: Case, target: Target, winner: Winner) -> None:
        gain = f"{winner.speed_up:.2f} times as fast as the default" if winner.speed_up else "the default failed"
        failed = f", {winner.failed} failed" if winner.failed else ""
        self.note(
            f"tuned {row_name(case, target)}: {winner.variant} {winner.settings}; {gain} ({winner.tried} tried{failed})"
        )

    def tensor(self, name: str, values: Array) -> None:
        self.printed(f"{name} =\n{np.array2string(values, threshold=values.size, max_line_width=100)}")


def row_name(case: Case, target: Target) -> str:
    kernel = "" if target.implementation == BUILTIN else f" {target.implementation}"
    device = target.device
    name = device.name if device.backend in BACKENDS and BACKENDS[device.backend].devices_option else device.backend
    return f"{case.label} on {name}{kernel}{f' @{target.host}' if target.host else ''}"
