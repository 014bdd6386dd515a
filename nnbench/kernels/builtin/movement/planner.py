"""Transpose, slice and concat are copies between two walks through memory. Pad and gather work out each place."""

import math
from collections.abc import Sequence

from nnbench.kernels.builtin.core import Builder, Kernel, bind, bind_output, implements
from nnbench.kernels.builtin.core.strides import Walk, strides_of, walk
from nnbench.problems.ops import Concat, Gather, Pad, Slice, Transpose
from nnbench.tensors.tensor import Tensor


@implements(Transpose, "gather")
def transpose(builder: Builder, op: Transpose) -> None:
    x, y = op.all_tensors()
    permute(builder, x, x.shape, op.order, y, builder.scales())


def permute(
    builder: Builder, x: Tensor, shape: Sequence[int], order: Sequence[int], y: Tensor, scales: dict[str, float]
) -> None:
    """Copies x, which lies in memory in this `shape`, with its axes in that `order`."""
    permuted = [shape[axis] for axis in order]
    source = walk(permuted, (strides_of(shape)[axis] for axis in order))
    sizes, strides = map(list, zip(*source.axes, strict=True))
    along_x = strides.index(1)
    if strides[-1] == 1 or (width := builder.choose_width(sizes[along_x], sizes[-1])) == 1:
        _copy(builder, x, source, y, walk(permuted, strides_of(permuted)), scales)
        return
    # Where the innermost axis changes, a work item turns a square over, so that it reads and writes whole vectors.
    targets = strides_of(sizes)
    x_step, y_step = strides[-1], targets[along_x]
    for axis in (along_x, -1):
        sizes[axis], strides[axis], targets[axis] = sizes[axis] // width, strides[axis] * width, targets[axis] * width
    kernel = Kernel("movement/transpose.j2", walk(sizes, strides), walk(sizes, targets), x_step, y_step, scales)
    bindings = [bind(x, width, "x"), bind_output(y, width, "y")]
    builder.launch_items(kernel, bindings, math.prod(sizes), builder.choose_group())


@implements(Slice, "gather")
def slice_(builder: Builder, op: Slice) -> None:
    x, y = op.all_tensors()
    along = list(zip(op.index, strides_of(x.shape), strict=True))
    source = walk(y.shape, (each.step * stride for each, stride in along), sum(x.start * stride for x, stride in along))
    _copy(builder, x, source, y, walk(y.shape, strides_of(y.shape)), builder.scales())


@implements(Concat, "gather")
def concat(builder: Builder, op: Concat) -> None:
    strides, start = strides_of(op.output().shape), 0
    for each in op.inputs():
        source, target = walk(each.shape, strides_of(each.shape)), walk(each.shape, strides, start)
        _copy(builder, each, source, op.output(), target, builder.scales())
        start += each.shape[op.axis] * strides[op.axis]


def _copy(builder: Builder, x: Tensor, source: Walk, y: Tensor, target: Walk, scales: dict[str, float]) -> None:
    """Vectors are stored whole wherever y allows, and are gathered from x if they must be."""
    width = builder.width(target.run)
    bindings = [bind(x, 1 if source.run % width else width, "x"), bind_output(y, width, "y")]
    kernel = Kernel("movement/copy.j2", source, target, scales)
    builder.launch_stream(kernel, bindings, target.size, builder.choose_group())


@implements(Pad, "gather")
def pad(builder: Builder, op: Pad) -> None:
    x, y = op.all_tensors()
    axes = [(size, *margins) for size, margins in zip(op.shape, op.margins, strict=True)]
    add_margins(builder, x, axes, op.pad_mode, y, builder.scales())


def add_margins(
    builder: Builder, x: Tensor, axes: Sequence[tuple[int, int, int]], mode: str, y: Tensor, scales: dict[str, float]
) -> None:
    """Pads x. Each of `axes` has the size of x along it, and its two margins."""
    axes = list(axes)
    while axes[1:] and not any(axes[-1][1:] + axes[-2][1:]):
        axes[-2:] = [(axes[-2][0] * axes[-1][0], 0, 0)]
    width = builder.choose_width(y.size)
    whole = not any(axes[-1][1:]) and axes[-1][0] % width == 0
    bindings = [bind(x, width if whole else 1, "x"), bind_output(y, width, "y")]
    kernel = Kernel("movement/pad.j2", axes, mode, y.size, scales)
    builder.launch_stream(kernel, bindings, y.size, builder.choose_group())


@implements(Gather, "gather")
def gather(builder: Builder, op: Gather) -> None:
    x, indices, y = op.all_tensors()
    width = builder.choose_width(inner := strides_of(op.shape)[op.axis])
    kernel = Kernel("movement/gather.j2", op.shape[op.axis], op.lookups, inner, y.size, builder.scales())
    bindings = [bind(x, width), bind(indices), bind(y, width)]
    builder.launch_stream(kernel, bindings, y.size, builder.choose_group())
