"""Kernels for ops whose channels do not mix: depthwise convolution and pooling."""

from typing import Any

import numpy as np

from nnbench.kernels.builder import Binding, Builder, bind, ceil_div
from nnbench.kernels.finish import Finish, weighted_finish
from nnbench.ops import Pool
from nnbench.ops.conv import Convolution
from nnbench.ops.tensor import Array, Arrays
from nnbench.ops.window import Axis

_MAX_UNROLLED_TAPS = 49


def plan(builder: Builder, op: Convolution | Pool) -> None:
    rows, columns = op.axes()
    x, y = builder.tensors["x"], builder.tensors["y"]
    multiplier = y.shape[1] // op.channels
    width = builder.width(op.channels) if op.channels_last and multiplier == 1 else 1
    if isinstance(op, Pool):
        fold, finish, weights = str(op.mode), Finish(y, factor=op.scale("x") / op.scale("y")), []
    else:
        fold, finish, weights = "dot", weighted_finish(builder, op), [_weights(builder, op, width)]
    context = {
        "rows": rows,
        "columns": columns,
        "channels": y.shape[1],
        "multiplier": multiplier,
        "fold": fold,
        "finish": finish,
    }
    planes = op.batch * y.shape[1] // width
    bindings = [bind(x, width), *weights, *finish.bindings(width)]
    if op.terms() > _MAX_UNROLLED_TAPS or (rows.out * columns.out == 1 and op.terms() > 9):
        _shared_windows(builder, bindings, planes * rows.out * columns.out, context, op.channels_last)
    elif builder.limits.cpu_vectors and not op.channels_last:
        lanes = builder.limits.lanes
        bindings = [bind(x, lanes), *weights, *finish.bindings(lanes)]
        builder.launch_items("window_rows", bindings, planes * rows.out, **_chunks(columns, lanes), **context)
        builder.describe("window_rows", width=lanes)
    else:
        high, wide = _tile(builder, rows, columns, planes, op.channels_last)
        items = planes * ceil_div(rows.out, high) * ceil_div(columns.out, wide)
        builder.launch_items("window_tile", bindings, items, high=high, wide=wide, **context)
        builder.describe("window_tile", tile=f"{high}x{wide}", width=width)


def _weights(builder: Builder, op: Convolution, width: int) -> Binding:
    """As [taps, channels], whatever the layout."""
    w = builder.tensors["w"]

    def make(inputs: Arrays) -> Array:
        return np.ascontiguousarray(inputs["w"].reshape(op.filters, -1).T)

    builder.pack("packed w", w.dtype, w.size, make)
    return Binding("w", "packed w", w.dtype, width, bind(w).zero_point)


def _tile(builder: Builder, rows: Axis, columns: Axis, planes: int, channels_last: bool) -> tuple[int, int]:
    """Outputs for each work item: more share more loads, until too few items are left to fill the device."""
    taps = rows.kernel * columns.kernel
    high, wide = (2, 2) if channels_last else (4, 1)
    if taps > 25:
        high, wide = min(high, 2), 1
    enough = builder.limits.units * (8 if builder.limits.cpu else 1024)
    while high * wide > 1 and planes * rows.out * columns.out < enough * high * wide:
        high, wide = (high, 1) if wide > 1 else (high // 2, 1)
    return min(high, rows.out), min(wide, columns.out)


def _chunks(columns: Axis, lanes: int) -> dict[str, Any]:
    """Cut a row of y into vectors: those that touch no edge share a loop, and the others are written out."""
    first = ceil_div(ceil_div(columns.before, columns.stride), lanes)
    inside = min(columns.out, (columns.size + columns.before - columns.extent) // columns.stride + 1)
    last = max(first, inside // lanes)
    count = ceil_div(columns.out, lanes)
    return {"inner": range(first, last), "edges": [*range(min(first, count)), *range(last, count)]}


def _shared_windows(
    builder: Builder, bindings: list[Binding], windows: int, context: dict[str, Any], nhwc: bool
) -> None:
    sharers = builder.sharers(windows, builder.op.terms(), interleaved=nhwc, loops=3)
    builder.launch_teams("window_shared", bindings, windows, sharers, **context)
    builder.describe("window_shared", sharers=sharers, width=bindings[0].width)
