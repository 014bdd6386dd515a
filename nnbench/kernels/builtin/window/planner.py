"""Kernels for ops whose channels do not mix: depthwise convolution and pooling."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nnbench.kernels.builtin.core import (
    Binding,
    Builder,
    Epilogue,
    ItemTile,
    Kernel,
    Variants,
    bind,
    preferring,
    variants_of,
    weighted_epilogue,
)
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items, reduction_group, reduction_items
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops import Depthwise, Pool
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.window import Axis
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Array, Arrays

_MAX_UNROLLED_TAPS = 49


@dataclass(frozen=True)
class Window:
    """A window that slides over each channel of x on its own. See `window.j2`."""

    slices: Axis
    """In two dimensions, an image is one slice deep."""
    rows: Axis
    columns: Axis
    x_channels: int
    channels: int
    """It counts the channels of y, which are a multiple of x's."""
    channels_last: bool
    reduce: Literal["dot", "max", "avg"]
    epilogue: Epilogue
    count_pad: bool = False
    """It says whether an average counts the taps that fall on padding."""

    @property
    def weighted(self) -> bool:
        return self.reduce == "dot"

    @property
    def averages(self) -> bool:
        return self.reduce == "avg"

    @property
    def taps(self) -> int:
        return self.slices.kernel * self.rows.kernel * self.columns.kernel

    @property
    def pixel_step(self) -> int:
        """It is the distance from one pixel of x to the next."""
        return self.x_channels if self.channels_last else 1

    def vector_starts(self, width: int) -> list[int]:
        """Returns the aligned vectors of a row of x that a vector of y reads, as offsets from its own place there."""
        return sorted({(offset - self.columns.before) // width * width for offset in self.columns.offsets(width)})


@variants_of(Depthwise, Pool)
def variants(builder: Builder, op: Convolution | Pool) -> Variants:
    window, columns = _WindowPlanner(builder, op), op.axes()[-1]
    found: Variants = {}
    if op.terms() <= _MAX_UNROLLED_TAPS and not op.depth:
        if not op.channels_last and builder.limits.cpu_vectors:
            found["window_rows"] = window.by_rows
        elif not op.channels_last and columns.size % 4 == columns.out % 4 == 0:
            found["window_rows"] = window.by_vectors
        found["window_tile"] = window.by_tiles
    found["window_shared"] = window.by_reductions
    return preferring(found, "window_shared") if max(op.out_size) == 1 and op.terms() > 9 else found


class _WindowPlanner:
    def __init__(self, builder: Builder, op: Convolution | Pool) -> None:
        self._builder, self._op = builder, op
        slices, self._rows, self._columns = (Axis(1, 1, 1, 1, 0, 0), *op.axes())[-3:]
        y = builder.tensors["y"]
        multiplier = y.shape[1] // op.channels
        self._width = builder.width(op.channels) if op.channels_last and multiplier == 1 else 1
        self._planes = op.batch * slices.out * y.shape[1] // self._width
        shape = slices, self._rows, self._columns, op.channels, y.shape[1], op.channels_last
        if isinstance(op, Pool):
            # A maximum of floats starts from an infinity, which a shader may not rely on. One of integers need not.
            if ordered := op.mode == "max" and op.dtype.is_float and builder.limits.language.shader:
                builder.sum_dtype = INT32
            epilogue = Epilogue(y, factor=op.scale("x") / op.scale("y"), ordered=ordered)
            self._window, self._weights = Window(*shape, op.mode, epilogue, op.count_pad), []
        else:
            self._window = Window(*shape, "dot", weighted_epilogue(builder, op))
            self._weights = [_weights(builder, op, self._width)]

    def by_rows(self) -> None:
        lanes = self._builder.choose("width", (self._builder.limits.lanes, 4))
        inner, edges = _cut_row(self._columns, lanes)
        kernel = Kernel("window/window_rows.j2", self._window, inner, edges)
        self._launch(kernel, lanes, self._planes * self._rows.out)

    def by_vectors(self) -> None:
        tile = self._choose_tile(ItemTile(2, 4), [ItemTile(high, 4) for high in (1, 4, 2, 8)])
        items = self._planes * ceil_div(self._rows.out, tile.rows) * self._columns.out // 4
        self._launch(Kernel("window/window_vectors.j2", self._window, tile.rows), 4, items)

    def by_tiles(self) -> None:
        others = [ItemTile(*each) for each in ((4, 2), (2, 2), (4, 1), (2, 1), (1, 2), (8, 1), (2, 4), (1, 1))]
        # Strided windows share little, and a GPU's cache serves that.
        strided = self._op.stride != (1, 1) and not self._builder.limits.cpu
        usual = ItemTile(4, 1) if not self._op.channels_last else ItemTile(1, 1) if strided else ItemTile(2, 2)
        tile = self._choose_tile(usual, others)
        items = self._planes * ceil_div(self._rows.out, tile.rows) * ceil_div(self._columns.out, tile.columns)
        self._launch(Kernel("window/window_tile.j2", self._window, tile), self._width, items)

    def by_reductions(self) -> None:
        builder, taps, windows = self._builder, self._op.terms(), self._planes * self._rows.out * self._columns.out
        rule = reduction_items(builder, windows, taps, interleaved=self._op.channels_last, loops=3)
        items = choose_reduction_items(builder, rule, min(taps, builder.group))
        reduction = Reduction(windows, items, reduction_group(builder, items), self._op.channels_last)
        kernel = Kernel("window/window_shared.j2", self._window, reduction)
        builder.launch(kernel, self._bindings(self._width), reduction.groups, reduction.local)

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
        return [bind(self._builder.tensors["x"], width), *self._weights, *self._window.epilogue.bindings(width)]

    def _launch(self, kernel: Kernel, width: int, items: int) -> None:
        self._builder.launch_items(kernel, self._bindings(width), items, self._builder.choose_group())


def _weights(builder: Builder, op: Convolution, width: int) -> Binding:
    """Lays the weights out as [taps, channels], whatever the layout."""
    w = builder.tensors["w"]

    def make(inputs: Arrays) -> Array:
        return np.ascontiguousarray(inputs["w"].reshape(op.filters, -1).T)

    return bind(replace(builder.pack("packed w", w.dtype, w.size, make), quant=w.quant), width, "w")


def _cut_row(columns: Axis, lanes: int) -> tuple[range, list[int]]:
    """Cuts a row of y into vectors: those that touch no edge share a loop, and the others are written out."""
    first = ceil_div(ceil_div(columns.before, columns.stride), lanes)
    inside = min(columns.out, (columns.size + columns.before - columns.extent) // columns.stride + 1)
    last = max(first, inside // lanes)
    count = ceil_div(columns.out, lanes)
    return range(first * lanes, last * lanes, lanes), [
        lanes * each for each in (*range(min(first, count)), *range(last, count))
    ]
