"""Launches in which several work items share each reduction. See `reduction.j2`."""

from dataclasses import dataclass
from itertools import pairwise

from nnbench.kernels.builtin.core.builder import Builder, around
from nnbench.kernels.sizes import ceil_div, power_of_two

_MOST_BITS_A_LEVEL = 4
"""A work item combines up to sixteen partial results between two barriers."""


@dataclass(frozen=True)
class Reduction:
    """How a launch's work items are given to its reductions. Spare ones repeat the last, and must store nothing."""

    count: int
    items: int
    """This many work items share one reduction. It is a power of two."""
    local: int
    interleaved: bool = False
    """It says whether neighbouring work items belong to neighbouring reductions, and not to the same one."""

    @property
    def per_group(self) -> int:
        return self.local // self.items

    @property
    def groups(self) -> int:
        return ceil_div(self.count, self.per_group)

    @property
    def stride(self) -> int:
        """It is the distance from one of a reduction's work items to the next."""
        return self.per_group if self.interleaved else 1

    @property
    def levels(self) -> list[tuple[int, int]]:
        """It counts the partial results before and after each level of combining them. Each level costs a barrier."""
        bits = self.items.bit_length() - 1
        count = ceil_div(bits, _MOST_BITS_A_LEVEL)
        return list(pairwise([*(self.items >> (bits * level // count) for level in range(count)), 1]))


def reduction_items(builder: Builder, count: int, length: int, interleaved: bool, loops: int = 1) -> int:
    """Returns how many work items should share each of `count` reductions over `length` elements, in `loops` loops."""
    limits = builder.limits
    if limits.cpu:
        items = ceil_div(loops * length, limits.loop_limit - 64) if limits.loop_limit else 1
    else:
        filling = limits.units * 1024 // count
        # Neighbouring items must read neighbouring memory: other reductions' if interleaved, else their own.
        items = min(length // 4, filling if interleaved else max(filling, 32, length // 16))
        items = min(items, builder.group // 8) if interleaved and count >= 8 else items
    items = min(power_of_two(items), builder.group)
    builder.require_loops(loops * ceil_div(length, items))
    return items


def choose_reduction_items(builder: Builder, rule: int, length: int, least: int = 1) -> int:
    """Users know this setting as `sharers`."""
    if builder.limits.cpu:
        return rule
    return builder.choose("sharers", around(rule, least, min(builder.largest_group, power_of_two(length))))


def reduction_group(builder: Builder, items: int) -> int:
    """Returns the usual work group, for reductions of `items` work items each."""
    return items if builder.limits.cpu_vectors else max(items, min(builder.group, 128))
