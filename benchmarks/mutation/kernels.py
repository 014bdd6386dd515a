"""A sound kernel for every op, in tiles and loops as a device's would be. Each computes in the type of its inputs."""

import math
from typing import Any

import numpy as np
from scipy.special import erf

from nnbench.tensors.tensor import Array

TILE = 8


def activation(op: Any, fn: str, x: Array) -> Any:
    if fn == "relu":
        return np.maximum(x, 0)
    if fn == "relu6":
        return np.minimum(np.maximum(x, 0), 6)
    if fn == "leaky_relu":
        return np.where(x < 0, x * 0.01, x)
    if fn == "sigmoid":
        return 1 / (1 + np.exp(-x))
    if fn == "tanh":
        power = np.exp(-2 * np.abs(x))
        return np.copysign((1 - power) / (1 + power), x)
    if fn == "silu":
        return x / (1 + np.exp(-x))
    if fn == "hard_swish":
        return x * np.minimum(np.maximum(x / 6 + 0.5, 0), 1)
    if fn == "gelu":
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
    if fn == "gelu_tanh":
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + np.tanh(inner))
    return x


def matmul(op: Any, a: Array, b: Array, c: Array | None = None) -> Any:
    a = a.swapaxes(1, 2) if op.transpose_a else a
    b = b.swapaxes(1, 2) if op.transpose_b else b
    y = np.zeros((op.batch, op.m, op.n), a.dtype)
    for row in range(0, op.m, TILE):
        end = min(row + TILE, op.m)
        sums = np.zeros_like(y[:, row:end])
        for first in range(0, op.k, TILE):
            last = min(first + TILE, op.k)
            sums += a[:, row:end, first:last] @ b[:, first:last]
        y[:, row:end] = op.alpha * sums
    if c is not None:
        y += op.beta * c
    return y


def dense(op: Any, x: Array, w: Array, bias: Array, w_scales: Array | None = None) -> Any:
    sums, step = np.zeros((op.batch, op.out_channels), x.dtype), op.group_size or TILE
    for first in range(0, op.channels, step):
        weights = w[:, first : first + step].astype(x.dtype)
        part = x[:, first : first + step] @ weights.T
        if w_scales is not None:
            part *= w_scales[:, first // step]
        sums += part
    return activation(op, op.activation, sums + bias)


def window(op: Any, x: Array, i: int, j: int, outside: float) -> Any:
    """Returns what one tap sees from each output, and where that lies on the image."""
    rows = np.arange(op.out_size[0]) * op.stride[0] + i * op.dilation[0] - op.pad[0]
    columns = np.arange(op.out_size[1]) * op.stride[1] + j * op.dilation[1] - op.pad[1]
    inside = ((rows >= 0) & (rows < op.height))[:, None] & (columns >= 0) & (columns < op.width)
    seen = x[:, :, np.clip(rows, 0, op.height - 1)[:, None], np.clip(columns, 0, op.width - 1)]
    return np.where(inside, seen, outside), inside


def conv(op: Any, x: Array, w: Array, bias: Array) -> Any:
    y = np.zeros((op.batch, op.out_channels, *op.out_size), x.dtype)
    filters, channels = op.out_channels // op.groups, op.channels // op.groups
    for i in range(op.kernel[0]):
        for j in range(op.kernel[1]):
            seen = window(op, x, i, j, 0.0)[0]
            for group in range(op.groups):
                own = slice(group * filters, (group + 1) * filters)
                part = seen[:, group * channels : (group + 1) * channels]
                y[:, own] += np.einsum("nchw,fc->nfhw", part, w[own, :, i, j])
    return activation(op, op.activation, y + bias[:, None, None])


def depthwise(op: Any, x: Array, w: Array, bias: Array) -> Any:
    y = np.zeros((op.batch, op.channels * op.multiplier, *op.out_size), x.dtype)
    sources = np.arange(op.channels * op.multiplier) // op.multiplier
    for tap in range(op.kernel[0] * op.kernel[1]):
        i, j = tap // op.kernel[1], tap % op.kernel[1]
        y += window(op, x, i, j, 0.0)[0][:, sources] * w[:, 0, i, j, None, None]
    return activation(op, op.activation, y + bias[:, None, None])


def deconv(op: Any, x: Array, w: Array, bias: Array) -> Any:
    y = np.zeros((op.batch, op.out_channels, *op.out_size), x.dtype)
    for i in range(op.kernel[0]):
        for j in range(op.kernel[1]):
            rows = np.arange(op.height) * op.stride[0] + i * op.dilation[0] - op.pad[0]
            columns = np.arange(op.width) * op.stride[1] + j * op.dilation[1] - op.pad[1]
            down, across = (rows >= 0) & (rows < op.out_size[0]), (columns >= 0) & (columns < op.out_size[1])
            shares = np.einsum("nchw,cf->nfhw", x[:, :, down][..., across], w[:, :, i, j])
            y[:, :, rows[down][:, None], columns[across]] += shares
    return activation(op, op.activation, y + bias[:, None, None])


def pool(op: Any, x: Array) -> Any:
    shape = op.batch, op.channels, *op.out_size
    peak, total, count = np.full(shape, -np.inf, x.dtype), np.zeros(shape, x.dtype), np.zeros(op.out_size, x.dtype)
    for i in range(op.kernel[0]):
        for j in range(op.kernel[1]):
            peak = np.maximum(peak, window(op, x, i, j, -np.inf)[0])
            seen, inside = window(op, x, i, j, 0.0)
            total += seen
            count += inside
    if op.mode == "max":
        return peak
    return total / (op.kernel[0] * op.kernel[1] if op.count_pad else count)


def softmax(op: Any, x: Array) -> Any:
    x = x * op.logit_scale
    peak, total = np.full_like(x[:, :1], -np.inf), np.zeros_like(x[:, :1])
    for first in range(0, op.channels, TILE):
        tile = x[:, first : first + TILE]
        higher = np.maximum(peak, tile.max(1, keepdims=True))
        shift = np.where(higher == -np.inf, 0.0, higher)
        total = total * np.exp(peak - shift) + np.exp(tile - shift).sum(1, keepdims=True)
        peak = higher
    return np.exp(x - peak) / total


def norm(op: Any, x: Array, scale: Array, bias: Array | None = None) -> Any:
    rows = x.reshape(op.batch * op.group_count, -1)
    length = rows.shape[1]
    total, squares = np.zeros_like(rows[:, :1]), np.zeros_like(rows[:, :1])
    for first in range(0, length, TILE):
        total += rows[:, first : first + TILE].sum(1, keepdims=True)
    if op.form != "rms":
        rows = rows - total / length
    for first in range(0, length, TILE):
        tile = rows[:, first : first + TILE]
        squares += (tile * tile).sum(1, keepdims=True)
    factor = 1 / np.sqrt(squares / length + op.epsilon)
    y = (rows * factor).reshape(op.batch, op.channels, -1) * scale[:, None]
    if bias is not None:
        y += bias[:, None]
    return y


def attention(op: Any, q: Array, k: Array, v: Array, mask: Array | None = None) -> Any:
    heads = np.arange(op.heads) // (op.heads // op.kv_count)
    k, v = k[:, heads], v[:, heads]
    peak, total, sums = np.full_like(q[..., :1], -np.inf), np.zeros_like(q[..., :1]), np.zeros_like(q)
    places = np.arange(op.queries)[:, None] + op.key_count - op.queries
    start = max(op.key_count - op.queries - op.window + 1, 0) if op.window else 0
    for first in range(start, op.key_count, TILE):
        keys = np.arange(first, min(first + TILE, op.key_count))
        logits = q @ k[:, :, keys].swapaxes(2, 3) * op.factor
        if mask is not None:
            logits += mask[..., keys]
        if op.causal:
            logits = np.where(keys > places, -np.inf, logits)
        if op.window:
            logits = np.where(places - keys >= op.window, -np.inf, logits)
        higher = np.maximum(peak, logits.max(3, keepdims=True))
        shift = np.where(higher == -np.inf, 0.0, higher)
        weights, shrink = np.exp(logits - shift), np.exp(peak - shift)
        total = total * shrink + weights.sum(3, keepdims=True)
        sums = sums * shrink + weights @ v[:, :, keys]
        peak = higher
    return sums / np.where(total == 0, 1.0, total)


def rope(op: Any, x: Array, cos: Array, sin: Array) -> Any:
    y, half = x.copy(), op.turned // 2
    for pair in range(half):
        one, other = (2 * pair, 2 * pair + 1) if op.interleaved else (pair, pair + half)
        c, s = cos[:, None, :, pair], sin[:, None, :, pair]
        y[..., one] = x[..., one] * c - x[..., other] * s
        y[..., other] = x[..., one] * s + x[..., other] * c
    return y


def lstm(op: Any, x: Array, **weights: Array) -> Any:
    size = op.hidden_size
    for layer in range(op.layers):
        w, r, bias = weights[f"w{layer}"], weights[f"r{layer}"], weights[f"bias{layer}"]
        y = np.zeros((op.steps, op.batch, size), x.dtype)
        hidden = np.zeros_like(y[0])
        cell = np.zeros_like(y[0])
        for step in range(op.steps):
            gates = x[step] @ w.T + hidden @ r.T + bias[: 4 * size] + bias[4 * size :]
            opened = 1 / (1 + np.exp(-gates[:, : 3 * size]))
            cell = opened[:, 2 * size :] * cell + opened[:, :size] * np.tanh(gates[:, 3 * size :])
            hidden = opened[:, size : 2 * size] * np.tanh(cell)
            y[step] = hidden
        x = y
    return x


def elementwise(op: Any, x: Array, x2: Any = None, scale: Any = None, bias: Any = None) -> Any:
    if op.fn == "add":
        return x + x2
    if op.fn == "div":
        return x / x2
    if op.fn == "swiglu":
        gate = x / (1 + np.exp(-x))
        return gate * x2
    if op.fn == "scale_shift":
        return x * scale[:, None, None] + bias[:, None, None]
    if op.fn == "clip":
        return np.minimum(np.maximum(x, op.low), op.high)
    return activation(op, op.fn, x)


def resize(op: Any, x: Array) -> Any:
    for axis, out in ((2, op.out_height), (3, op.out_width)):
        size = x.shape[axis]
        if op.coords == "align_corners":
            places = np.arange(out) * (size - 1) / (out - 1)
        else:
            places = np.maximum((np.arange(out) + 0.5) * size / out - 0.5, 0)
        before = np.floor(places).astype(int)
        after = np.minimum(before + 1, size - 1)
        share = (places - before).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
        if op.interpolation == "nearest":
            x = np.where(share > 0.5, x.take(after, axis), x.take(before, axis))
        else:
            x = x.take(before, axis) * (1 - share) + x.take(after, axis) * share
    return x


def reduce(op: Any, x: Array) -> Any:
    x = np.moveaxis(x, op.axes[0], -1)
    length = x.shape[-1]
    peak, total = np.full_like(x[..., 0], -np.inf), np.zeros_like(x[..., 0])
    for first in range(0, length, TILE):
        tile = x[..., first : first + TILE]
        peak = np.maximum(peak, tile.max(-1))
        total += tile.sum(-1)
    if op.fn == "max":
        return peak
    return total / length if op.fn == "mean" else total


def reshape(op: Any, x: Array) -> Any:
    at, pixels = np.arange(op.channels * op.height * op.width), op.height * op.width
    y = x[:, at // pixels % op.channels, at // op.width % op.height, at % op.width]
    return y


def transpose(op: Any, x: Array) -> Any:
    strides = [math.prod(op.shape[axis + 1 :]) for axis in op.order]
    places = np.indices([op.shape[axis] for axis in op.order])
    y = x.take(sum(place * stride for place, stride in zip(places, strides, strict=True)), mode="wrap")
    return y


def concat(op: Any, **parts: Array) -> Any:
    y, start = np.zeros(op.output().shape, parts["x"].dtype), 0
    for part in parts.values():
        length = part.shape[op.axis]
        places = np.minimum(np.arange(length) + start, y.shape[op.axis] - 1)
        y.swapaxes(0, op.axis)[places] = part.swapaxes(0, op.axis)
        start += length
    return y


def slice_(op: Any, x: Array) -> Any:
    for axis, length in enumerate(op.output().shape):
        x = x.take(op.starts[axis] + np.arange(length) * op.every[axis], axis, mode="clip")
    return x


def pad(op: Any, x: Array) -> Any:
    for axis, (before, after) in enumerate(op.margins):
        size = x.shape[axis]
        places = np.arange(before + size + after) - before
        if op.pad_mode == "reflect":
            places = np.abs(places)
            places = np.where(places >= size, 2 * (size - 1) - places, places)
        inside = ((places >= 0) & (places < size)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = x.take(np.clip(places, 0, size - 1), axis)
        if op.pad_mode == "zeros":
            x = np.where(inside, x, 0.0)
    return x


def gather(op: Any, x: Array, indices: Array) -> Any:
    length = op.shape[op.axis]
    places = np.where(indices < 0, indices + length, indices)
    y = x.take(np.minimum(np.maximum(places, 0), length - 1), op.axis, mode="wrap")
    return y


def cast(op: Any, x: Array) -> Any:
    if op.dtype == "int8":
        return (x.astype(np.float32) - op.quant("x").zero_point) * op.scale("x")
    steps = np.rint(x / op.scale("y")) + op.quant("y").zero_point
    return np.minimum(np.maximum(steps, -128), 127).astype(np.int64).astype(np.int8)
