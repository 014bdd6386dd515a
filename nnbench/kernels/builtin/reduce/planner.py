"""Reductions over any axes. A long one with few outputs is cut into parts, which a second launch combines."""

import math
from collections.abc import Collection, Sequence
from typing import Literal

from nnbench.kernels.builtin.core import Builder, Kernel, around, bind, bind_output, implements
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items, reduction_group, reduction_items
from nnbench.kernels.builtin.core.strides import strides_of, walk
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops import Norm, Reduce
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Tensor

Fold = Literal["sum", "max", "min", "squares"]

_LEAST_PART, _LONGEST_PART = 4096, 2**14
"""These count loads. The second keeps a work item within any driver's limit on loops."""


@implements(Reduce, "tree")
def reduce(builder: Builder, op: Reduce) -> None:
    x, y = op.all_tensors()
    factor = 1 / op.terms() if op.fn == "mean" else 1.0
    fold(builder, x, op.shape, op.row_axes, y, "max" if op.fn == "max" else "sum", factor)


def fold(
    builder: Builder,
    x: Tensor,
    shape: Sequence[int],
    axes: Collection[int],
    y: Tensor,
    how: Fold,
    factor: float = 1.0,
    centres: Tensor | None = None,
) -> None:
    """x lies in memory in this `shape`. `squares` sums those of x less `centres`, which has one for each output."""
    strides = strides_of(shape)
    kept, folded = (
        walk((shape[axis] for axis in some), (strides[axis] for axis in some))
        for some in ([axis for axis in range(len(shape)) if axis not in axes], sorted(axes))
    )
    # A vector holds neighbouring outputs if they are neighbours in x too, and otherwise neighbouring terms.
    interleaved = kept.size > 1 and kept.axes[-1][1] == 1
    width, limits = builder.width((kept if interleaved else folded).axes[-1][0]), builder.limits
    count, length = (kept.size // width, folded.size) if interleaved else (kept.size, folded.size // width)

    least = ceil_div(length, _LONGEST_PART)
    wanted = limits.units * (4 if limits.cpu else 32 if interleaved else 4) * (32 if interleaved else 1) // count
    most = max(least, length // (_LEAST_PART // 16 if interleaved else _LEAST_PART))
    splits = (
        1
        if x.name.startswith("parts")
        else builder.choose("splits", around(max(least, min(wanted, most)), least, most))
    )
    splits = ceil_div(length, span := ceil_div(length, max(splits, least)))
    items = choose_reduction_items(
        builder, reduction_items(builder, count * splits, span, interleaved), min(span, builder.group)
    )
    reduction = Reduction(count * splits, items, reduction_group(builder, items), interleaved)

    target = y if splits == 1 else builder.scratch(f"parts of {y.name} {length}", FLOAT32, splits * y.size)
    out = width if interleaved else 1
    bindings = [bind(x, width, "x"), *([bind(centres, out, "centres")] if centres else [])]
    bindings.append(bind_output(target, out, "y"))
    scales = {role: each.quant.scale for role, each in (("x", x), ("y", target)) if each.quant}
    kernel = Kernel("reduce/reduce.j2", kept, folded, how, factor, reduction, splits, scales)
    builder.launch(kernel, bindings, reduction.groups, reduction.local)
    if splits > 1:
        fold(builder, target, (splits, y.size), (0,), y, "sum" if how == "squares" else how)


def normalise_images(builder: Builder, op: Norm) -> None:
    """Finds the means, the variances about them, and then the result."""
    x, scale, bias, y = op.all_tensors()
    groups, each = op.group_count, op.channels // op.group_count
    sizes, rows, channels = (op.batch, groups, each, op.pixels), (groups, 1, 0, 0), (0, each, 1, 0)
    order = (0, 3, 1, 2) if op.channels_last else (0, 1, 2, 3)
    shape, axes = [sizes[axis] for axis in order], (order.index(2), order.index(3))
    means, variances = (builder.scratch(name, FLOAT32, op.batch * groups) for name in ("means", "variances"))
    fold(builder, x, shape, axes, means, "sum", 1 / op.terms())
    fold(builder, x, shape, axes, variances, "squares", 1 / op.terms(), means)

    walks = [walk(shape, (strides[axis] for axis in order)) for strides in (rows, channels)]
    width = builder.choose_width(math.gcd(*(each.axes[-1][0] for each in walks)))
    by_row, by_channel = (width if each.axes[-1][1] else 1 for each in walks)
    bindings = [bind(x, width), *(bind(tensor, by_row) for tensor in (means, variances))]
    bindings += [bind(scale, by_channel), bind(bias, by_channel), bind(y, width)]
    kernel = Kernel("reduce/normalise.j2", walks[0], walks[1], op.epsilon)
    builder.launch_stream(kernel, bindings, y.size, builder.choose_group())
