"""The tiles of the product kernel for matrix cores, and a model of the time that each takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnbench.kernels.builtin.gemm.chunks import ChunkedOperand
from nnbench.kernels.builtin.gemm.product import Product
from nnbench.kernels.builtin.gemm.tiling import GroupTile, Tiling
from nnbench.kernels.launch import Limits
from nnbench.kernels.sizes import ceil_div

TILES = (
    GroupTile(192, 256, 64, 16, 256),
    GroupTile(128, 256, 64, 16, 256),
    GroupTile(192, 192, 64, 16, 192),
    GroupTile(128, 192, 64, 16, 192),
    GroupTile(256, 128, 64, 16, 128),
    GroupTile(192, 128, 64, 16, 128),
    GroupTile(64, 256, 64, 16, 256),
    GroupTile(64, 192, 64, 16, 192),
    GroupTile(128, 128, 64, 16, 128),
    GroupTile(256, 64, 64, 16, 64),
    GroupTile(64, 128, 64, 16, 128),
    GroupTile(128, 64, 64, 16, 64),
    GroupTile(64, 64, 64, 16, 64),
    GroupTile(64, 64, 128, 16, 64),
    GroupTile(64, 32, 128, 16, 32),
    GroupTile(64, 16, 128, 16, 16),
    *(GroupTile(128, columns, 64, 16, columns) for columns in (48, 80, 96, 112, 144, 160, 176, 208, 224)),
    *(GroupTile(64, columns, 128, 16, columns) for columns in (48, 80, 96)),
    GroupTile(128, 256, 32, 64, 64),
    GroupTile(128, 256, 64, 64, 64),
    GroupTile(256, 128, 32, 64, 64),
    GroupTile(192, 128, 64, 96, 32),
    GroupTile(160, 128, 64, 80, 32),
    GroupTile(256, 64, 64, 64, 32),
    GroupTile(128, 128, 32, 64, 64),
    GroupTile(128, 128, 32, 64, 32),
    GroupTile(128, 128, 64, 64, 32),
    GroupTile(128, 128, 64, 64, 64),
    GroupTile(96, 128, 64, 48, 32),
    GroupTile(64, 128, 32, 32, 64),
    GroupTile(128, 64, 32, 64, 32),
    GroupTile(64, 64, 32, 32, 32),
    GroupTile(64, 64, 64, 32, 32),
    GroupTile(64, 64, 128, 32, 32),
    GroupTile(64, 128, 64, 64, 32),
    GroupTile(32, 128, 64, 32, 32),
    GroupTile(32, 64, 64, 16, 32),
    GroupTile(16, 64, 128, 16, 16),
    GroupTile(32, 32, 32, 16, 16),
    GroupTile(32, 32, 128, 16, 16),
)
"""Each depth is for 16-bit operands. Sides between the powers of two leave fewer multiprocessors idle."""


class Rates(NamedTuple):
    """The nanoseconds that a multiprocessor spends on each thing, fitted to products of halves on Hopper.

    A wave is the groups that it holds at once. They share its arithmetic and its loads, and do their waiting together.
    """

    multiply_add: float
    element: float
    """It is for each element that is loaded into shared memory."""
    wave: float
    load: float
    """It is the wait for a tile, which the stages on their way divide among them."""
    term: float
    """It is the wait for one product of fragments to end before the next begins."""
    output: float
    shared_bytes: int
    """A wave may take at most this much shared memory."""


_WGMMA = Rates(2.6e-4, 0.015, 260, 180, 0, 0.048, 227 * 1024)
_MMA = _WGMMA._replace(multiply_add=4.4e-4, term=0.46)
_COOPERATIVE = Rates(1.1e-4, 0.027, 510, 220, 0.4, 0.0043, 96 * 1024)
_LAUNCH, _PARTIAL_SUM, _BYTE = 870, 0.17, 0.04
_WAITED = 0.9
"""It is below 1, so that the quicker of two tiles that both wait for memory still comes first."""
_GATHERING, _DECODING, _SPILLING = 4, 1.5, 1.2
"""An element takes so many times longer if it is read alone or decoded, and a kernel if it is short of registers."""
_ALIGNMENTS = {128: 1, 32: 1.5, 1: 2.1}
"""On Hopper, an element takes so many times longer if its lines start only at multiples of so many bytes."""
_REGISTERS, _MOST_REGISTERS = 2**16, 255
"""A multiprocessor has the first number of registers, and a work item at most the second."""


def nanoseconds(
    limits: Limits, product: Product, tiling: Tiling, operands: Sequence[ChunkedOperand], stages: int, chunks: int
) -> float:
    """`chunks` are those of a group's shared memory."""
    tile, copies, local = tiling.tile, limits.language.inline_ptx, operands[0].local
    rates = _WGMMA if tile.wgmma else _MMA if copies else _COOPERATIVE
    held = [each for each in operands if each.gathered or each.panels or not copies]
    area, terms = tile.rows * tile.columns, tiling.steps * tile.depth * 8 // operands[0].width
    registers = area // local + (40 if tile.wgmma else 70 if held else 100) + sum(4 * each.loads for each in held)
    together = min(rates.shared_bytes // (16 * chunks + 1024), _REGISTERS // (local * min(registers, _MOST_REGISTERS)))
    groups = ceil_div(tiling.groups, limits.units)
    ahead = 1 if held else min(tiling.steps, stages - 1 - tile.wgmma)

    elements = sum(loaded_elements(limits, product, each) for each in operands)
    work = terms * math.hypot(rates.multiply_add * area, rates.element * elements)
    waiting = rates.wave + rates.load * tiling.steps / ahead + rates.term * terms + rates.output * area
    spent = groups * work + ceil_div(groups, max(1, together)) * waiting
    return in_all(limits, tiling, operands, spent * (_SPILLING if registers > _MOST_REGISTERS else 1))


def loaded_elements(limits: Limits, product: Product, staged: ChunkedOperand, clipped: bool = False) -> float:
    """Counts a tile's elements for one term, by what they cost. A `clipped` tile ends where its operand does."""
    operand = staged.operand
    count = min(staged.extent, operand.size) if clipped else staged.extent
    if staged.gathered or staged.panels:
        return count * (_GATHERING if staged.gathered else _DECODING)
    if product.conv or not (limits.matrix_cores and limits.matrix_cores.hopper):
        return count
    line_bytes = operand.tensor.dtype.nbytes(operand.line_length(product.k))
    return count * next(factor for multiple, factor in _ALIGNMENTS.items() if line_bytes % multiple == 0)


def in_all(limits: Limits, tiling: Tiling, operands: Sequence[ChunkedOperand], spent: float) -> float:
    """Adds what no tile saves to the time that is `spent` on tiles: the wait for memory, and the adding of parts."""
    reading = _BYTE * sum(each.operand.tensor.nbytes for each in operands if not each.panels) / limits.units
    sums = tiling.tile.rows * tiling.tile.columns * tiling.groups / limits.units
    adding = _LAUNCH + _PARTIAL_SUM * sums if tiling.splits > 1 else 0
    return spent + _WAITED * max(reading - spent, 0) + adding
