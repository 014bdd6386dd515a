"""The order of a conformance run: on each device, checks on all cores, then any timing with one worker."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from nnbench.backends.registry import languages
from nnbench.measure.sampling import Samples
from nnbench.results.claim import claimed
from nnbench.results.saving import Finished, saving
from nnbench.runner.workers.pool import room_for_workers
from nnbench.runner.workers.process import Failure, Worker
from nnbench.support import host
from nnbench.tools.conform.cases import Conversion, Row, in_shaders
from nnbench.tools.conform.inputs import Depth
from nnbench.tools.conform.journal import Journal, Outcome
from nnbench.tools.conform.judge import Tally
from nnbench.tools.conform.request import Request
from nnbench.tools.conform.rows import Table
from nnbench.tools.conform.service import Converter
from nnbench.tools.conform.tasks import Task, TaskQueue, Watcher

_PART_CHUNKS = 8
"""A deep check is dealt out to the workers in parts of this many chunks."""
_WORKER_BYTES = 2**30
_MOST_GPU_WORKERS = 16
"""Each holds a context in the device's memory."""
_NOT_IN_SHADERS = "shaders are tested only at widths 1 to 4, on what `nnbench conform --list -b vulkan` prints"


def execute(request: Request, watcher: Watcher, service: type[Converter] = Converter) -> Finished:
    with claimed(request.options, "conform") as csv:
        plan = request.plan(request.devices(watcher.note))
        journal = Journal.resume(plan, csv) if csv and request.options.resume else Journal.create(plan, csv)
        targets = [_Target(request, journal, index, watcher, service) for index in range(len(plan.targets))]

        def work(recorded: Callable[[], None]) -> None:
            steps, left = sum(each.steps() for each in targets), sum(each.steps_left() for each in targets)
            headline = _headline({row.conversion for each in targets for row in each.rows}, request.depth)
            watcher.start((each.device for each in plan.targets), headline, steps, steps - left)
            for target in targets:
                target.check(recorded)
            for round_ in range(request.rounds):
                for target in targets:
                    target.time(round_, recorded)

        table = Table(journal)
        return saving(work, lambda: table.frame(not any(each.steps_left() for each in targets)), csv, watcher.note)


def _headline(conversions: set[Conversion], depth: Depth) -> str:
    headline = f"{len(conversions):,} conversion{'s' * (len(conversions) != 1)}"
    if all(depth.covers(each.source) for each in conversions):
        return f"{headline}, on every input"
    wider = f"special values and {depth.samples:,} random ones for wider sources"
    return f"{headline}: every input up to {32 if depth.exhaustive else 16} bits, {wider}"


class _Target:
    """One device's share of the run. A step is one part of a row's check, or one round of its timing."""

    def __init__(self, request: Request, journal: Journal, index: int, watcher: Watcher, service: type[Converter]):
        self._request, self._journal, self._index, self._watcher = request, journal, index, watcher
        self._device = journal.start.targets[index].device
        self.rows = request.rows_on(self._device.backend)
        self._queue = partial(TaskQueue, self._device, watcher=watcher, service=service, answered=self._answered)
        self._tallies: dict[Row, Tally] = {}
        self._parts_done = Counter[Row]()

    def steps(self) -> int:
        return sum(len(self._parts(row)) + self._request.rounds for row in self.rows)

    def steps_left(self) -> int:
        return sum(map(self._left, self.rows))

    def check(self, recorded: Callable[[], None]) -> None:
        options = self._request.options
        for row in self.rows:
            if languages()[self._device.backend].shader and not in_shaders(row) and not self._outcomes(row):
                self._answered(row, Failure("unsupported", _NOT_IN_SHADERS))
        size = min(options.threads or 1, max(1, host.available_memory() // _WORKER_BYTES))
        size = size if self._device.kind == "cpu" else min(size, _MOST_GPU_WORKERS)
        if options.remote:
            size = max(1, min(size, host.usable_cpus(), room_for_workers(options, 0)))
        queue = self._queue(options.model_copy(update={"threads": 1}), size, then=recorded)
        queue.run(self._checks([row for row in self.rows if not self._outcomes(row)]))

    def time(self, round_: int, recorded: Callable[[], None]) -> None:
        request = self._request
        due = [row for row in self.rows if self._left(row) == request.rounds - round_]
        tasks = [Task(self._time, rows) for rows in _batches(due, _types)]
        self._queue(request.options, 1, then=recorded).run(tasks)

    def _checks(self, rows: list[Row]) -> Iterator[Task]:
        """A deep check has a kernel to itself, so that conversions reach the journal one after another."""
        depth = self._request.depth
        for batch in _batches(rows, lambda row: row.case if len(self._parts(row)) > 1 else _types(row)):
            chunks = range(depth.chunks(batch[0].conversion.source))
            for first in self._parts(batch[0]):
                yield Task(partial(self._tally, chunks[first : first + _PART_CHUNKS]), batch)

    def _tally(self, chunks: range, worker: Worker[Converter], rows: Sequence[Row]) -> list[Tally]:
        return worker.call(Converter.tally, rows, chunks, self._request.depth, self._request.ftz)

    def _time(self, worker: Worker[Converter], rows: Sequence[Row]) -> list[Samples]:
        return worker.call(Converter.time, rows, self._request.options, self._request.ftz)

    def _answered(self, row: Row, answer: Tally | Samples | Failure) -> None:
        left = self._left(row)
        if isinstance(answer, Failure):
            self._record(row, status=answer.status, message=answer.line)
        elif isinstance(answer, Samples):
            self._record(row, samples=answer)
        else:
            self._tallies[row] = tally = self._tallies.get(row, Tally()) + answer
            self._parts_done[row] += 1
            if self._parts_done[row] == len(self._parts(row)):
                self._record(row, status="wrong" if tally.first else "ok", tally=tally)
        self._watcher.advance(left - self._left(row))

    def _record(self, row: Row, **outcome: Any) -> None:
        self._journal.add(Outcome(case=row.case, width=row.width, target=self._index, **outcome))

    def _parts(self, row: Row) -> range:
        """Each one's first chunk."""
        return range(0, self._request.depth.chunks(row.conversion.source), _PART_CHUNKS)

    def _outcomes(self, row: Row) -> list[Outcome]:
        return self._journal.outcomes.get((row, self._index), [])

    def _left(self, row: Row) -> int:
        if outcomes := self._outcomes(row):
            return self._request.rounds + 1 - len(outcomes) if outcomes[-1].status == "ok" else 0
        return len(self._parts(row)) - self._parts_done[row] + self._request.rounds


def _types(row: Row) -> object:
    conversion = row.conversion
    return conversion.function, conversion.to, conversion.source


def _batches(rows: Iterable[Row], key: Callable[[Row], object]) -> Iterator[tuple[Row, ...]]:
    return (tuple(batch) for _, batch in groupby(rows, key))
