"""The GPU's product kernel: a group stages tiles of both operands in shared memory."""

import math
from typing import NamedTuple

from nnbench.errors import Unsupported
from nnbench.kernels.builder import Builder, bind, ceil_div, power_of_two
from nnbench.kernels.product import Product, add_partial_sums, least_splits, outputs, pack_weights


class Tile(NamedTuple):
    """Columns run along y's contiguous axis."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * self.columns // self.item_columns

    @property
    def shared_bytes(self) -> int:
        return 2 * self.depth * (self.rows + self.columns + 8) * 4


# Each tile's speed on a full device, relative to the first.
TILES = {
    Tile(128, 128, 16, 8, 8): 1.0,
    Tile(128, 128, 8, 8, 8): 0.9,
    Tile(64, 128, 16, 8, 8): 0.92,
    Tile(128, 64, 16, 8, 8): 0.92,
    Tile(64, 64, 16, 8, 4): 0.8,
    Tile(64, 64, 16, 4, 4): 0.7,
    Tile(64, 64, 8, 8, 8): 0.65,
    Tile(32, 64, 16, 4, 4): 0.58,
    Tile(64, 32, 16, 4, 4): 0.58,
    Tile(32, 32, 16, 4, 4): 0.48,
    Tile(16, 64, 16, 4, 4): 0.42,
    Tile(64, 16, 16, 4, 4): 0.42,
}

# The cost model counts the multiply-adds that one unit could have done in the time.
_BUSY_ITEMS = 384
"""With fewer work items than this, a unit waits on memory."""
_TILE_START_TERMS = 32
"""Filling the pipeline and storing the result, as extra terms of each sum."""
_LAUNCH_COST = 400_000
_PARTIAL_SUM_COST = 40
"""Writing one partial sum and reading it back."""
_MAX_SPLITS = 256


def fits(builder: Builder, tile: Tile) -> bool:
    return tile.items <= builder.group and tile.shared_bytes <= builder.limits.shared_bytes


def choose(builder: Builder, product: Product) -> tuple[Tile, int]:
    """The tile, and the number of parts to cut k into, that a simple model of the device finds fastest."""
    rows, columns = _sides(product)
    units, y_size = builder.limits.units, product.finish.y.size

    def cost(choice: tuple[Tile, int]) -> float:
        tile, splits = choice
        groups = product.matrices * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * splits
        each = ceil_div(groups, units)
        busy = math.sqrt(min(1.0, each * tile.items / _BUSY_ITEMS))
        terms = ceil_div(ceil_div(product.k, tile.depth), splits) * tile.depth + _TILE_START_TERMS
        adding = _LAUNCH_COST + _PARTIAL_SUM_COST * y_size * splits / units if splits > 1 else 0
        return each * tile.rows * tile.columns * terms / (TILES[tile] * busy) + adding

    choices = []
    for tile in (tile for tile in TILES if fits(builder, tile)):
        steps, least = ceil_div(product.k, tile.depth), least_splits(builder, product, 1 / tile.depth)
        most = min(steps, _MAX_SPLITS, builder.limits.buffer_bytes // (8 * y_size))
        counts = {n for shift in range(power_of_two(most).bit_length()) for n in (1 << shift, 3 << shift)}
        wanted = {least} | {count for count in counts if least < count <= most}
        choices += [(tile, splits) for splits in sorted({ceil_div(steps, ceil_div(steps, n)) for n in wanted})]
    if not choices:
        raise Unsupported("the device's work groups are too small for a tiled kernel")
    return min(choices, key=cost)


def plan(builder: Builder, product: Product, choice: tuple[Tile, int] | None = None) -> None:
    tile, splits = choice or choose(builder, product)
    steps = ceil_div(ceil_div(product.k, tile.depth), splits)
    panel = tile.rows if product.y_along_m else tile.columns
    product = pack_weights(builder, product, panel, steps * splits * tile.depth)
    operands = {"a": product.a, "b": product.b}
    bindings = [bind(operand.tensor, 4 if operand.run % 4 == 0 else 1, role) for role, operand in operands.items()]
    bindings += outputs(builder, product, splits, 4 if product.y_run % 4 == 0 else 1)
    rows, columns = _sides(product)
    counts = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    # Two groups of 256 fit one of NVIDIA's multiprocessors only at 128 registers an item or fewer.
    capped = builder.limits.nvidia and builder.limits.language == "opencl" and tile.items == 256
    builder.launch(
        "gemm_tiled",
        bindings,
        product.matrices * splits * counts[0] * counts[1],
        tile.items,
        options=("-cl-nv-maxrregcount=128",) if capped else (),
        p=product,
        finish=product.finish,
        operands=operands,
        tile=tile,
        counts=counts,
        splits=splits,
        steps=steps,
    )
    if splits > 1:
        add_partial_sums(builder, product, splits)
    shape = f"{tile.rows}x{tile.columns}x{tile.depth}"
    builder.describe("gemm_tiled", tile=shape, item=f"{tile.item_rows}x{tile.item_columns}", splits=splits)


def _sides(product: Product) -> tuple[int, int]:
    m, n = product.a.size, product.b.size
    return (n, m) if product.y_along_m else (m, n)
