"""Ways through a tensor's memory. See `strides.j2`."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Walk(NamedTuple):
    axes: tuple[tuple[int, int], ...]
    """Each axis has its size and its stride, from the outermost. A stride of 0 repeats."""
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(size for size, _ in self.axes)

    @property
    def run(self) -> int:
        """Its steps go to neighbours in memory, in aligned runs of this length."""
        (size, stride), outer = self.axes[-1], self.axes[:-1]
        return math.gcd(size, self.start, *(each for _, each in outer)) if stride == 1 else 1


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def walk(sizes: Iterable[int], strides: Iterable[int], start: int = 0) -> Walk:
    """Merges the axes into as few as will do, since each costs a division."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if axes and axes[-1][1] == size * stride:
            axes[-1] = axes[-1][0] * size, stride
        elif size > 1:
            axes.append((size, stride))
    return Walk(tuple(axes) or ((1, 1),), start)
