"""Convolution and pooling over any number of axes."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnbench.problems.models.operators.registry import MICROSOFT, NodeContext, operator, require
from nnbench.problems.ops.activations import activated
from nnbench.problems.ops.window import Axis
from nnbench.tensors.tensor import Array

WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
_MOST_GATHERED = 2**22
_ACTIVATIONS = {"": "none", "Relu": "relu", "LeakyRelu": "leaky_relu", "Sigmoid": "sigmoid", "Tanh": "tanh"}


@operator("Conv", also=WINDOW)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **window: Any) -> Array:
    window.setdefault("kernel_shape", w.shape[2:])
    seen = _seen(x, _axes(x, **window), 0)
    out, weights = seen.shape[x.ndim :], w.reshape(group, len(w) // group, -1)
    step, parts = max(1, _MOST_GATHERED * out[0] // max(1, seen.size)), []
    for start in range(0, out[0], step):
        some = seen[(slice(None),) * x.ndim + (slice(start, start + step),)]
        parts.append(weights @ some.reshape(len(x), group, weights.shape[2], math.prod(some.shape[x.ndim :])))
    y = np.concatenate(parts, -1).reshape(len(x), len(w), *out)
    return y if bias is None else y + along(bias, 1, y.ndim)


@operator(MICROSOFT + "FusedConv", also=(*WINDOW, "group"))
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Any:
    y = conv(x, w, bias, **window) + (0 if addend is None else addend)
    if activation == "Clip":
        return y.clip(activation_params[0], activation_params[1])
    if activation == "HardSigmoid":
        return (activation_params[0] * y + activation_params[1]).clip(0, 1)
    require(activation in _ACTIVATIONS, f"the activation {activation}")
    return activated(_ACTIVATIONS[activation], y, *activation_params)


@operator("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    rank, axes = x.ndim - 2, []
    for at, (size, kernel) in enumerate(zip(x.shape[2:], kernel_shape or w.shape[2:], strict=True)):
        stride, dilation = strides[at] if strides else 1, dilations[at] if dilations else 1
        span = (size - 1) * stride + (kernel - 1) * dilation + 1 + (output_padding[at] if output_padding else 0)
        before, after = pads[at::rank] if pads else (0, 0)
        if output_shape:
            before, after = _shared(max(0, span - output_shape[at - rank]), auto_pad)
            after = span - before - output_shape[at - rank]
        elif auto_pad.startswith("SAME"):
            before, after = _shared(max(0, span - size * stride), auto_pad)
        axes.append(Axis(span - before - after, kernel, stride, dilation, before, after))
    y: Any = np.zeros(
        (len(x), w.shape[1] * group, *(each.before + each.size + max(0, each.after) for each in axes)), x.dtype
    )
    rows = x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:]))
    for taps in np.ndindex(*w.shape[2:]):
        weights = np.ascontiguousarray(w[..., *taps]).reshape(group, -1, w.shape[1]).swapaxes(1, 2)
        places = y[..., *(slice(tap * each.dilation, None, each.stride) for tap, each in zip(taps, axes, strict=True))]
        places[..., *map(slice, x.shape[2:])] += (weights @ rows).reshape(*y.shape[:2], *x.shape[2:])
    cut: Array = y[..., *(slice(each.before, each.before + each.size) for each in axes)]
    return cut if bias is None else cut + along(bias, 1, cut.ndim)


@operator("MaxPool", also=(*WINDOW, "ceil_mode"))
def max_pool(x: Array, *, storage_order: int = 0, call: NodeContext, **window: Any) -> tuple[Array, Array | None]:
    axes = _axes(x, **window)
    taps = _taps(x, axes, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    y, indices = reduce(np.maximum, taps), None
    if any(call.node.output[1:]):
        places = np.arange(x.size).reshape(x.shape)
        if storage_order:
            places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
        indices = np.full(y.shape, -1)
        for tap, place in zip(taps, _taps(places, axes, -1), strict=True):
            indices = np.where((indices < 0) & (tap == y), place, indices)
    return y, indices


@operator("AveragePool", also=(*WINDOW, "ceil_mode"))
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Any:
    axes, counts = _axes(x, **window), []
    for axis in axes:
        places = np.arange(axis.out)[:, None] * axis.stride + np.arange(axis.kernel) * axis.dilation - axis.before
        counted = places < axis.size + axis.after if count_include_pad else (places >= 0) & (places < axis.size)
        counts.append(counted.sum(1))
    return sum(_taps(x.astype(np.float64), axes, 0)) / reduce(np.multiply.outer, counts)


@operator("LpPool", also=(*WINDOW, "ceil_mode"))
def lp_pool(x: Array, *, p: float = 2, **window: Any) -> Any:
    return sum(_taps(np.abs(x, dtype=np.float64) ** p, _axes(x, **window), 0)) ** (1 / p)


def along(values: Array, axis: int, rank: int) -> Array:
    """Shapes a number, or one for each place along an axis, so that it broadcasts to a tensor of some rank."""
    return values.reshape(()) if values.size == 1 else values.reshape(-1, *[1] * (rank - 1 - axis % rank))


def _shared(padding: int, auto_pad: str) -> tuple[int, int]:
    before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return before, padding - before


def _axes(
    x: Array,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> list[Axis]:
    require(auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"the padding {auto_pad}")
    axes = []
    for at, (size, kernel) in enumerate(zip(x.shape[2:], kernel_shape, strict=True)):
        stride, dilation = strides[at] if strides else 1, dilations[at] if dilations else 1
        before, after = pads[at :: x.ndim - 2] if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad.startswith("SAME"):
            before, after = _shared(
                max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size), auto_pad
            )
        axes.append(Axis(size, kernel, stride, dilation, before, after, bool(ceil_mode)))
    return axes


def _seen(x: Array, axes: list[Axis], fill: float) -> Array:
    """Returns a view whose axes are the batch, the channels, the kernel's and then the output's."""
    if any(each.padded for each in axes):
        x = np.pad(x, [(0, 0), (0, 0), *((each.before, max(0, each.overhang)) for each in axes)], constant_values=fill)
    spans = [(each.out - 1) * each.stride + 1 for each in axes]
    view: Any = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    taps = (slice(0, each.extent, each.dilation) for each in axes)
    return np.asarray(view[..., *taps, *(slice(None, None, each.stride) for each in axes)])


def _taps(x: Array, axes: list[Axis], fill: float) -> list[Array]:
    seen = _seen(x, axes, fill)
    return [seen[:, :, *tap] for tap in np.ndindex(*seen.shape[2 : x.ndim])]
