"""The product kernel for Hopper whose operands both come through the copy engine. See `gemm_pipelined.j2`."""

from dataclasses import replace

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.builtin.gemm import tensor_maps
from nnbench.kernels.builtin.gemm.chunks import ChunkedOperand
from nnbench.kernels.builtin.gemm.core_tiles import in_all, loaded_elements
from nnbench.kernels.builtin.gemm.product import Product
from nnbench.kernels.builtin.gemm.tensor_maps import BARRIER_CHUNKS
from nnbench.kernels.builtin.gemm.tiling import StageCosts, Tiling, tiling_of
from nnbench.kernels.launch import Feature
from nnbench.kernels.sizes import ceil_div

SHARERS = {"pipeline": 1, "multicast": 2}
"""For each of this kernel's ways of copying, so many groups share their tiles of b."""
_MOST_STAGES, _SPARE_REGISTERS = 8, 26
_REGISTERS, _COPIERS_REGISTERS, _WARP_GROUP = 2**16, 32, 128
_START, _TURN, _MULTIPLY_ADD, _ELEMENT, _OUTPUT = 600, 20, 2.9e-4, 0.018, 0.04
"""They are nanoseconds of a multiprocessor, as in core_tiles.py."""
_SHARED = 0.85
"""A shared tile still has to enter each multiprocessor, and so costs this much of an unshared one."""
_CLUSTER_START, _SCATTERING = 400, 1.3
"""A pair takes so much longer to start, and a kernel so many times longer if it stores only a few bytes at once."""


def _at_start(local: int) -> int:
    return _REGISTERS // local // 8 * 8


def ways(builder: Builder, product: Product, tiling: Tiling, operands: list[ChunkedOperand]) -> dict[str, StageCosts]:
    """The assembler wants each instruction to fit the registers that a work item has at the start."""
    tile, cores = tiling.tile, builder.limits.matrix_cores
    fits = tile.columns // 2 + _SPARE_REGISTERS <= _at_start(2 * tile.rows + _WARP_GROUP)
    if not (cores and tile.wgmma and fits and len(tensor_maps.possible(builder, product, operands)) == len(operands)):
        return {}
    # More stages never cost anything, since a group has its multiprocessor to itself.
    most = min(_MOST_STAGES, (cores.shared_bytes // 16 - BARRIER_CHUNKS) // sum(each.chunks for each in operands))
    pairs = not product.y_along_m and tiling.down > 1 and product.b.size >= tile.columns and builder.limits.units > 1
    return {
        name: dict.fromkeys(range(most, max(most - 3, 2), -1), _cost(builder, product, tiling, operands, sharers))
        for name, sharers in SHARERS.items()
        if sharers == 1 or pairs
    }


def _shared(product: Product, tiling: Tiling, sharers: int) -> Tiling:
    """Its tiles are those of a cluster, whose groups lie one below the other."""
    return tiling_of(product, tiling.tile._replace(rows=sharers * tiling.tile.rows), tiling.splits)


def _cost(builder: Builder, product: Product, tiling: Tiling, operands: list[ChunkedOperand], sharers: int) -> float:
    """Loading and multiplying overlap almost wholly."""
    tile, (a, b) = tiling.tile, (loaded_elements(builder.limits, product, each, clipped=True) for each in operands)
    area, terms = tile.rows * tile.columns, tile.depth * 8 // operands[0].width
    elements = a + b * (_SHARED if sharers > 1 else 1)
    turn = _TURN + terms * ((_MULTIPLY_ADD * area) ** 4 + (_ELEMENT * elements) ** 4) ** 0.25
    waves = ceil_div(_shared(product, tiling, sharers).groups, builder.limits.units // sharers)
    spent = _START + _CLUSTER_START * (sharers - 1) + waves * (tiling.steps * turn + _OUTPUT * area)
    scatters = tiling.splits == 1 and (product.y_run % 4 or product.epilogue.y.dtype.bits < 16)
    return in_all(builder.limits, tiling, operands, spent * (_SCATTERING if scatters else 1))


def launch(
    builder: Builder,
    product: Product,
    tiling: Tiling,
    operands: list[ChunkedOperand],
    sharers: int,
    stages: int,
    bindings: list[Binding],
) -> None:
    """With more than four warps that multiply, those that copy give them most of their registers."""
    (a, b), (a_map, b_map) = operands, tensor_maps.possible(builder, product, operands)
    maps, shared = (a_map, replace(b_map, sharers=sharers)), _shared(product, tiling, sharers)
    local, chunks = a.local + _WARP_GROUP, stages * (a.chunks + b.chunks) + BARRIER_CHUNKS
    at_start, registers, options = _at_start(local), 0, tuple[str, ...]()
    if a.local > _WARP_GROUP:
        registers = (at_start * local - _COPIERS_REGISTERS * _WARP_GROUP) // a.local // 8 * 8
        options = (f"{builder.limits.language.register_option}{at_start}",)
    kernel = Kernel("gemm/gemm_pipelined.j2", product, shared, tiling.tile, maps, stages, registers, chunks)
    groups = min(shared.groups, builder.limits.units // sharers) * sharers
    needs = (Feature.WGMMA, Feature.CLUSTER_OF_TWO)[:sharers]
    bindings = [tensor_maps.binding(builder, maps), *bindings]
    builder.launch(kernel, bindings, groups, local, options=options, needs=needs, large_shared=16 * chunks)
