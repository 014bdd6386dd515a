"""`--cache rotate`: copies of a program take turns, so that none finds its tensors in a cache."""

from collections.abc import Callable
from contextlib import suppress

from nnbench.backends.base import NO_EVICTION, Program
from nnbench.backends.capabilities import EvictsCaches, RunsInTurn
from nnbench.measure.sampling import Span
from nnbench.problems.base import Problem
from nnbench.support.errors import Unsupported

_MOST_EVICTIONS = 4
"""The copies take at most this many times the memory that an eviction reads."""


def cold_run(program: Program) -> Callable[[], Span]:
    if not isinstance(program, EvictsCaches):
        raise Unsupported(NO_EVICTION)
    return program.run_cold


class Rotation:
    """It stands in for a program while that is sampled. Its cold run is one cycle, divided by the number of copies.

    A small case would need thousands of copies. It gets a few, and the caches are evicted before each cycle.
    """

    def __init__(self, first: Program, problem: Problem, needed: int, copy: Callable[[], Program]) -> None:
        """`needed` is the size of an eviction."""
        if not first.resident:
            raise Unsupported("nnbench cannot rotate the tensors of a program that it starts for each batch")
        touched = max(1, int(problem.least_work()[1]))
        room = _MOST_EVICTIONS * needed // max(1, problem.bytes_moved())
        count = min(-(-needed // touched), room, first.max_copies, first.max_batch)
        self._first, self.others = first, list[Program]()
        with suppress(Unsupported):  # the device is full
            while len(self.others) + 1 < count:
                self.others.append(copy())
        self._evicts = (len(self.others) + 1) * touched < needed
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
