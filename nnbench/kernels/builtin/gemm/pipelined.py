"""The product kernel for Hopper whose operands both come through the copy engine. See `gemm_pipelined.j2`."""

import math

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.builtin.gemm import tensor_maps
from nnbench.kernels.builtin.gemm.chunks import ChunkedOperand
from nnbench.kernels.builtin.gemm.product import Product
from nnbench.kernels.builtin.gemm.tensor_maps import BARRIER_CHUNKS, TensorMap
from nnbench.kernels.builtin.gemm.tiling import GroupTile, Tiling
from nnbench.kernels.launch import Feature
from nnbench.kernels.sizes import ceil_div

_MOST_STAGES, _SPARE_REGISTERS = 8, 26
_REGISTERS, _COPIERS_REGISTERS, _WARP_GROUP = 2**16, 32, 128
_START, _MULTIPLY_ADD, _ELEMENT, _OUTPUT, _LAUNCH, _PARTIAL_SUM = 1500, 2.9e-4, 0.018, 0.04, 870, 0.17
"""They are nanoseconds of a multiprocessor, as in core_tiles.py."""


def _at_start(local: int) -> int:
    return _REGISTERS // local // 8 * 8


def suits(builder: Builder, product: Product, tile: GroupTile, operands: list[ChunkedOperand]) -> bool:
    """The assembler wants each instruction to fit the registers that a work item has at the start."""
    fits = tile.columns // 2 + _SPARE_REGISTERS <= _at_start(2 * tile.rows + _WARP_GROUP)
    if not (tile.wgmma and builder.limits.language.tensor_maps and fits):
        return False
    return len(tensor_maps.possible(product, operands)) == len(operands)


def stage_costs(builder: Builder, tiling: Tiling, operands: list[ChunkedOperand]) -> dict[int, float]:
    """More stages never cost anything, since a group has its multiprocessor to itself."""
    assert builder.limits.matrix_cores
    room = builder.limits.matrix_cores.shared_bytes // 16 - BARRIER_CHUNKS
    most = min(_MOST_STAGES, room // sum(each.chunks for each in operands))
    tile, units = tiling.tile, builder.limits.units
    area, terms = tile.rows * tile.columns, tiling.steps * tile.depth * 8 // operands[0].width
    work = terms * math.hypot(_MULTIPLY_ADD * area, _ELEMENT * (tile.rows + tile.columns)) + _OUTPUT * area
    adding = _LAUNCH + _PARTIAL_SUM * area * tiling.groups / units if tiling.splits > 1 else 0
    cost = _START + ceil_div(tiling.groups, units) * work + adding
    return dict.fromkeys(range(most, max(most - 3, 2), -1), cost)


def launch(
    builder: Builder,
    product: Product,
    tiling: Tiling,
    a: ChunkedOperand,
    b: ChunkedOperand,
    maps: tuple[TensorMap, ...],
    stages: int,
    bindings: list[Binding],
) -> None:
    """With more than four warps that multiply, those that copy give them most of their registers."""
    local, chunks = a.local + _WARP_GROUP, stages * (a.chunks + b.chunks) + BARRIER_CHUNKS
    at_start, registers, options = _at_start(local), 0, tuple[str, ...]()
    if a.local > _WARP_GROUP:
        registers = (at_start * local - _COPIERS_REGISTERS * _WARP_GROUP) // a.local // 8 * 8
        options = (f"{builder.limits.language.register_option}{at_start}",)
    kernel = Kernel("gemm/gemm_pipelined.j2", product, tiling, a, b, maps, stages, registers, chunks)
    groups = min(tiling.groups, builder.limits.units)
    builder.launch(kernel, bindings, groups, local, options=options, needs=(Feature.WGMMA,), large_shared=16 * chunks)
