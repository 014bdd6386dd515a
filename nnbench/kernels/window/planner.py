"""Kernels for ops whose channels do not mix: depthwise convolution and pooling."""

from typing import Any

import numpy as np

from nnbench.kernels.core import reduction
from nnbench.kernels.core.builder import Binding, Builder, ItemTile, Ways, bind, ceil_div, preferring
from nnbench.kernels.core.epilogue import Epilogue, weighted_epilogue
from nnbench.ops import Pool
from nnbench.ops.conv import Convolution
from nnbench.ops.tensor import Array, Arrays
from nnbench.ops.window import Axis

_MAX_UNROLLED_TAPS = 49


def ways(builder: Builder, op: Convolution | Pool) -> Ways:
    window, (rows, columns) = _Window(builder, op), op.axes()
    found: Ways = {}
    if op.terms() <= _MAX_UNROLLED_TAPS:
        if not op.channels_last and builder.limits.cpu_vectors:
            found["window_rows"] = window.by_rows
        elif not op.channels_last and columns.size % 4 == columns.out % 4 == 0:
            found["window_rows"] = window.by_vectors
        found["window_tile"] = window.by_tiles
    found["window_shared"] = window.by_teams
    return preferring(found, "window_shared") if rows.out * columns.out == 1 and op.terms() > 9 else found


class _Window:
    def __init__(self, builder: Builder, op: Convolution | Pool) -> None:
        self._builder, self._op = builder, op
        self._rows, self._columns = op.axes()
        x, y = builder.tensors["x"], builder.tensors["y"]
        multiplier = y.shape[1] // op.channels
        self._width = builder.width(op.channels) if op.channels_last and multiplier == 1 else 1
        self._planes = op.batch * y.shape[1] // self._width
        if isinstance(op, Pool):
            fold, self._epilogue, self._weights = str(op.mode), Epilogue(y, factor=op.scale("x") / op.scale("y")), []
        else:
            fold, self._epilogue = "dot", weighted_epilogue(builder, op)
            self._weights = [_weights(builder, op, self._width)]
        self._x = x
        self._context: dict[str, Any] = {
            "rows": self._rows,
            "columns": self._columns,
            "channels": y.shape[1],
            "multiplier": multiplier,
            "fold": fold,
            "epilogue": self._epilogue,
        }

    def by_rows(self) -> None:
        lanes = self._builder.choose("width", (self._builder.limits.lanes, 4))
        self._launch("window_rows", lanes, self._planes * self._rows.out, **_chunks(self._columns, lanes))

    def by_vectors(self) -> None:
        rows, columns = self._rows, self._columns
        tile = self._choose_tile(ItemTile(2, 4), [ItemTile(high, 4) for high in (1, 4, 2, 8)])
        blocks = sorted({(offset - columns.before) // 4 for offset in columns.offsets(4)})
        items = self._planes * ceil_div(rows.out, tile.rows) * columns.out // 4
        self._launch("window_vectors", 4, items, high=tile.rows, blocks=blocks)

    def by_tiles(self) -> None:
        others = [ItemTile(*each) for each in ((4, 2), (2, 2), (4, 1), (2, 1), (1, 2), (8, 1), (2, 4), (1, 1))]
        # Strided windows share little, and a GPU's cache serves that.
        strided = self._op.stride != (1, 1) and not self._builder.limits.cpu
        usual = ItemTile(4, 1) if not self._op.channels_last else ItemTile(1, 1) if strided else ItemTile(2, 2)
        high, wide = self._choose_tile(usual, others)
        items = self._planes * ceil_div(self._rows.out, high) * ceil_div(self._columns.out, wide)
        self._launch("window_tile", self._width, items, high=high, wide=wide)

    def by_teams(self) -> None:
        builder, taps, windows = self._builder, self._op.terms(), self._planes * self._rows.out * self._columns.out
        rule = reduction.sharers(builder, windows, taps, interleaved=self._op.channels_last, loops=3)
        sharers = reduction.choose_sharers(builder, rule, min(taps, builder.group))
        reduction.launch(builder, "window_shared", self._bindings(self._width), windows, sharers, **self._context)

    def _choose_tile(self, usual: ItemTile, others: list[ItemTile]) -> ItemTile:
        """More outputs for each work item share more loads, until too few items are left to fill the device."""
        limits, rows, columns = self._builder.limits, self._rows, self._columns
        narrowest = min(tile.columns for tile in others)
        high, wide = (min(usual.rows, 2), narrowest) if self._op.terms() > 25 else usual
        enough = limits.units * (8 if limits.cpu else 1024)
        while high * wide > narrowest and self._planes * rows.out * columns.out < enough * high * wide:
            high, wide = (high, narrowest) if wide > narrowest else (high // 2, wide)
        offered = [ItemTile(min(high, rows.out), min(wide, columns.out)) for high, wide in ((high, wide), *others)]
        return self._builder.choose("tile", offered)

    def _bindings(self, width: int) -> list[Binding]:
        return [bind(self._x, width), *self._weights, *self._epilogue.bindings(width)]

    def _launch(self, template: str, width: int, items: int, **context: Any) -> None:
        local = self._builder.choose_group()
        self._builder.launch_items(template, self._bindings(width), items, local, **self._context, **context)


def _weights(builder: Builder, op: Convolution, width: int) -> Binding:
    """As [taps, channels], whatever the layout."""
    w = builder.tensors["w"]

    def make(inputs: Arrays) -> Array:
        return np.ascontiguousarray(inputs["w"].reshape(op.filters, -1).T)

    builder.pack("packed w", w.dtype, w.size, make)
    return Binding("w", "packed w", w.dtype, width, bind(w).zero_point)


def _chunks(columns: Axis, lanes: int) -> dict[str, Any]:
    """Cut a row of y into vectors: those that touch no edge share a loop, and the others are written out."""
    first = ceil_div(ceil_div(columns.before, columns.stride), lanes)
    inside = min(columns.out, (columns.size + columns.before - columns.extent) // columns.stride + 1)
    last = max(first, inside // lanes)
    count = ceil_div(columns.out, lanes)
    return {"inner": range(first, last), "edges": [*range(min(first, count)), *range(last, count)]}
