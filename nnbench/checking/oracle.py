"""The reference, as the runner shares it between targets and rounds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nnbench.checking.check import Verdict
from nnbench.checking.expected import KEPT_BYTES, Expected, Leeway, require_reference
from nnbench.checking.hard import hardened, is_hard
from nnbench.checking.inputs import Pass, make_inputs, passes
from nnbench.problems.case import Case
from nnbench.problems.ops.blocks import is_whole
from nnbench.runner.job import Job
from nnbench.runner.targets import Target
from nnbench.support import host
from nnbench.tensors.tensor import Arrays

_MOST_KEPT = 2**29
"""Bytes of one case's expected results, unless several targets share them. The others are computed when wanted."""


class Oracle:
    """A case's expected results, each computed when first wanted. The runner waits, so nothing is being timed."""

    def __init__(self, case: Case, job: Job, shared: bool = False) -> None:
        self.case, self._job, self._shared = case, job, shared
        self._expected: dict[Pass, Expected] = {}
        self._real: Arrays = {}
        self._looser: dict[tuple[str, float | None], Oracle] = {}
        self.passed: dict[tuple[Pass, bytes, Leeway], Verdict] = {}
        """By the outputs' digest. Most repeat earlier ones bit for bit, in another round or on another target."""
        self.reference_run: Arrays = {}
        """The outputs of a whole model, which a worker computes."""

    def for_target(self, target: Target) -> "Oracle":
        """A kernel file may allow looser arithmetic than the case does, or limit its inputs."""
        case = replace(self.case, op=self.case.op.allowing(target.math), input_limit=target.input_limit)
        if case == self.case:
            return self
        return self._looser.setdefault((case.op.math, case.input_limit), Oracle(case, self._job, self._shared))

    def require_reference(self) -> None:
        if not self._expected:
            require_reference(self.case.op)

    def inputs(self, which: Pass) -> Arrays:
        if is_hard(which):
            return hardened(self.case, which, self.inputs("real"))
        if which != "real":
            return make_inputs(self.case, which, self._job.options.seed)
        self._real = self._real or make_inputs(self.case, which, self._job.options.seed)
        return self._real

    def expected(self, which: Pass) -> Expected:
        if which not in self._expected:
            job = self._job
            inputs, kept = partial(self.inputs, which), self._has_room(which)
            room = host.spare_memory() if self._shared and not is_whole(self.case.op) else 0
            self._expected[which] = Expected(self.case, which, job.options.seed, job.tolerance, inputs, kept, room)
        return self._expected[which]

    def _has_room(self, which: Pass) -> bool:
        """The pass that is timed is needed most often, and so is kept first."""
        size = KEPT_BYTES * sum(each.size for each in self.case.op.outputs())
        timed = passes(self.case)[-1]
        size *= 1 if which == timed else len({*self._expected, which, timed})
        return size <= _MOST_KEPT or (self._shared and size <= host.spare_memory())

    def keep_only(self, wanted: Sequence[Pass]) -> None:
        self._real, self._expected = {}, {which: each for which, each in self._expected.items() if which in wanted}
        for each in self._looser.values():
            each.keep_only(wanted)
