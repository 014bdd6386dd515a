"""Runs a job until its first failure, and then tries ever smaller cases on the target that failed."""

import shlex
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple

from nnbench.kernels.user import planner as user
from nnbench.problems.case import Case
from nnbench.problems.ops import Op
from nnbench.results.records import COMPLETED, Round
from nnbench.runner.config import require_one_thread_count
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.problem_files import candidate_path, file_of, kernel_of
from nnbench.runner.rounds import Rounds
from nnbench.runner.targets import Target
from nnbench.runner.trial import Trial, pools_for
from nnbench.runner.workers.process import Failure
from nnbench.support.errors import InputError, Unsupported
from nnbench.tools.debug.shrink import ProblemShrinker, Shrinker
from nnbench.tools.debug.write_up import stand_alone

SHRINK_SECONDS = 300.0
_REPEATS = 3
"""A failure that comes and goes gets this many tries."""


class FirstFailure(NamedTuple):
    failed: Trial | None
    passed: Counter[str]
    """How many rows before it had each status and each warning."""
    gaps: list[str]
    """What went unchecked though no row failed."""


def first_failure(job: Job, observer: Observer) -> FirstFailure:
    require_one_thread_count(job.options, "debug")
    rounds, passed, gaps = Rounds(job, job.targets(observer.note, every=True), observer), Counter[str](), list[str]()
    with closing(rounds.trials()) as trials:
        for trial in trials:
            if (record := trial.record).status not in (*COMPLETED, "unsupported"):
                return FirstFailure(trial, passed, [])
            passed.update([record.status, *record.warnings])
            if record.status == "unchecked" and job.options.strict:
                gaps.append(f"{trial.case.label} is unchecked: {record.message}")
    return FirstFailure(None, passed, [*dict.fromkeys(gaps), *rounds.journal.never_ran()])


class Reducer(ExitStack):
    """`smallest` is the best trial so far, and is never one that passed."""

    def __init__(self, job: Job, failed: Trial, observer: Observer) -> None:
        super().__init__()
        self._job, self._observer = job.with_options(save_tensors="", emit_source="", verbose=False), observer
        self._pools = [self.enter_context(each) for each in pools_for(self._job, [failed.target], Observer())]
        self.smallest, self.tries, self.wanted = failed, 0, failed.record.wanted
        self.timed = not job.options.check_only
        """Whether the failure needs a timed run."""

    def shrink(self) -> None:
        self._end = time.monotonic() + SHRINK_SECONDS
        case, record = self.smallest.case, self.smallest.record
        if record.message.startswith("wrong_candidate"):
            settings = next(each.settings for each in record.candidates if each.faulty)
            self.wanted = dict(word.split("=", 1) for word in shlex.split(settings))
            self._fails(case, any_kind=True)
        if not self._repeats(case):
            self._observer.note(f"It did not fail in {_REPEATS} more tries, so it was not shrunk. Try --sanitize.")
        elif not case.tensors or self._fails(case := replace(case, tensors=None)):

            def fails(op: Op) -> bool:
                return self._fails(replace(case, problem=op, point=""))

            file = file_of(case.op)
            (ProblemShrinker(case.op, file, fails, self._end) if file else Shrinker(case.op, fails, self._usable)).run()
            if time.monotonic() > self._end:
                self._observer.note(f"Shrinking stopped after {SHRINK_SECONDS:.0f} s. To go on, debug what it found.")

    def program(self) -> dict[str, bytes]:
        if file_of(self.smallest.case.op):
            return {}
        try:
            return stand_alone(self.smallest, self.wanted, self._pools[0])
        except (Failure, Unsupported) as error:  # what failed may be the device's opening, or the making of a model
            self._observer.note(f"The stand-alone program could not be made: {error}")
            return {}

    def _repeats(self, case: Case) -> bool:
        for timed in dict.fromkeys((False, self.timed)):
            was, self.timed = self.timed, timed
            if any(self._fails(case) for _ in range(1 if timed != was else _REPEATS)):
                return True
            self.timed = was
        return False

    def _fails(self, case: Case, any_kind: bool = False) -> bool:
        if time.monotonic() > self._end:
            return False
        job = self._job.with_options(check_only=not self.timed)
        target, before = _for_case(self.smallest.target, case), self.smallest.failure
        trial = Trial(job, job.oracle(case), [target], Round(case=0, target=0, round=0), Observer())
        self._observer.working(case, target, 0)
        with suppress(InputError):  # the user's reference may fail on sizes that the user never asked for
            trial.run(self._pools, self.wanted, keep_worker=True)
        self.tries += 1
        if same := bool(trial.failure and before and (any_kind or trial.failure.kind == before.kind)):
            self.smallest = trial
        return same

    def _usable(self, op: Op) -> bool:
        target = self.smallest.target
        try:
            return not target.kernel or bool(user.plan(target.kernel, op.allowing(target.math), self.wanted))
        except (Unsupported, InputError):
            return False


def _for_case(target: Target, case: Case) -> Target:
    """A problem's candidate may have sizes of its own, which follow the problem's."""
    if not ((file := file_of(case.op)) and (kernel := target.kernel)):
        return target
    function = file.candidate(path) if (path := candidate_path(kernel)) else file.reference()
    return replace(target, kernel=kernel_of(case, kernel.name, function))
