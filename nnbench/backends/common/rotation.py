"""`--cache rotate`: copies of a program take turns, so that none finds its tensors in a cache."""

from collections.abc import Callable
from contextlib import suppress

from nnbench.backends.base import Program
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.support.errors import Unsupported

_MOST_EVICTIONS = 4
"""The copies take at most this many times the memory that an eviction reads."""


class Rotation:
    """As the sampler wants a program. Its cold run is one cycle, divided by the number of copies.

    A small case would need thousands of copies. It gets a few, and the caches are evicted before each cycle.
    """

    def __init__(self, first: Program, op: Op, needed: int, copy: Callable[[], Program]) -> None:
        """`needed` is the size of an eviction."""
        if not first.resident:
            raise Unsupported("nnbench cannot rotate the tensors of a program that it starts for each batch")
        touched = max(1, int(op.least_work()[1]))
        room = _MOST_EVICTIONS * needed // max(1, op.bytes_moved())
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
        span, count = self._first.run_in_turn(self.others, self._evicts), len(self.others) + 1
        return Span(span.wall / count, span.device and span.device / count)

    def close(self) -> None:
        while self.others:
            self.others.pop().close()
