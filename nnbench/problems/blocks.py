"""Cuts a case into blocks that can be computed one at a time, so that its reference needs little memory."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from nnbench.tensors.tensor import Index

if TYPE_CHECKING:
    from nnbench.problems.tensor_problem import TensorProblem

_INPUT_BYTES, _OUTPUT_BYTES = 24, 64
"""A reference's float64 copies take this many bytes for each element of an input, and of an output."""
LEAST_ROOM = 2**28
_CACHED_ROOM = 2**23
"""A block of this size is computed within a core's caches, and its temporary arrays need no fresh pages."""
_WORTH_CUTTING = 0.9


class Cut(NamedTuple):
    """A size of an op, along which its results do not depend on each other."""

    size: int
    axes: Mapping[str, int]
    """It gives the axis of each tensor that has the size, or a multiple of it. A length of 1 there is broadcast."""
    shorter: Callable[[int], "TensorProblem"]
    """It returns the op at another such size."""


class Block(NamedTuple):
    op: "TensorProblem"
    """It serves only for its reference and allowances, since default scales follow an op's sizes."""
    parts: dict[str, Index]

    def nbytes(self) -> int:
        """Returns the memory that computing it takes."""
        return sum(
            math.prod(each.stop - each.start for each in part)
            * (_OUTPUT_BYTES if name in self.op.output_names else _INPUT_BYTES)
            for name, part in self.parts.items()
        )


def blocks(op: "TensorProblem", on_a_device: bool = False) -> Iterator[Block]:
    """Yields blocks that need no more memory than the case's tensors or LEAST_ROOM, if the op can be cut so far.

    A product's blocks read the same operands again, so they are as large as that allows, as are all on a device.
    Any others are small.
    """
    room = max(LEAST_ROOM, sum(each.nbytes for each in op.all_tensors()))
    return _cut_down(whole(op), room if op.multiplies or on_a_device else min(room, _CACHED_ROOM))


def small_block(op: "TensorProblem", chance: random.Random) -> Block:
    """Returns one small block from anywhere in the case."""
    return next(_cut_down(whole(op), _CACHED_ROOM, lambda halves: [chance.choice(halves)]))


def is_large(op: "TensorProblem") -> bool:
    """Tells whether its reference keeps every core busy by itself."""
    return whole(op).nbytes() > LEAST_ROOM


def whole(op: "TensorProblem") -> Block:
    return Block(op, {each.name: tuple(slice(0, size) for size in each.shape) for each in op.all_tensors()})


def _cut_down(block: Block, room: int, chosen: Callable[[list[Block]], list[Block]] = list) -> Iterator[Block]:
    if block.nbytes() > room and (choices := [_halves(block, cut) for cut in block.op.cuts() if cut.size > 1]):
        halves = min(choices, key=lambda pair: pair[0].nbytes())
        if halves[0].nbytes() < _WORTH_CUTTING * block.nbytes():
            for half in chosen(halves):
                yield from _cut_down(half, room, chosen)
            return
    yield block


def _halves(block: Block, cut: Cut) -> list[Block]:
    middle, halves = -(-cut.size // 2), []
    for start, stop in ((0, middle), (middle, cut.size)):
        parts = dict(block.parts)
        for name, axis in cut.axes.items():
            if name in parts and (unit := ((along := parts[name][axis]).stop - along.start) // cut.size):
                piece = slice(along.start + start * unit, along.start + stop * unit)
                parts[name] = (*parts[name][:axis], piece, *parts[name][axis + 1 :])
        halves.append(Block(cut.shorter(stop - start), parts))
    return halves
