"""The order of a conformance run: on each device, checks on all cores, then any timing with one worker."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from nnbench.backends.registry import languages
from nnbench.measure.sampling import Samples
from nnbench.options import Config
from nnbench.results.claim import claimed
from nnbench.results.saving import Finished, saving
from nnbench.runner.observer import Observer
from nnbench.runner.scheduler import Scheduler, Task
from nnbench.runner.workers.pool import OpenFailure, WorkerPool, memory_budget, most_workers
from nnbench.runner.workers.process import Failure, Worker
from nnbench.support import host
from nnbench.tools.conform.cases import Conversion, Row, is_tested
from nnbench.tools.conform.inputs import Depth
from nnbench.tools.conform.job import ConformJob
from nnbench.tools.conform.journal import ConformJournal, ConformRound
from nnbench.tools.conform.judge import ConversionTally
from nnbench.tools.conform.rows import table
from nnbench.tools.conform.service import ConformService

_PART_CHUNKS = 8
"""A deep check is dealt out to the workers in parts of this many chunks."""
_BATCH_BYTES = 2**29
_NOT_TESTED = "{0} is tested only at {1}, on what `nnbench conform --list -b {0}` prints"

Rows = tuple[Row, ...]
_Answers = Mapping[Row, ConversionTally | Samples]
_Chunks = range | None
"""A batch of rows is checked on these chunks of its inputs. With None, it is timed."""


def execute(job: ConformJob, observer: Observer) -> Finished:
    with claimed(job.options, "conform") as csv:
        start = job.start_record(job.devices(observer.note))
        journal = ConformJournal.resume(start, csv) if csv and job.options.resume else ConformJournal.create(start, csv)
        targets = [_DeviceRun(job, journal, index, observer) for index in range(len(start.targets))]

        def work(after_record: Callable[[], None]) -> None:
            steps, left = sum(each.steps() for each in targets), sum(each.steps_left() for each in targets)
            headline = _headline({row.conversion for each in targets for row in each.rows}, job.depth)
            observer.start((each.device for each in start.targets), headline, steps, steps - left)
            for target in targets:
                target.check(after_record)
            for round_ in range(job.rounds):
                for target in targets:
                    target.time(round_, after_record)

        outputs = [(lambda: table(journal, not any(each.steps_left() for each in targets)), csv)]
        return saving(work, outputs, csv, observer.note)[0]


def _headline(conversions: set[Conversion], depth: Depth) -> str:
    headline = f"{len(conversions):,} conversion{'s' * (len(conversions) != 1)}"
    if all(depth.covers(each.source) for each in conversions):
        return f"{headline}, on every input"
    wider = f"special values and {depth.samples:,} random ones for wider sources"
    return f"{headline}: every input up to {32 if depth.exhaustive else 16} bits, {wider}"


class _DeviceRun:
    """One device's share of the run. A step is one part of a row's check, or one round of its timing."""

    def __init__(self, job: ConformJob, journal: ConformJournal, index: int, observer: Observer) -> None:
        self._job, self._journal, self._index, self._observer = job, journal, index, observer
        self._device = journal.start.targets[index].device
        self.rows = job.rows_on(self._device.backend)
        self._tallies: dict[Row, ConversionTally] = {}
        self._parts_done = Counter[Row]()

    def steps(self) -> int:
        return sum(len(self._parts(row)) + self._job.rounds for row in self.rows)

    def steps_left(self) -> int:
        return sum(map(self._left, self.rows))

    def check(self, after_record: Callable[[], None]) -> None:
        options, language = self._job.options, languages()[backend := self._device.backend]
        for row in self.rows:
            if not is_tested(row, language) and not self._outcomes(row):
                widths = "widths 1 to 4" if language.shader else "width 1"
                self._answered(row, Failure("unsupported", _NOT_TESTED.format(backend, widths)))
        cores = min(options.threads or 1, host.usable_cpus()) if options.remote else options.threads or 1
        batches = self._checks([row for row in self.rows if not self._outcomes(row)])
        self._run(batches, options.model_copy(update={"threads": 1}), cores, after_record)

    def time(self, round_: int, after_record: Callable[[], None]) -> None:
        """One core is given to the tasks, so each is timed alone."""
        due = [row for row in self.rows if self._left(row) == self._job.rounds - round_]
        self._run(((rows, None) for rows in _batches(due, _types)), self._job.options, 1, after_record)

    def _run(
        self, batches: Iterable[tuple[Rows, _Chunks]], config: Config, cores: int, after_record: Callable[[], None]
    ) -> None:
        def task(rows: Rows, chunks: _Chunks) -> Task:
            return Task(partial(self._call, rows, chunks), self._device, partial(done, rows, chunks), _BATCH_BYTES)

        def done(rows: Rows, chunks: _Chunks, answers: _Answers | Failure) -> None:
            rows = tuple(filter(self._left, rows))
            if isinstance(answers, Failure) and (pieces := _pieces(rows, answers)):
                self._observer.note(f"{self._label(rows)}: {answers.status}; splitting the batch")
                scheduler.add((task(each, chunks) for each in pieces), first=True)
                return
            if isinstance(answers, Failure) and answers.status == "compile_error":
                self._observer.printed(answers.detail)
            for row in rows:
                self._answered(row, answers if isinstance(answers, Failure) else answers[row])
            after_record()

        most = cores if self._device.kind == "cpu" and not config.remote else most_workers(config)
        with WorkerPool(ConformService, config, self._observer.printed) as pool:
            scheduler = Scheduler(pool, cores, memory_budget(config), most)
            scheduler.add(task(*each) for each in batches)
            scheduler.barrier()

    def _call(self, rows: Rows, chunks: _Chunks, worker: Worker[ConformService]) -> _Answers:
        """A row that has failed in another part is not tried again."""
        if not (rows := tuple(filter(self._left, rows))):
            return {}
        self._observer.doing(self._label(rows))
        if chunks is None:
            return worker.call(ConformService.time, rows, self._job.options, self._job.ftz)
        return worker.call(ConformService.tally, rows, chunks, self._job.depth, self._job.ftz)

    def _label(self, rows: Rows) -> str:
        first, *others = dict.fromkeys(row.case for row in rows)
        return f"{first}{f' and {len(others)} more' * bool(others)} on {self._device.backend}"

    def _checks(self, rows: list[Row]) -> Iterator[tuple[Rows, range]]:
        """A deep check has a kernel to itself, so that conversions reach the journal one after another."""
        for batch in _batches(rows, lambda row: row.case if len(self._parts(row)) > 1 else _types(row)):
            chunks = range(self._job.depth.chunks(batch[0].conversion.source))
            for first in self._parts(batch[0]):
                yield batch, chunks[first : first + _PART_CHUNKS]

    def _answered(self, row: Row, answer: ConversionTally | Samples | Failure) -> None:
        left = self._left(row)
        if isinstance(answer, Failure):
            self._record(row, status=answer.status, message=answer.line)
        elif isinstance(answer, Samples):
            self._record(row, samples=answer)
        else:
            self._tallies[row] = tally = self._tallies.get(row, ConversionTally()) + answer
            self._parts_done[row] += 1
            if self._parts_done[row] == len(self._parts(row)):
                self._record(row, status="wrong" if tally.first else "ok", tally=tally)
        self._observer.advance(left - self._left(row))

    def _record(self, row: Row, **outcome: Any) -> None:
        self._journal.add(ConformRound(case=row.case, width=row.width, target=self._index, **outcome))

    def _parts(self, row: Row) -> range:
        """Returns the first chunk of each part."""
        return range(0, self._job.depth.chunks(row.conversion.source), _PART_CHUNKS)

    def _outcomes(self, row: Row) -> list[ConformRound]:
        return self._journal.outcomes.get((row, self._index), [])

    def _left(self, row: Row) -> int:
        if outcomes := self._outcomes(row):
            return self._job.rounds + 1 - len(outcomes) if outcomes[-1].status == "ok" else 0
        return len(self._parts(row)) - self._parts_done[row] + self._job.rounds


def _pieces(rows: Rows, failure: Failure) -> list[Rows]:
    """Splits a failed batch into conversions, and then widths. Halving would wait out a hang at each of six levels."""
    if len(rows) <= 1 or failure.status == "unsupported" or isinstance(failure, OpenFailure):
        return []
    cases = list(_batches(rows, lambda row: row.case))
    return cases if len(cases) > 1 else [(row,) for row in rows]


def _types(row: Row) -> object:
    conversion = row.conversion
    return conversion.function, conversion.to, conversion.source


def _batches(rows: Iterable[Row], key: Callable[[Row], object]) -> Iterator[tuple[Row, ...]]:
    return (tuple(batch) for _, batch in groupby(rows, key))
