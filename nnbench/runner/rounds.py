"""The order of a run: groups of cases, rounds in fresh workers, and the targets taking turns."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.measure.scatter import Scatter
from nnbench.measure.summary import summarise
from nnbench.options import ALL_COLD
from nnbench.results.journal import Journal
from nnbench.results.peaks import Peak, Roofline, least_us, stored
from nnbench.results.records import COMPLETED, End, Round
from nnbench.runner import preparation, reference_device
from nnbench.runner.adaptive_rounds import AdaptiveRounds, samples_wanted
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.overlap import may_overlap, run_overlapped
from nnbench.runner.preparation import CompileTimes, Row
from nnbench.runner.targets import Target
from nnbench.runner.trial import Trial, pools_for
from nnbench.runner.tuning.tuner import Choice, Tuner
from nnbench.runner.workers.caches import retry_without_cache
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure, Wrong, ignore
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device

GROUP_CASES = 250
"""The rounds of at most this many cases are run together."""


class Rounds:
    def __init__(
        self,
        job: Job,
        targets: Sequence[Target],
        observer: Observer,
        journal: Journal | None = None,
        pool: WorkerPool[Service] | None = None,
        peaks: Sequence[Peak] | None = None,
    ) -> None:
        """`pool` may hold workers that the first round can use. Times are held against `peaks`, or the stored ones."""
        job = replace(job, cases=reference_device.placed(job.cases, [each.device for each in targets], job.options))
        self.job, self.targets, self._observer = job, targets, observer
        self.journal = journal or Journal(job.start_record(targets, stored=False))
        self._pools = {job.threads: pools_for(job, targets, observer, pool)}
        """Workers are kept by threads and then by target, so that a user's kernel cannot spoil a built-in row."""
        for count in {each.threads for each in targets if each.threads} - {job.threads}:
            self._pools[count] = pools_for(job.with_options(threads=count), targets, observer)
        self._tuner = Tuner(job, observer)
        self._compile_times: dict[Row, CompileTimes] = {}
        self._scatters = [Scatter() for _ in targets]
        peaks = stored() if peaks is None else peaks
        self._rooflines = [Roofline(x.device, x.threads or job.threads, peaks, job.machine.name) for x in targets]

    def run(self, after_record: Callable[[], None] = ignore) -> Journal:
        with closing(self.trials()) as trials:
            for _ in trials:
                after_record()
        self.journal.add(End())
        return self.journal

    def trials(self) -> Generator[Trial, None, None]:
        """Yields each trial once it is in the journal, while every worker is idle. Closing this ends the workers."""
        pairs = self.rows()
        steps = len(pairs) * self.job.rounds
        self._observer.begin(self.targets, steps, steps - sum(self.rounds_left(*pair) for pair in pairs))
        try:
            for group in self.groups(range(len(self.job.cases)), self.job.most_rounds > 1):
                if not any(map(self._may_need_more, group)):
                    continue
                oracles = {case: self._oracle(case) for case in group}
                self.prepare(group, oracles)
                adaptive = (
                    AdaptiveRounds(self.job, partial(self._rounds_of, group[0])) if self._is_model(group[0]) else None
                )
                for round_ in itertools.count():
                    more = adaptive.undecided(round_) if adaptive else []
                    if round_ >= self.job.most_rounds and not more:
                        break
                    yield from self._round(round_, oracles, more)
                    self.end_workers()
                    if round_ == 0 and self._only_first_rounds(group):
                        self._observer.provisional(self.journal, sum(self.rounds_left(*pair) for pair in pairs))
        finally:
            self.close()

    def rows(self) -> list[tuple[int, int]]:
        cases, targets = range(len(self.job.cases)), range(len(self.targets))
        return [(case, target) for case in cases for target in targets if self._applies(case, target)]

    def open(self, targets: Iterable[int], wait: bool = True) -> None:
        wanted = list(targets)
        for pools in self._pools.values():
            pools[0].open({at: self.targets[at].device for at in wanted if self._pools_of(at) is pools}, wait)

    def attempt(self, oracle: Oracle, case: int, target: int) -> Trial:
        """Gives one row one more round, which counts once it is given to `keep`."""
        return self._attempts(oracle, case, [target])[0]

    def keep(self, trial: Trial) -> Trial:
        row = trial.record.case, trial.record.target
        left = self.rounds_left(*row)
        self.journal.add(trial.record)
        self._observer.advance(left - self.rounds_left(*row))
        return trial

    def end_workers(self) -> None:
        """Ends every worker that has been used, so that the next round has fresh ones."""
        for pool in itertools.chain([self._tuner.pool], *self._pools.values()):
            pool.end_all()

    def close(self) -> None:
        for pool in itertools.chain([self._tuner.pool], *self._pools.values()):
            pool.close()

    def prepare(self, group: Sequence[int], oracles: Mapping[int, Oracle]) -> None:
        """Does what it can ahead of these cases' rounds. A sanitizer needs workers and compilers of its own."""
        job, workers = self.job, Counter[Device]()
        self._use_forks_for(group)
        if job.options.sanitize:
            return
        for index, target in enumerate(self.targets):
            if self._pools_of(index) is not self._pools[job.threads]:
                continue
            left = max((self.rounds_left(case, index) for case in group), default=0)
            workers[target.device] += min(left, 1) if job.options.remote else left  # an idle agent still takes a link
        first = [(case, index) for case in group for index in range(len(self.targets)) if self._due(case, index, 0)]
        # A search compiles its own candidates side by side.
        rows = {row: target for row in first if not self._tuner.covers(target := self.targets[row[1]])}
        plain = {case for case, index in first if not self.targets[index].needs_own_references}
        self._observer.doing("starting workers and compiling")
        references = [oracle for case, oracle in oracles.items() if case in plain]
        self._compile_times |= preparation.prepare(job, self._pools[job.threads][0], +workers, rows, references)

    def _oracle(self, case: int) -> Oracle:
        devices = [each.device for each in self.targets if each.runs(self.job.cases[case])]
        return self.job.oracle(self.job.cases[case], len(self.targets) > 1, devices)

    def _may_need_more(self, case: int) -> bool:
        rows = (self.journal.rounds.get((case, at), []) for at in range(len(self.targets)) if self._applies(case, at))
        return self._is_model(case) or any(needs_more(self.job, done) for done in rows)

    def _use_forks_for(self, cases: Sequence[int]) -> None:
        """A fork has yet to touch the libraries that it inherits, which would count in a whole model's memory."""
        for pool in itertools.chain(*self._pools.values()):
            pool.use_forks(not any(map(self._is_model, cases)))

    def _only_first_rounds(self, group: list[int]) -> bool:
        """Whether the run's last group has had just one round. Until then, a total would lack some of its cases."""
        rows = (self.journal.rounds.get((case, target), []) for case in group for target in range(len(self.targets)))
        return len(self.job.cases) - 1 in group and all(len(done) <= 1 for done in rows)

    def groups(self, cases: Iterable[int], again: bool) -> Iterator[list[int]]:
        """Cases whose references fit in memory together, since each is kept if its case is to run `again`.

        A whole model comes first and alone, so that it has processes of its own.
        """
        group: list[int] = []
        kept, room = 0, host.spare_memory()
        for index in sorted(cases, key=lambda each: not self._is_model(each)):
            if self.job.cases[index].problem.runs_alone:
                yield [index]
                continue
            size = self.job.oracle(self.job.cases[index]).kept_bytes if again else 0
            if group and (kept + size > room or len(group) == GROUP_CASES):
                yield group
                group, kept = [], 0
            group.append(index)
            kept += size
        if group:
            yield group

    def _round(self, round_: int, oracles: dict[int, Oracle], more: Sequence[int]) -> Iterator[Trial]:
        """The targets in `more` have it even if it was not planned."""
        targets = range(len(self.targets))
        due = {case: [at for at in targets if self._due(case, at, round_, at in more)] for case in oracles}
        self.open(target for waiting in due.values() for target in waiting)
        for case, waiting in due.items():
            # Who goes first changes with each case and round, so that drift favours no target.
            turn = (case + round_) % max(1, len(waiting))
            for together in self._in_batches(case, waiting[turn:] + waiting[:turn]):
                yield from map(self.keep, self._attempts(oracles[case], case, together))
            again = self._is_model(case) or any(self._due(case, target, round_ + 1) for target in targets)
            oracles[case].keep_only(passes(self.job.cases[case])[-1:] if again else ())

    def _in_batches(self, case: int, targets: Sequence[int]) -> Iterator[list[int]]:
        """Neighbours in the order go together if their trials may overlap."""
        overlaps = {at: may_overlap(self.job.cases[case], self.targets[at], self.job.options) for at in targets}
        for together, (*neighbours,) in itertools.groupby(targets, overlaps.get):
            yield from [neighbours] if together else ([each] for each in neighbours)

    def _attempts(self, oracle: Oracle, case: int, targets: Sequence[int]) -> list[Trial]:
        self._use_forks_for([case])
        plans = [self._plan(oracle, case, target) for target in targets]
        trials = [make() for make, _ in plans]
        if trials[1:]:
            run_overlapped([x.steps(self._pools_of(x.record.target), x.record.wanted) for x in trials], self.close)
        else:
            trials[0].run(self._pools_of(targets[0]), trials[0].record.wanted)
        return [self._concluded(trial, *plan) for trial, plan in zip(trials, plans, strict=True)]

    def _plan(self, oracle: Oracle, case: int, index: int) -> tuple[Callable[[], Trial], Choice]:
        """Returns a function that makes the row's next trial, and the settings that were chosen for it."""
        record = Round(case=case, target=index, round=self.journal.rounds.count((case, index)))
        self._observer.working(oracle.case, self.targets[index], record.round)
        earlier = self.journal.rounds.get((case, index))
        choice = Choice(earlier[0].wanted, earlier[0].tuned) if earlier else self._choose(oracle, index)
        record.wanted, record.tuned = dict(choice.wanted), choice.tuned
        record.candidates = list(choice.candidates)
        job = self.job.with_options(precision=max(self.job.options.precision, self._scatters[index].share))
        if job.cache_by_default and any(each.only_warm and each.runs(oracle.case) for each in self.targets):
            job = job.with_options(cache="warm")  # or the user's kernel would have an advantage over its rivals
        if self._is_model(case):
            job = job.with_options(min_samples=samples_wanted(job, earlier or ()))
        return lambda: Trial(job, oracle, self.targets, record.model_copy(deep=True), self._observer), choice

    def _concluded(self, trial: Trial, make: Callable[[], Trial], choice: Choice) -> Trial:
        index, target = trial.record.target, trial.target

        def afresh() -> Trial:
            self.close()  # the spares too were started with the cache that is in doubt
            (again := make()).run(self._pools_of(index), choice.wanted)
            self.close()
            return again

        trial = retry_without_cache(trial, afresh, Trial.suspects_cache, self._observer.note)
        record = trial.record
        if record.samples:
            self._scatters[index].add(record.case, statistics.median(record.samples.times_us))
        if times := self._compile_times.pop((record.case, index), None):
            times.charge(record)
        problem = trial.oracle.case.problem
        record.ceiling = self._rooflines[index].ceiling(problem, self.job.options.cache in ALL_COLD)
        if record.ceiling and record.samples and trial.built and (target.kernel or self._rooflines[index].measured):
            least = least_us(problem, record.ceiling, any(trial.built.leeway))
            if (median := statistics.median(record.samples.times_us)) < least:
                allowed = f"it took {median:.3g} us, and the stored peaks allow no less than {least:.3g} us"
                fix = "see that it does its work, or run `nnbench peak` again"
                trial.fail(Wrong("impossible", f"impossible: {allowed}; {fix}"))
        if target.kernel and (faulty := choice.faulty()):
            record.warnings["wrong_candidate"] = faulty
            if self.job.options.strict:
                trial.fail(Failure("wrong", f"wrong_candidate: {faulty}"))
        return trial

    def _choose(self, oracle: Oracle, index: int) -> Choice:
        target, pool = self.targets[index], self._pools_of(index)[0]
        return self._tuner.choose(oracle, target, lambda: pool.worker(index, target.device).call(Service.limits))

    def _pools_of(self, target: int) -> list[WorkerPool[Service]]:
        return self._pools[self.targets[target].threads or self.job.threads]

    def _is_model(self, case: int) -> bool:
        return bool(self.job.cases[case].problem.model_format)

    def _rounds_of(self, case: int) -> dict[int, list[Round]]:
        return {
            at: self.journal.rounds[case, at] for at in range(len(self.targets)) if (case, at) in self.journal.rounds
        }

    def _applies(self, case: int, target: int) -> bool:
        return self.targets[target].runs(self.job.cases[case])

    def rounds_left(self, case: int, target: int) -> int:
        done = self.journal.rounds.get((case, target), [])
        return rounds_left(self.job, done) if self._applies(case, target) else 0

    def _due(self, case: int, target: int, round_: int, unplanned: bool = False) -> bool:
        done = self.journal.rounds.get((case, target), [])
        return self._applies(case, target) and len(done) == round_ and (unplanned or needs_more(self.job, done))


def rounds_left(job: Job, done: Sequence[Round]) -> int:
    return 0 if done and done[-1].status not in COMPLETED else max(0, job.rounds - len(done))


def needs_more(job: Job, done: Sequence[Round]) -> bool:
    """Whether a row is due another round: a planned one, or one that narrows its interval."""
    if rounds_left(job, done):
        return True
    if len(done) >= job.most_rounds or done[-1].status not in COMPLETED:
        return False
    summary = summarise([each.samples for each in done if each.samples])
    return summary.ci_high_us - summary.ci_low_us > 2 * job.options.interval * summary.median_us
