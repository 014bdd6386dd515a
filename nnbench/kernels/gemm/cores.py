"""The product kernel for matrix cores: float16 operands, float32 sums."""

from typing import NamedTuple

from nnbench.kernels.core.builder import Binding, Builder, ceil_div
from nnbench.kernels.core.launch import WGMMA_PREFIX, Feature, MatrixCores
from nnbench.kernels.gemm.cost_model import CostModel, Traits
from nnbench.kernels.gemm.product import Operand, Product, add_partial_sums, least_splits, outputs, pack_weights
from nnbench.ops.dtypes import INT32

_CHUNK = 8
"""Halves in a load of 16 bytes."""


class MatrixCoreTile(NamedTuple):
    """As `GroupTile`, where a team of work items has the part that one item has there."""

    rows: int
    columns: int
    depth: int
    team_rows: int
    team_columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}/{self.team_rows}x{self.team_columns}"

    @property
    def warp_groups(self) -> bool:
        """Whether it has the shape that Hopper's `wgmma` gives each warp."""
        return self.team_rows == 16 and self.team_columns == self.columns and self.rows % 64 == 0

    @property
    def teams(self) -> int:
        return self.rows // self.team_rows * self.columns // self.team_columns


# Each tile's speed on a full device, relative to the first.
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
_MOST_FRAGMENTS, _MOST_EMULATED = 32, 4
"""Of sums, for one team. lavapipe writes each product out, and takes minutes to compile many."""


def costs(builder: Builder, product: Product) -> dict[tuple[MatrixCoreTile, int], float]:
    """Empty where the device or the operands do not suit."""
    cores = builder.limits.matrix_cores
    if not cores or {product.a.tensor.dtype, product.b.tensor.dtype} != {cores.operands}:
        return {}
    fitting = {
        tile: Traits(speed, tile.teams * cores.items, least_splits(builder, product, 1))
        for tile, speed in TILES.items()
        if _fits(builder, product, tile, cores)
    }
    return _MODEL.ranked(builder, product, fitting)


def _fits(builder: Builder, product: Product, tile: MatrixCoreTile, cores: MatrixCores) -> bool:
    return (
        tile.team_rows % cores.m == tile.team_columns % cores.n == tile.depth % (2 * cores.k) == 0
        and tile.team_rows * tile.team_columns
        <= (_MOST_EMULATED if builder.limits.cpu else _MOST_FRAGMENTS) * cores.m * cores.n
        and tile.teams * cores.items <= builder.largest_group
        and (cores.hopper or not tile.warp_groups)
        and 16 * _shared_chunks(builder, product, tile, 4 if tile.warp_groups else 2) <= cores.shared_bytes
    )


def _page(builder: Builder, operand: Operand, extent: int, depth: int) -> tuple[int, int]:
    """The lines of one tile in shared memory, and the chunks from one to the next.

    Lines must start in different banks. PTX addresses each line, and swizzles; Vulkan's need a spare chunk.
    """
    lines, length = (extent, depth) if operand.along_k else (depth, extent)
    return lines, length // _CHUNK + (0 if builder.limits.language.inline_ptx else 1)


def _extents(product: Product, tile: MatrixCoreTile) -> dict[str, int]:
    return {"a": tile.columns, "b": tile.rows} if product.y_along_m else {"a": tile.rows, "b": tile.columns}


def _shared_chunks(builder: Builder, product: Product, tile: MatrixCoreTile, stages: int) -> int:
    """The same memory holds the operands' tiles, and then a band of each team's sums."""
    assert builder.limits.matrix_cores
    extents = _extents(product, tile)
    pages = (_page(builder, operand, extents[s], tile.depth) for s, operand in (("a", product.a), ("b", product.b)))
    sums = tile.teams * builder.limits.matrix_cores.m * (tile.team_columns // 4 + 2)
    return max(stages * sum(lines * pitch for lines, pitch in pages), sums)


def _needs(builder: Builder, tile: MatrixCoreTile) -> tuple[Feature, ...]:
    if not builder.limits.language.inline_ptx:
        return (Feature.COOPERATIVE_MATRIX,)
    return (Feature.WGMMA,) if tile.warp_groups else ()


def plan(builder: Builder, product: Product, tile: MatrixCoreTile, splits: int) -> None:
    limits = builder.limits
    assert limits.matrix_cores
    steps, extents = ceil_div(ceil_div(product.k, tile.depth), splits), _extents(product, tile)
    product = pack_weights(builder, product, extents["b"], steps * splits * tile.depth)
    operands = {"a": product.a, "b": product.b}
    # Only PTX copies to shared memory in the background. Through registers, a third stage gains nothing.
    depths = (4, 5, 6, 3) if tile.warp_groups else (3, 4, 2) if limits.language.inline_ptx else (2,)
    room = limits.matrix_cores.shared_bytes // 16
    stages = builder.choose("stages", [n for n in depths if _shared_chunks(builder, product, tile, n) <= room])
    # Halves are moved as the words that hold them.
    bindings = [Binding(s, each.tensor.name, INT32, 1 if each.run % _CHUNK else 4) for s, each in operands.items()]
    bindings += outputs(builder, product, splits, 4 if product.y_run % 4 == 0 else 1)
    rows, columns = product.sides
    counts = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    builder.launch(
        "gemm_cores",
        bindings,
        product.matrices * splits * counts[0] * counts[1],
        tile.teams * limits.matrix_cores.items,
        cores=limits.matrix_cores,
        needs=_needs(builder, tile),
        hopper=WGMMA_PREFIX,
        p=product,
        epilogue=product.epilogue,
        operands=operands,
        extents=extents,
        pages={s: _page(builder, operand, extents[s], tile.depth) for s, operand in operands.items()},
        chunks=_shared_chunks(builder, product, tile, stages),
        tile=tile,
        counts=counts,
        splits=splits,
        steps=steps,
        stages=stages,
    )
    if splits > 1:
        add_partial_sums(builder, product, splits)
