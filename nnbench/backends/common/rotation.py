"""`--cache rotate` and `--cache weights`: copies of a program take turns, so that what each has alone is not cached."""

from collections.abc import Callable, Collection
from contextlib import suppress

from nnbench.backends.base import NO_EVICTION, Program
from nnbench.backends.capabilities import Clones, EvictsCaches, RunsAfterTwins, RunsInTurn, WarmsTensors
from nnbench.backends.common.eviction import evict_host
from nnbench.measure.sampling import Span
from nnbench.problems.tensor_problem import TensorProblem
from nnbench.support.errors import Unsupported

Copy = Callable[[Collection[str]], Program]
"""It makes one more of the program, which shares the named tensors with it where that can be done."""

_MOST_EVICTIONS = 4
"""The copies take at most this many times the memory that an eviction reads."""
_MOST_SETS_OF_WEIGHTS = 8
"""Only the first of them finds its activations cold, and the timer's own cost is spread over them all."""


def cold_run(program: Program) -> Callable[[], Span]:
    if not isinstance(program, EvictsCaches):
        raise Unsupported(NO_EVICTION)
    return program.run_cold


class Rotation:
    """It stands in for a program while that is sampled. Its cold run is one cycle, divided by the number of copies.

    A small case would need thousands of copies. It gets a few, and the caches are evicted before each cycle.
    """

    def __init__(self, first: Program, copy: Copy, count: int, evicted_by: int, shared: Collection[str] = ()) -> None:
        """Up to `count` programs take turns. With fewer than `evicted_by`, they do not evict each other."""
        if not first.resident:
            raise Unsupported("nnbench cannot rotate the tensors of a program that it starts for each batch")
        self._first, self._shared, self.others = first, shared, list[Program]()
        with suppress(Unsupported):  # the device is full
            while len(self.others) + 1 < min(count, first.max_copies, first.max_batch):
                self.others.append(copy(shared))
        self._evicts = len(self.others) + 1 < evicted_by
        self.max_batch = first.max_batch

    def run(self, count: int) -> Span:
        return self._first.run(count)

    def run_plainly(self) -> float | None:
        return self._first.run_plainly()

    def run_cold(self) -> Span:
        first, count = self._first, len(self.others) + 1
        if isinstance(first, RunsInTurn):
            spans = [first.run_in_turn(self.others, self._evicts)]
        else:
            spans = [cold_run(first)() if self._evicts else first.run(1), *(each.run(1) for each in self.others)]
        device = [each.device for each in spans if each.device is not None]
        return Span(sum(each.wall for each in spans) / count, sum(device) / count if device else None)

    def close(self) -> None:
        while self.others:
            self.others.pop().close()


class ColdWeightsRun(Rotation):
    """On a CPU, one run can be timed alone. An untimed copy runs first, and brings back the code and the threads."""

    def run_cold(self) -> Span:
        first = self._first
        if isinstance(first, RunsAfterTwins):
            return first.run_after(self.others, self._shared)
        if isinstance(first, WarmsTensors):
            evict_host()
            first.touch(self._shared)
            for twin in self.others:
                twin.run(1)
        elif self.others:
            cold_run(self.others[0])()
        else:
            return cold_run(first)()
        return first.run(1)


def all_cold(first: Program, problem: TensorProblem, needed: int, copy: Copy) -> Rotation:
    """`needed` is the size of an eviction."""
    enough = -(-needed // max(1, int(problem.least_work()[1])))
    return Rotation(first, copy, min(enough, _MOST_EVICTIONS * needed // max(1, problem.bytes_moved())), enough)


def keeps_activations_warm(program: Program, cpu: bool) -> bool:
    return isinstance(program, Clones) or (cpu and program.resident and isinstance(program, WarmsTensors))


def weights_cold(first: Program, problem: TensorProblem, needed: int, copy: Copy, cpu: bool) -> Rotation | None:
    """Returns None where a warm run will do, since the op reads no weights, or more of them than a cache holds."""
    weights = problem.weights()
    read = min(sum(each.nbytes for each in weights), int(problem.least_work()[1]))
    if not 0 < read < needed:
        return None
    activations = [each.name for each in problem.all_tensors() if each not in weights]
    enough, room = -(-needed // read), _MOST_EVICTIONS * needed // sum(each.nbytes for each in weights)
    if cpu:
        return ColdWeightsRun(first, copy, min(2, room), enough, activations)
    return Rotation(first, copy, min(enough, room, _MOST_SETS_OF_WEIGHTS), enough, activations)
