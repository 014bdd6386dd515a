"""The GPU's product kernel: a group stages tiles of both operands in shared memory."""

import math
from dataclasses import dataclass

from nnbench.kernels.builtin.core import Builder, Kernel
from nnbench.kernels.builtin.gemm import zero_points
from nnbench.kernels.builtin.gemm.product import Product, add_partial_sums, outputs, pack_weights, split_counts
from nnbench.kernels.builtin.gemm.tiling import Costs, GroupTile, StagedOperand, extents, tiling_of
from nnbench.kernels.language import CUDA
from nnbench.kernels.launch import Feature, Limits
from nnbench.kernels.sizes import ceil_div


@dataclass(frozen=True)
class TiledOperand(StagedOperand):
    """In shared memory, its lines are the tile's terms, whichever way it lies in global memory."""

    @property
    def pitch(self) -> int:
        """It counts the vectors from one line to the next. A spare one spreads a transposing store over the banks."""
        return self.extent // 4 + self.operand.along_k

    @property
    def by_element(self) -> bool:
        """It says whether it is stored as an array of elements, one at a time. GLSL would branch to store a lane."""
        return self.operand.along_k or self.width == 1


# Each tile's speed on a full device, in OpenCL and as a shader. Shader compilers spill a deep tile's prefetch.
TILES = {
    GroupTile(128, 128, 16, 8, 8): (1.0, 0.85),
    GroupTile(128, 128, 8, 8, 8): (0.9, 0.9),
    GroupTile(128, 128, 16, 8, 16): (0.88, 0.55),
    GroupTile(128, 128, 8, 8, 16): (0.85, 0.85),
    GroupTile(64, 128, 16, 8, 8): (0.95, 0.6),
    GroupTile(128, 64, 16, 8, 8): (0.92, 0.55),
    GroupTile(64, 128, 8, 8, 8): (0.85, 0.87),
    GroupTile(128, 64, 8, 8, 8): (0.85, 0.85),
    GroupTile(64, 64, 16, 8, 4): (0.8, 0.76),
    GroupTile(64, 64, 16, 4, 4): (0.7, 0.68),
    GroupTile(64, 64, 8, 8, 8): (0.65, 0.65),
    GroupTile(32, 64, 16, 4, 4): (0.58, 0.58),
    GroupTile(64, 32, 16, 4, 4): (0.58, 0.58),
    GroupTile(32, 32, 16, 4, 4): (0.48, 0.48),
    GroupTile(16, 64, 16, 4, 4): (0.42, 0.42),
    GroupTile(64, 16, 16, 4, 4): (0.42, 0.42),
}

_BUSY_ITEMS = 384
"""With fewer work items than this, a unit waits on memory."""
_START_TERMS = 32
"""Filling the pipeline and storing the result cost as much as this many more terms in each sum."""
_LAUNCH, _PARTIAL_SUM = 400_000, 40
"""A second launch costs the first of these, and writing a partial sum and reading it back costs the second."""


def costs(builder: Builder, product: Product) -> Costs:
    found = {
        (tile, splits): _cost(builder.limits, product, tile, splits)
        for tile in TILES
        if tile.parts <= builder.group and _shared_bytes(tile) <= builder.limits.shared_bytes
        for splits in split_counts(builder, product, tile.depth, 1 / tile.depth)
    }
    return dict(sorted(found.items(), key=lambda each: each[1]))


def _shared_bytes(tile: GroupTile) -> int:
    return 2 * tile.depth * (tile.rows + tile.columns + 8) * 4


def _cost(limits: Limits, product: Product, tile: GroupTile, splits: int) -> float:
    """Estimates the time, in the multiply-adds that a unit could have done."""
    tiling = tiling_of(product, tile, splits)
    groups = ceil_div(tiling.groups, limits.units)
    speed = TILES[tile][limits.language.shader] * math.sqrt(min(1.0, groups * tile.parts / _BUSY_ITEMS))
    terms = tiling.steps * tile.depth + _START_TERMS
    adding = _LAUNCH + _PARTIAL_SUM * product.epilogue.y.size * splits / limits.units if splits > 1 else 0
    return groups * tile.rows * tile.columns * terms / speed + adding


def plan(builder: Builder, product: Product, tile: GroupTile, splits: int, of_bytes: Product | None = None) -> None:
    """Where each element is a word of four bytes, `of_bytes` is the product of those. See packed_dot.py."""
    line_sums = zero_points.bindings(builder, of_bytes) if of_bytes else []
    tiling, (a_extent, b_extent) = tiling_of(product, tile, splits), extents(product, tile)
    product = pack_weights(builder, product, b_extent, tiling.k)
    a, b = (
        TiledOperand(name, operand, extent, tile.depth, tile.parts, 1 if operand.run % 4 else 4, gathered=False)
        for name, operand, extent in (("a", product.a, a_extent), ("b", product.b, b_extent))
    )
    bindings = [*a.operand.bindings(a.width, a.name), *b.operand.bindings(b.width, b.name)]
    bindings += line_sums + outputs(builder, product, splits, 4 if product.y_run % 4 == 0 else 1)
    # Two groups of 256 fit one of NVIDIA's multiprocessors only at 128 registers an item or fewer.
    sums = tile.part_rows * tile.part_columns
    caps = (128, 0) if tile.parts == 256 else (168, 0, 128)
    options = builder.choose_registers(*(caps if sums == 64 else (0,)))
    # Only the largest tiles gain by it. CUDA's compiler then spends more on any address that is not a plain matrix's.
    lean = builder.limits.language != CUDA or (not product.conv and a.width == b.width == 4)
    gains = builder.limits.nvidia and lean and sums * tile.parts >= 2**14 and not of_bytes
    kernel = Kernel("gemm/gemm_tiled.j2", product, tiling, a, b, of_bytes, builder.prefetches(gains))
    needs = (Feature.PACKED_DOT,) if of_bytes else ()
    builder.launch(kernel, bindings, tiling.groups, tile.parts, options=options, needs=needs)
    if splits > 1:
        add_partial_sums(builder, product, splits)
