"""NumPy's lowerings of the ops that are built on a window or a single product."""

import math
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnbench.backends.libraries.numpy.steps import Steps, activate, lowerings
from nnbench.problems.ops import Conv, Deconv, Dense, Depthwise, Matmul, MoeDense, Pool
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.linear import Linear
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import Axis, WindowOp
from nnbench.tensors.tensor import Array, Arrays

_UNFOLDED_BYTES = 32 * 2**20
"""Images are unfolded a few at a time, so that a large batch needs no more memory than a small one."""


@lowerings.register
def _matmul(op: Matmul, steps: Steps, y: Array, a: Array, b: Array, c: Array | None = None) -> str:
    steps.add(np.matmul, a.swapaxes(1, 2) if op.transpose_a else a, b.swapaxes(1, 2) if op.transpose_b else b, out=y)
    steps.scale(y, op.alpha * op.scale("a") * op.scale("b") / op.scale("y"))
    if c is not None:
        scaled = steps.array(*c.shape)
        steps.add(np.multiply, c, op.beta * op.scale("c") / op.scale("y"), out=scaled)
        steps.add(np.add, y, scaled, out=y)
    return "matmul"


@lowerings.register_with("depth")
def _conv(op: Conv | Depthwise, steps: Steps, y: Array, x: Array, w: Array, bias: Array | None = None) -> str:
    method = _tap_by_tap if op.group_channels == 1 and op.group_count > 1 else _unfold_and_multiply
    variant = method(op, steps, y, _windows(op, steps, x, 0.0), w)
    _finish(op, steps, y, bias)
    return variant


@lowerings.register_with("scale_block")
def _dense(op: Dense, steps: Steps, y: Array, x: Array, w: Array, **constants: Array) -> str:
    _apply_scales(op, steps, x, w, constants)
    if op.dynamic:
        steps.add(_round_to_own_range, x, x := steps.array(*x.shape))
    steps.add(np.matmul, x, w.T, out=y)
    _finish(op, steps, y, constants.get("bias"))
    return "widened weights" if op.compressed_weights else "matmul"


@lowerings.register_with("scale_block")
def _moe_dense(op: MoeDense, steps: Steps, y: Array, x: Array, w: Array, ids: Array, **scales: Array) -> str:
    _apply_scales(op, steps, x, w, scales)

    def by_expert() -> None:
        order = ids.argsort(axis=None)
        experts, starts = np.unique(ids.take(order), return_index=True)
        for expert, rows in zip(experts, np.split(order, starts[1:]), strict=True):
            y.reshape(op.rows, -1)[rows] = x[rows // op.top_k] @ w[expert].T

    steps.add(by_expert)
    return "widened weights" if op.compressed_weights else "matmul"


def _apply_scales(op: Linear, steps: Steps, x: Array, w: Array, scales: Arrays) -> None:
    """BLAS has no product of scaled operands, so the weights are kept as floats. Both arrays are widened copies."""
    if op.scaled_weights:
        groups = w.reshape(*scales["w_scales"].shape, -1)
        steps.once(np.subtract, groups, op.w_offset, out=groups)
        steps.once(np.multiply, groups, scales["w_scales"][..., None], out=groups)
    if block := op.scale_block:
        groups, runs = w.reshape(*w.shape[:-1], -1, block), x.reshape(len(x), -1, block)
        rows = np.arange(op.out_channels) // block
        steps.once(lambda: np.multiply(groups, scales["w_scales"][..., rows, :, None], out=groups))
        steps.add(np.multiply, runs, scales["x_scales"][..., None], out=runs)


def _round_to_own_range(x: Array, out: Array) -> None:
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    step = (high - low) / 255 or np.float32(1)
    zero_point = np.rint(-low / step)
    np.clip(np.rint(np.divide(x, step, out=out), out=out), -zero_point, 255 - zero_point, out=out)
    out *= step


@lowerings.register_with("depth")
def _deconv(op: Deconv, steps: Steps, y: Array, x: Array, w: Array, bias: Array | None = None) -> str:
    """One product gives what each pixel adds through each tap."""
    x, w, out = (each.transpose(op.output().logical_axes) for each in (x, w, y))
    if op.channels_last:
        steps.add(np.copyto, ordered := steps.array(*x.shape), x)
        x = ordered
    each = op.channels // op.groups
    filters = steps.constant(w).reshape(op.groups, each, -1).swapaxes(1, 2)
    shares = steps.array(op.batch, op.out_channels, *op.kernel, *op.in_size)
    products = shares.reshape(op.batch, op.groups, filters.shape[1], -1)
    steps.add(np.matmul, filters, x.reshape(op.batch, op.groups, each, -1), out=products)
    steps.add(np.copyto, y, 0)
    # The rows of an output_pad could make room for a window that belongs to no pixel of x.
    axes = [axis._replace(after=axis.after - extra) for axis, extra in zip(op.axes(), op.output_pad, strict=True)]
    for tap in np.ndindex(*op.kernel):
        if all(reaches := list(map(Axis.reach, axes, tap))):
            pixels, places = zip(*filter(None, reaches), strict=True)
            steps.add(np.add, target := out[:, :, *places], shares[:, :, *tap, *pixels], out=target)
    _finish(op, steps, y, bias)
    return "col2im"


def _finish(op: Weighted, steps: Steps, y: Array, bias: Array | None) -> None:
    channel_shape = (-1,) + (1,) * (y.ndim - 1 - op.output().logical_axes[1])
    if bias is not None:
        steps.add(np.add, y, bias.reshape(channel_shape), out=y)
    if op.quantised:
        steps.scale(y, op.multipliers().reshape(channel_shape))
    if op.activation not in CLAMPS:
        steps.add(np.multiply, y, op.scale("y"), out=(sums := steps.array(*y.shape)))
        activate(steps, op.activation, op.parameters().get("slope", 0.0), sums, y)
        steps.scale(y, 1 / op.scale("y"))
    elif op.activation != "none":
        steps.add(np.clip, y, *(bound / op.scale("y") for bound in CLAMPS[op.activation]), out=y)


def _windows(op: WindowOp, steps: Steps, x: Array, fill: float) -> Array:
    """Returns a view of every window, as [batch, channel, *its place, *tap] whatever the layout."""
    axes, order = op.axes(), op.output().logical_axes
    x = x.transpose(order)
    if any(axis.padded for axis in axes):
        size = [axis.before + axis.size + max(axis.overhang, 0) for axis in axes]
        shape = (op.batch, *size, op.channels) if op.channels_last else (op.batch, op.channels, *size)
        padded = steps.array(*shape, fill=fill).transpose(order)
        steps.add(np.copyto, padded[:, :, *(slice(axis.before, axis.before + axis.size) for axis in axes)], x)
        x = padded
    windows: Array = sliding_window_view(x, [axis.extent for axis in axes], axis=op.row_axes)
    places = (slice(0, axis.out * axis.stride, axis.stride) for axis in axes)
    return windows[:, :, *places, *(slice(None, None, axis.dilation) for axis in axes)]


def _unfold_and_multiply(op: Convolution, steps: Steps, y: Array, windows: Array, w: Array) -> str:
    groups, terms, pixels = op.group_count, op.terms(), math.prod(op.out_size)
    windows = windows.reshape(op.batch, groups, op.group_channels, *windows.shape[2:])
    places, taps = range(3, 3 + len(op.kernel)), range(3 + len(op.kernel), windows.ndim)
    windows = windows.transpose((1, 0, *places, *taps, 2) if op.channels_last else (0, 1, 2, *taps, *places))
    filters = w.reshape(groups, op.group_filters, terms)
    if op.channels_last:
        filters = steps.constant(filters.swapaxes(1, 2))
    ready = windows.flags.c_contiguous
    each = op.batch if ready else min(op.batch, max(1, _UNFOLDED_BYTES // (4 * groups * terms * pixels)))
    unfolded = windows.reshape(-1) if ready else steps.array(each * groups * terms * pixels)
    for first in range(0, op.batch, each):
        images = slice(first, first + each)
        part = windows[:, images] if op.channels_last else windows[images]
        matrix = unfolded[: part.size]
        if not ready:
            steps.add(np.copyto, matrix.reshape(part.shape), part)
        if op.channels_last:
            out: Array = y[images].reshape(-1, groups, op.group_filters).swapaxes(0, 1)
            steps.add(np.matmul, matrix.reshape(groups, -1, terms), filters, out=out)
        else:
            out = y[images].reshape(-1, groups, op.group_filters, pixels)
            steps.add(np.matmul, filters, matrix.reshape(-1, groups, terms, pixels), out=out)
    return "matmul" if ready else "im2col"


def _tap_by_tap(op: Convolution, steps: Steps, y: Array, windows: Array, w: Array) -> str:
    filters = steps.constant(np.moveaxis(w.reshape(op.channels, op.group_filters, *op.kernel), (0, 1), (-2, -1)))
    rank = len(op.kernel)
    if op.channels_last:
        out, places, taps = y.reshape(op.batch, *op.out_size, op.channels, -1), "dhw"[-rank:], "ijk"[-rank:]
        steps.add(np.einsum, f"nc{places}{taps},{taps}cm->n{places}cm", windows, filters, out=out)
        return "einsum"
    out = y.reshape(op.batch, op.channels, -1, *op.out_size)
    products = steps.array(*out.shape)
    for tap in np.ndindex(*op.kernel):
        pixels, weights = windows[:, :, None, ..., *tap], filters[*tap, ..., *[None] * rank]
        steps.add(np.multiply, pixels, weights, out=products if any(tap) else out)
        if any(tap):
            steps.add(np.add, out, products, out=out)
    return "taps"


@lowerings.register_with("depth")
def _pool(op: Pool, steps: Steps, y: Array, x: Array) -> str:
    lowest = -np.inf if op.dtype.is_float or steps.dtype.kind == "f" else op.dtype.limits[0]
    fold, fill = (np.maximum, lowest) if op.mode == "max" else (np.add, 0.0)
    windows, out = _windows(op, steps, x, fill), op.output().to_logical(y)
    if reducing := op.terms() >= math.prod(op.out_size):
        steps.add(fold.reduce, windows, axis=tuple(range(-len(op.kernel), 0)), out=out)
    else:
        taps = [windows[..., *tap] for tap in np.ndindex(*op.kernel)]
        steps.add(np.copyto, out, taps[0])
        for tap in taps[1:]:
            steps.add(fold, out, tap, out=out)
    if op.mode == "avg":
        steps.add(np.divide, out, _divisors(op).astype(steps.dtype), out=out)
    steps.scale(y, op.scale("x") / op.scale("y"))
    return "reduce" if reducing else "taps"


def _divisors(op: Pool) -> Array:
    counts = []
    for axis in op.axes():
        counted = np.zeros(axis.before + axis.size + max(axis.after, axis.overhang))
        first, end = (0, axis.after) if op.count_pad else (axis.before, 0)
        counted[first : axis.before + axis.size + end] = 1
        counts.append(sliding_window_view(counted, axis.extent)[:: axis.stride, :: axis.dilation].sum(1)[: axis.out])
    return np.asarray(reduce(np.multiply.outer, counts))
