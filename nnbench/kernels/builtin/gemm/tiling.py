"""How the kernels that stage tiles in shared memory divide a product among groups and work items. See `tiles.j2`."""

from dataclasses import dataclass
from typing import NamedTuple

from nnbench.kernels.builtin.gemm.product import Operand, Product
from nnbench.kernels.sizes import ceil_div


class GroupTile(NamedTuple):
    """A group's tile of y, whose columns lie along memory. Each work item, or on matrix cores each warp, has a part."""

    rows: int
    columns: int
    depth: int
    part_rows: int
    part_columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}/{self.part_rows}x{self.part_columns}"

    @property
    def parts(self) -> int:
        return self.rows // self.part_rows * self.columns // self.part_columns

    @property
    def wgmma(self) -> bool:
        """It says whether its parts have the shape that Hopper's `wgmma` gives each warp."""
        return self.part_rows == 16 and self.part_columns == self.columns and self.rows % 64 == 0


Costs = dict[tuple[GroupTile, int], float]
"""It holds the estimated time of each tile with each number of parts to cut k into, cheapest first."""
StageCosts = dict[int, float]
"""It holds the estimated time with each number of stages that fits."""


@dataclass(frozen=True)
class Tiling:
    """Each group has a tile of y, and one of `splits` parts of k."""

    tile: GroupTile
    down: int
    across: int
    """One matrix of y is `down` tiles high and `across` tiles wide."""
    splits: int
    steps: int
    """Each part has this many steps of `depth` terms."""
    groups: int

    @property
    def k(self) -> int:
        """It is the product's k, rounded up to whole steps."""
        return self.splits * self.steps * self.tile.depth

    @property
    def band(self) -> int:
        """Groups that run together work on this many rows of tiles, which keeps both operands in cache."""
        return 8 if self.down % 8 == 0 else self.down if self.down < 16 else 1


@dataclass(frozen=True)
class StagedOperand:
    """One operand's tile, as the `local` work items of a group load it: in lines, which lie along memory."""

    name: str
    operand: Operand
    extent: int
    """It is the tile's length along a side of y."""
    depth: int
    local: int
    width: int
    """One load moves this many elements."""
    gathered: bool
    """It says whether the elements of a load must be read one by one."""

    @property
    def lines(self) -> int:
        return self.extent if self.operand.along_k else self.depth

    @property
    def loads_per_line(self) -> int:
        return (self.depth if self.operand.along_k else self.extent) // self.width

    @property
    def loads(self) -> int:
        """Each work item makes this many loads."""
        return ceil_div(self.lines * self.loads_per_line, self.local)

    @property
    def interleaved(self) -> bool:
        """It says whether each eight work items load two lines that are four apart, and not two neighbours."""
        return False

    def has_own_load(self, lid: str) -> str:
        """Returns a test, in C. With more work items than loads, the spare ones repeat a load and must not store it."""
        count = self.lines * self.loads_per_line
        return f"{lid} < {count}" if count < self.local else "true"


def tiling_of(product: Product, tile: GroupTile, splits: int) -> Tiling:
    rows, columns = product.sides
    down, across = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    steps = ceil_div(ceil_div(product.k, tile.depth), splits)
    groups = product.matrices * splits * down * across
    return Tiling(tile, down, across, splits, steps, groups)


def extents(product: Product, tile: GroupTile) -> tuple[int, int]:
    """Returns the extents of a's tile and of b's."""
    return (tile.columns, tile.rows) if product.y_along_m else (tile.rows, tile.columns)
