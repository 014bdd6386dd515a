"""The order of a run: groups of cases, rounds in fresh workers, and the targets taking turns."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.kernels.launch import Limits
from nnbench.measure.scatter import Scatter
from nnbench.measure.summary import summarise
from nnbench.results.journal import Journal
from nnbench.results.peaks import Peak, Roofline, least_us, stored
from nnbench.results.records import COMPLETED, Round
from nnbench.runner import preparation
from nnbench.runner.files import RowFiles
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.preparation import CompileTimes, Row
from nnbench.runner.targets import Target
from nnbench.runner.trial import Trial, pools_for
from nnbench.runner.tuning.tuner import Choice, Tuner
from nnbench.runner.workers.caches import retry_without_cache
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure, Wrong
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device

GROUP_CASES = 250
"""The most cases whose rounds are run together."""


class Rounds:
    def __init__(
        self,
        job: Job,
        targets: Sequence[Target],
        journal: Journal,
        observer: Observer,
        pool: WorkerPool[Service] | None = None,
        peaks: Sequence[Peak] | None = None,
    ) -> None:
        """`pool` may hold workers that the first round can use. Times are held against `peaks`, or the stored ones."""
        self._job, self._targets, self._journal, self._observer = job, targets, journal, observer
        self._pools = pools_for(job, targets, observer, pool)
        """By target. A user's kernel has a worker of its own, so that it cannot spoil a built-in row."""
        self._tuner = Tuner(job, observer)
        self.latest: Trial | None = None
        self._compile_times: dict[Row, CompileTimes] = {}
        self._scatters = [Scatter() for _ in targets]
        peaks = stored() if peaks is None else peaks
        self._rooflines = [Roofline(target.device, job.threads, peaks, job.machine.name) for target in targets]

    def run(self, after_record: Callable[[], None]) -> None:
        """`after_record` is called after each line of the journal, while every worker is idle."""
        pairs = self.rows()
        steps = len(pairs) * self._job.rounds
        self._observer.begin(self._targets, steps, steps - sum(self.rounds_left(*pair) for pair in pairs))
        try:
            for group in self.groups(range(len(self._job.cases)), self._job.most_rounds > 1):
                oracles = {case: self._job.oracle(self._job.cases[case], len(self._targets) > 1) for case in group}
                self.prepare(group, oracles)
                for round_ in range(self._job.most_rounds):
                    self._round(round_, oracles, after_record)
                    self.end_workers()
                    if round_ == 0 and self._only_first_rounds(group):
                        self._observer.provisional(self._journal, sum(self.rounds_left(*pair) for pair in pairs))
        finally:
            self.close()

    def rows(self) -> list[tuple[int, int]]:
        """By case and target."""
        cases, targets = range(len(self._job.cases)), range(len(self._targets))
        return [(case, target) for case in cases for target in targets if self._applies(case, target)]

    def open(self, targets: Iterable[int], wait: bool = True) -> None:
        self._pools[0].open({target: self._targets[target].device for target in targets}, wait)

    def measure(self, oracle: Oracle, case: int, target: int) -> None:
        """One more round of one row."""
        left, round_ = self.rounds_left(case, target), self._journal.rounds.count((case, target))
        self._journal.add(self._trial(oracle, Round(case=case, target=target, round=round_)))
        self._observer.advance(left - self.rounds_left(case, target))

    def end_workers(self) -> None:
        """Ends every worker that has been used, so that the next round has fresh ones."""
        self._tuner.end_workers()
        for pool in self._pools:
            pool.end_all()

    def close(self) -> None:
        self._tuner.end_workers()
        for pool in self._pools:
            pool.close()

    def prepare(self, group: Sequence[int], oracles: Mapping[int, Oracle]) -> None:
        """Does what it can ahead of these cases' rounds. A sanitizer needs workers and compilers of its own."""
        job, workers = self._job, Counter[Device]()
        if job.options.sanitize:
            return
        for index, target in enumerate(self._targets):
            left = max((self.rounds_left(case, index) for case in group), default=0)
            workers[target.device] += min(left, 1) if job.options.remote else left  # an idle agent still takes a link
        first = [(case, index) for case in group for index in range(len(self._targets)) if self._due(case, index, 0)]
        # A search compiles its own candidates side by side.
        rows = {row: target for row in first if not self._tuner.covers(target := self._targets[row[1]])}
        plain = {case for case, index in first if not self._targets[index].needs_own_references}
        self._observer.doing("starting workers and compiling")
        references = [oracle for case, oracle in oracles.items() if case in plain]
        self._compile_times |= preparation.prepare(job, self._pools[0], +workers, rows, references)

    def _only_first_rounds(self, group: list[int]) -> bool:
        """Whether the run's last group has had just one round. Until then, a total would lack some of its cases."""
        rows = (self._journal.rounds.get((case, target), []) for case in group for target in range(len(self._targets)))
        return len(self._job.cases) - 1 in group and all(len(done) <= 1 for done in rows)

    def groups(self, cases: Iterable[int], again: bool) -> Iterator[list[int]]:
        """Cases whose references fit in memory together, since each is kept if its case is to run `again`."""
        group: list[int] = []
        kept, room = 0, host.spare_memory()
        for index in cases:
            size = self._job.oracle(self._job.cases[index]).kept_bytes if again else 0
            if group and (kept + size > room or len(group) == GROUP_CASES):
                yield group
                group, kept = [], 0
            group.append(index)
            kept += size
        yield group

    def _round(self, round_: int, oracles: dict[int, Oracle], after_record: Callable[[], None]) -> None:
        targets = range(len(self._targets))
        due = {case: [target for target in targets if self._due(case, target, round_)] for case in oracles}
        self.open(target for waiting in due.values() for target in waiting)
        for case, waiting in due.items():
            # Who goes first changes with each case and round, so that drift favours no target.
            turn = (case + round_) % max(1, len(waiting))
            for target in waiting[turn:] + waiting[:turn]:
                self.measure(oracles[case], case, target)
                after_record()
            again = any(self._due(case, target, round_ + 1) for target in targets)
            oracles[case].keep_only(passes(self._job.cases[case])[-1:] if again else ())

    def _trial(self, oracle: Oracle, record: Round) -> Round:
        index, target = record.target, self._targets[record.target]
        self._observer.working(oracle.case, target, record.round)
        earlier = self._journal.rounds.get((record.case, index))
        choice = Choice(earlier[0].wanted, earlier[0].tuned) if earlier else self._choose(oracle, index)
        record.wanted, record.tuned = dict(choice.wanted), choice.tuned
        record.candidates = list(choice.candidates)
        job = self._job.with_options(precision=max(self._job.options.precision, self._scatters[index].share))

        def attempt(afresh: bool = True) -> Trial:
            if afresh:
                self.close()  # the spares too were started with the cache that is in doubt
            files = RowFiles(self._job.options, oracle.case, target, self._targets)
            trial = Trial(job, oracle, target, record.model_copy(deep=True), self._observer, files)
            trial.run(self._pools, choice.wanted)
            if afresh:
                self.close()
            return trial

        self.latest = trial = retry_without_cache(attempt(False), attempt, Trial.suspects_cache, self._observer.note)
        record = trial.record
        if record.samples:
            self._scatters[index].add(record.case, statistics.median(record.samples.times_us))
        if times := self._compile_times.pop((record.case, index), None):
            times.charge(record)
        problem = trial.oracle.case.problem
        record.ceiling = self._rooflines[index].ceiling(problem, self._job.options.cache != "warm")
        if record.ceiling and record.samples and trial.built and (target.kernel or self._rooflines[index].measured):
            least = least_us(problem, record.ceiling, bool(trial.built.amplification))
            if (median := statistics.median(record.samples.times_us)) < least:
                allowed = f"it took {median:.3g} us, and the stored peaks allow no less than {least:.3g} us"
                fix = "see that it does its work, or run `nnbench peak` again"
                trial.fail(Wrong("impossible", f"impossible: {allowed}; {fix}"))
        if target.kernel and (faulty := choice.faulty()):
            record.warnings["wrong_candidate"] = faulty
            if self._job.options.strict:
                trial.fail(Failure("wrong", f"wrong_candidate: {faulty}"))
        return record

    def _choose(self, oracle: Oracle, index: int) -> Choice:
        def limits() -> Limits | None:
            return self._pools[0].worker(index, self._targets[index].device).call(Service.limits)

        return self._tuner.choose(oracle, self._targets[index], limits)

    def _applies(self, case: int, target: int) -> bool:
        return self._targets[target].runs(self._job.cases[case])

    def rounds_left(self, case: int, target: int) -> int:
        done = self._journal.rounds.get((case, target), [])
        return rounds_left(self._job, done) if self._applies(case, target) else 0

    def _due(self, case: int, target: int, round_: int) -> bool:
        done = self._journal.rounds.get((case, target), [])
        return self._applies(case, target) and len(done) == round_ and needs_more(self._job, done)


def rounds_left(job: Job, done: Sequence[Round]) -> int:
    """Of those that were planned for a row."""
    return 0 if done and done[-1].status not in COMPLETED else max(0, job.rounds - len(done))


def needs_more(job: Job, done: Sequence[Round]) -> bool:
    """Whether a row is due another round: a planned one, or one that narrows its interval."""
    if rounds_left(job, done):
        return True
    if len(done) >= job.most_rounds or done[-1].status not in COMPLETED:
        return False
    summary = summarise([each.samples for each in done if each.samples])
    return summary.ci_high_us - summary.ci_low_us > 2 * job.options.interval * summary.median_us
