"""A simple model of a GPU that ranks a tiled product's choices, in the multiply-adds that a unit could have done."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeVar

from nnbench.kernels.builtin.core.builder import Builder
from nnbench.kernels.builtin.gemm.product import Product, split_counts
from nnbench.kernels.sizes import ceil_div


class Shaped(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def columns(self) -> int: ...

    @property
    def depth(self) -> int: ...


AnyTile = TypeVar("AnyTile", bound=Shaped)


class Traits(NamedTuple):
    """Of one tile."""

    speed: float
    """On a full device, relative to the others."""
    items: int
    least_splits: int


class CostModel(NamedTuple):
    busy_items: int
    """With fewer work items than this, a unit waits on memory."""
    start_terms: int
    """Filling the pipeline and storing the result, as extra terms of each sum."""
    launch: int
    partial_sum: int
    """Writing one and reading it back."""

    def ranked(
        self, builder: Builder, product: Product, tiles: Mapping[AnyTile, Traits]
    ) -> dict[tuple[AnyTile, int], float]:
        """Each tile with each number of parts to cut k into, cheapest first."""
        rows, columns = product.sides
        units, y_size = builder.limits.units, product.epilogue.y.size

        def cost(tile: AnyTile, splits: int) -> float:
            groups = product.matrices * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * splits
            each = ceil_div(groups, units)
            busy = math.sqrt(min(1.0, each * tiles[tile].items / self.busy_items))
            terms = ceil_div(ceil_div(product.k, tile.depth), splits) * tile.depth + self.start_terms
            adding = self.launch + self.partial_sum * y_size * splits / units if splits > 1 else 0
            return each * tile.rows * tile.columns * terms / (tiles[tile].speed * busy) + adding

        found = {
            (tile, splits): cost(tile, splits)
            for tile, traits in tiles.items()
            for splits in split_counts(builder, product, tile.depth, traits.least_splits)
        }
        return dict(sorted(found.items(), key=lambda each: each[1]))
