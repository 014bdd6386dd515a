"""A case's references, as a run shares them between targets and rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nnbench.checking.comparator import Comparator, Leeway, Tolerance, Verdict
from nnbench.checking.elements import ElementComparator
from nnbench.checking.expected import KEPT_BYTES, require_reference
from nnbench.checking.hard import HardPass, hard_passes, hardened, unread_pass
from nnbench.checking.inputs import Pass, make_inputs, passes
from nnbench.checking.norm import NormComparator
from nnbench.problems.arithmetic import Math
from nnbench.problems.blocks import LEAST_ROOM
from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.support import host
from nnbench.tensors import gpu_memory
from nnbench.tensors.array_api import HOST
from nnbench.tensors.tensor import Arrays

_MOST_KEPT = 2**29
"""One case's references may keep this many bytes, unless several targets share them. Others are computed again."""
_FEW = 0.01
_SHARE_KEPT = 8
"""On a GPU they may keep one part in so many of its memory."""


@dataclass
class Oracle:
    """It computes each reference when that is first wanted. The caller waits, so nothing is being timed then."""

    case: Case
    seed: int = 0
    tolerance: Tolerance | None = None
    shared: bool = False
    in_worker: Callable[["Oracle", Pass], Comparator] | None = None
    """It has a worker call `compute`, for a problem whose reference must run in one."""
    device: str = HOST
    """Its inputs are made there, and its references are computed and compared there."""
    passed: dict[tuple[Pass, bytes, Leeway], Verdict] = field(default_factory=dict, init=False)
    """It holds verdicts by the outputs' digest. Most outputs repeat those of another round or another target."""
    _comparators: dict[Pass, Comparator] = field(default_factory=dict, init=False)
    _surer: dict[Pass, Comparator] = field(default_factory=dict, init=False)
    _real: Arrays = field(default_factory=dict, init=False)
    _hard: tuple[HardPass, ...] | None = field(default=None, init=False)
    _adapted: dict[tuple[Math, float | None], "Oracle"] = field(default_factory=dict, init=False)

    def for_kernel(self, math: Math, input_limit: float | None) -> "Oracle":
        """A kernel file may allow looser arithmetic than the case does, or limit its inputs."""
        case = replace(self.case, problem=self.case.problem.allowing(math), input_limit=input_limit)
        if case == self.case:
            return self
        return self._adapted.setdefault((case.problem.math, input_limit), replace(self, case=case))

    @property
    def kept_bytes(self) -> int:
        """It is the memory that one pass's reference keeps, as far as that is known beforehand."""
        return KEPT_BYTES * sum(each.size for each in self.case.tensor_problem.outputs()) if self._by_element else 0

    def require_reference(self) -> None:
        """Raises Unsupported, before anything is built, if the case cannot be checked."""
        if not self._by_element:
            self.comparator(passes(self.case)[-1])
        elif not self._comparators:
            require_reference(self.case.tensor_problem, self.device)

    def inputs(self, which: Pass) -> Arrays:
        if isinstance(which, HardPass):
            return hardened(self.case, which, self.inputs("real"))
        if which != "real":
            return make_inputs(self.case, which, self.seed, self.device)
        self._real = self._real or make_inputs(self.case, which, self.seed, self.device)
        return self._real

    def hard_passes(self) -> tuple[HardPass, ...]:
        """The one with NaN comes first, since it keeps the real pass's constants."""
        if self._hard is None and self.case.problem.takes_any_inputs:
            self._hard = unread_pass(self.case, self.inputs("real")) + hard_passes(self.case, self.seed)
            if self.case.problem.has_examples:  # a kernel may refuse the inputs that its reference refuses
                self._hard = tuple(each for each in self._hard if self.comparator(each).checks_anything())
        return self._hard or ()

    def comparator(self, which: Pass) -> Comparator:
        if which not in self._comparators:
            elsewhere = self.in_worker if self.case.problem.reference_runs_in == "worker" else None
            self._comparators[which] = elsewhere(replace(self), which) if elsewhere else self.compute(which)
        return self._comparators[which]

    def second_opinion(self, which: Pass, outputs: Arrays, leeway: Leeway, verdict: Verdict) -> Verdict:
        """Among millions of elements, a few get too small an allowance by chance, and more trials correct that."""
        few = all(np.count_nonzero(each) <= max(1, _FEW * each.size) for each in verdict.wrong.values())
        if not (verdict.wrong and few and (problem := self.case.problem.with_more_trials())):
            return verdict
        if which not in self._surer:
            self._surer = {which: self.compute(which, replace(self.case, problem=problem))}
        return self._surer[which].compare(outputs, leeway)

    def compute(self, which: Pass, case: Case | None = None) -> Comparator:
        if isinstance(self.case.problem, Model):
            return NormComparator(self.case.problem, self.inputs(which), self.tolerance)
        room = max(LEAST_ROOM, host.spare_memory() if self.shared else 0)
        inputs, kept = partial(self.inputs, which), self._has_room(which)
        return ElementComparator(case or self.case, which, self.seed, self.tolerance, inputs, kept, room, self.device)

    def keep_only(self, wanted: Sequence[Pass]) -> None:
        """A GPU has little memory, and soon computes an op's reference again."""
        wanted = () if self.device and not self.case.problem.runs_alone else wanted
        self._real, self._comparators = {}, {key: each for key, each in self._comparators.items() if key in wanted}
        self._surer = {}
        for each in self._adapted.values():
            each.keep_only(wanted)
        if self.device:
            gpu_memory.release()

    def move_to_host(self) -> bool:
        """Returns false if it is there already, or if its problem is bound to the device."""
        if not self.device or self.case.problem.has_examples:
            return False
        self.keep_only(())
        self.device, self._hard = HOST, None
        self.passed.clear()
        return True

    @property
    def _by_element(self) -> bool:
        return self.case.problem.comparator == "elements"

    def _has_room(self, which: Pass) -> bool:
        """The pass that is timed is needed most often, and so is kept first. A worker's results must all be kept."""
        timed = passes(self.case)[-1]
        size = self.kept_bytes * (1 if which == timed else len({*self._comparators, which, timed}))
        if self.device:
            return size <= gpu_memory.total(self.device) // _SHARE_KEPT
        costly = self.shared or self.case.tensor_problem.estimated
        isolated = self.case.problem.reference_runs_in == "worker"
        return isolated or size <= _MOST_KEPT or (costly and size <= host.spare_memory())
