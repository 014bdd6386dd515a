"""The product kernel for matrix cores: 16-bit floats with float32 sums, or 8-bit integers with int32 sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from nnbench.kernels.core.binding import Binding
from nnbench.kernels.core.builder import Builder
from nnbench.kernels.core.frame import Kernel
from nnbench.kernels.core.launch import Feature, MatrixCores
from nnbench.kernels.gemm import copies, zero_points
from nnbench.kernels.gemm.cost_model import CostModel, Traits
from nnbench.kernels.gemm.product import (
    Product,
    add_partial_sums,
    least_splits,
    outputs,
    pack_weights,
    pack_weights_along_k,
)
from nnbench.kernels.gemm.tiling import StagedOperand, Tiling, extents, tiling_of
from nnbench.ops.dtypes import INT32

_CHUNK_BITS = 128
"""Of one load."""


class MatrixCoreTile(NamedTuple):
    """As `GroupTile`, where a warp has the part that one item has there."""

    rows: int
    columns: int
    depth: int
    warp_rows: int
    warp_columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}/{self.warp_rows}x{self.warp_columns}"

    @property
    def wgmma(self) -> bool:
        """Whether it has the shape that Hopper's `wgmma` gives each warp."""
        return self.warp_rows == 16 and self.warp_columns == self.columns and self.rows % 64 == 0

    @property
    def warps(self) -> int:
        return self.rows // self.warp_rows * self.columns // self.warp_columns


@dataclass(frozen=True)
class ChunkedOperand(StagedOperand):
    """In shared memory it lies in chunks of 16 bytes, the same way round as in global memory if the cores allow."""

    pitch: int
    """Chunks from one line to the next."""
    first_chunk: int
    """Within a page, which holds one tile of each operand."""

    @property
    def chunks(self) -> int:
        return self.lines * self.pitch


@dataclass(frozen=True)
class MatrixCoresKernel(Kernel):
    template = "gemm/gemm_cores.j2"

    product: Product
    cores: MatrixCores
    tile: MatrixCoreTile
    tiling: Tiling
    a: ChunkedOperand
    b: ChunkedOperand
    stages: int
    chunks: int
    """Of shared memory in all."""


# Each tile's speed on a full device, relative to the first. For 8-bit operands, each is twice as deep.
TILES = {
    MatrixCoreTile(128, 128, 32, 64, 64): 1.0,
    MatrixCoreTile(128, 256, 64, 16, 256): 1.55,
    MatrixCoreTile(128, 128, 64, 16, 128): 1.35,
    MatrixCoreTile(128, 64, 64, 16, 64): 0.9,
    MatrixCoreTile(128, 256, 64, 64, 64): 1.1,
    MatrixCoreTile(128, 128, 64, 64, 64): 1.05,
    MatrixCoreTile(128, 256, 32, 64, 64): 0.9,
    MatrixCoreTile(128, 128, 32, 64, 32): 0.8,
    MatrixCoreTile(128, 64, 32, 64, 32): 0.75,
    MatrixCoreTile(64, 128, 32, 32, 64): 0.75,
    MatrixCoreTile(64, 64, 64, 32, 32): 0.6,
    MatrixCoreTile(64, 64, 32, 32, 32): 0.55,
    MatrixCoreTile(32, 64, 64, 16, 32): 0.4,
    MatrixCoreTile(32, 32, 32, 16, 16): 0.3,
}

_MODEL = CostModel(busy_items=256, start_terms=256, launch=5_000_000, partial_sum=500)
_ROWS_WORTH_A_COPY = 32
_MOST_FRAGMENTS, _MOST_EMULATED = 32, 4
"""Of sums, for one warp. lavapipe writes each product out, and takes minutes to compile many."""


def costs(builder: Builder, product: Product) -> dict[tuple[MatrixCoreTile, int], float]:
    """Empty where the device or the operands do not suit."""
    if not (cores := builder.limits.matrix_cores):
        return {}
    product = copies.for_cores(builder, product).product
    a, b = product.a.tensor.dtype, product.b.tensor.dtype
    if not {a, b} <= set(cores.operands) or (a != b and (a.is_float or b.is_float)):
        return {}
    cores = _cores_for(builder, product)
    tiles = {tile._replace(depth=tile.depth * 16 // a.bits): speed for tile, speed in TILES.items()}
    fitting = {
        tile: Traits(speed, tile.warps * cores.items, least_splits(builder, product, 1))
        for tile, speed in tiles.items()
        if _fits(builder, product, tile, cores)
    }
    return _MODEL.ranked(builder, product, fitting)


def likely(builder: Builder, product: Product) -> bool:
    """A copy of scaled weights is several times their size, and a few rows cannot repay that."""
    return not builder.limits.cpu and not (product.b.scales and product.a.size < _ROWS_WORTH_A_COPY)


def _cores_for(builder: Builder, product: Product) -> MatrixCores:
    cores = builder.limits.matrix_cores
    assert cores
    return cores._replace(k=cores.k * 16 // product.a.tensor.dtype.bits)


def _fits(builder: Builder, product: Product, tile: MatrixCoreTile, cores: MatrixCores) -> bool:
    return (
        tile.warp_rows % cores.m == tile.warp_columns % cores.n == tile.depth % (2 * cores.k) == 0
        and tile.warp_rows * tile.warp_columns
        <= (_MOST_EMULATED if builder.limits.cpu else _MOST_FRAGMENTS) * cores.m * cores.n
        and tile.warps * cores.items <= builder.largest_group
        and (cores.hopper or not tile.wgmma)
        and 16 * _shared_chunks(builder, product, tile, 4 if tile.wgmma else 2) <= cores.shared_bytes
    )


def _operands(builder: Builder, product: Product, tile: MatrixCoreTile) -> list[ChunkedOperand]:
    assert builder.limits.matrix_cores
    local, found = tile.warps * builder.limits.matrix_cores.items, list[ChunkedOperand]()
    width = _CHUNK_BITS // product.a.tensor.dtype.bits
    for name, operand, extent in zip("ab", (product.a, product.b), extents(product, tile), strict=True):
        if not (operand.tensor.dtype.is_float or operand.along_k):  # the cores cannot transpose bytes
            operand = replace(operand, along_k=True, run=1)
        # Lines must start in different banks. PTX addresses each line, and swizzles; Vulkan's need a spare chunk.
        pitch = (tile.depth if operand.along_k else extent) // width + (not builder.limits.language.inline_ptx)
        gathered, first = operand.run % width != 0, sum(each.chunks for each in found)
        found.append(ChunkedOperand(name, operand, extent, tile.depth, local, width, gathered, pitch, first))
    return found


def _shared_chunks(builder: Builder, product: Product, tile: MatrixCoreTile, stages: int) -> int:
    """The same memory holds the operands' tiles, and then a band of each warp's sums."""
    assert builder.limits.matrix_cores
    sums = tile.warps * builder.limits.matrix_cores.m * (tile.warp_columns // 4 + 2)
    return max(stages * sum(each.chunks for each in _operands(builder, product, tile)), sums)


def _needs(builder: Builder, tile: MatrixCoreTile) -> tuple[Feature, ...]:
    if not builder.limits.language.inline_ptx:
        return (Feature.COOPERATIVE_MATRIX,)
    return (Feature.WGMMA,) if tile.wgmma else ()


def plan(builder: Builder, product: Product, tile: MatrixCoreTile, splits: int) -> None:
    product, launches = copies.for_cores(builder, product)
    for launch in launches:
        launch()
    limits, cores, tiling = builder.limits, _cores_for(builder, product), tiling_of(product, tile, splits)
    if product.a.tensor.dtype.is_float:
        product = pack_weights(builder, product, extents(product, tile)[1], tiling.k)
    else:
        product = pack_weights_along_k(builder, product)
    a, b = _operands(builder, product, tile)
    # Only PTX copies to shared memory in the background. Through registers, a third stage gains nothing.
    depths = (4, 5, 6, 3) if tile.wgmma else (3, 4, 2) if limits.language.inline_ptx else (2,)
    room = cores.shared_bytes // 16
    stages = builder.choose("stages", [n for n in depths if _shared_chunks(builder, product, tile, n) <= room])
    # Elements are moved as the words that hold them.
    bindings = [Binding(each.name, each.operand.tensor.name, INT32, 1 if each.gathered else 4) for each in (a, b)]
    bindings += zero_points.bindings(builder, product) + zero_points.padding(builder, product.a)
    bindings += outputs(builder, product, splits, 4 if product.y_run % 4 == 0 else 1)
    chunks = _shared_chunks(builder, product, tile, stages)
    kernel = MatrixCoresKernel(product, cores, tile, tiling, a, b, stages, chunks)
    builder.launch(kernel, bindings, tiling.groups, a.local, needs=_needs(builder, tile), large_shared=16 * chunks)
    if splits > 1:
        add_partial_sums(builder, product, splits)
