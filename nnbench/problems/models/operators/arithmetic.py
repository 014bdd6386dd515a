"""Activations, normalisations, products and transforms."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from nnbench.problems.models.operators.registry import MICROSOFT, NodeContext, operator, require
from nnbench.problems.models.operators.windows import along
from nnbench.problems.ops.activations import activated
from nnbench.tensors.tensor import Array


@operator("Erf")
def erf(x: Array) -> Any:
    return special.erf(x)


@operator("Gelu", MICROSOFT + "Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return activated({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)


@operator(MICROSOFT + "BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return gelu(x + bias)


@operator(MICROSOFT + "FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(plus(x, bias), approximate="tanh")


@operator(MICROSOFT + "QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Any:
    return x * special.expit(alpha * x)


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(x: Array, *, axis: int | None = None, call: NodeContext) -> Any:
    if not x.size:
        return x
    if call.opset < 13:
        rows, axis = x.reshape(math.prod(x.shape[: 1 if axis is None else axis]), -1), 1
    else:
        rows, axis = x, -1 if axis is None else axis
    if call.node.op_type == "Hardmax":
        y = rows.argmax(axis, keepdims=True) == along(np.arange(rows.shape[axis]), axis, rows.ndim)
    else:
        y = (special.softmax if call.node.op_type == "Softmax" else special.log_softmax)(rows, axis)
    return y.reshape(x.shape)


@operator("BatchNormalization")
def batch_norm(
    x: Array, *constants: Array, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1
) -> Any:
    require(spatial and not training_mode, "training or statistics for each pixel")
    scale, bias, mean, variance = (along(each, 1, x.ndim) for each in constants)
    return (x - mean) * (scale / np.sqrt(variance + epsilon)) + bias


@operator("GroupNormalization")
def group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """Before opset 21, the scale and the bias have one number for each group."""
    require(stash_type == 1, f"the stash type {stash_type}")
    y = _standardised(x.reshape(len(x), num_groups, -1), epsilon).reshape(len(x), len(scale), -1)
    return (y * scale[:, None] + bias[:, None]).reshape(x.shape)


@operator("SimplifiedLayerNormalization")
def rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
    require(stash_type == 1, f"the stash type {stash_type}")
    return x / np.sqrt(np.square(x).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True) + epsilon) * scale


@operator(MICROSOFT + "SkipLayerNormalization")
def skip_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, None, None, Array]:
    total = plus(x + skip, bias)
    return plus(_standardised(total, epsilon) * scale, shift), None, None, total


@operator(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, None, None, Array]:
    total = plus(x + skip, bias)
    return rms_norm(total, scale, epsilon=epsilon), None, None, total


@operator("MatMul")
def matmul(a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu" and a.size and b.size:
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        if np.abs(wide_a).max() * np.abs(wide_b).max() * a.shape[-1] < 2**53:
            return (wide_a @ wide_b).astype(np.int64)
    return np.ascontiguousarray(a) @ np.ascontiguousarray(b)  # NumPy before 2.3 uses BLAS only for some strides


@operator(MICROSOFT + "FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def arranged(x: Array, batch: int, matrix: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.swapaxes(-1, -2) if matrix and x.ndim > 1 else x

    return alpha * matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))


@operator("STFT")
def stft(x: Array, step: Array, window: Any = None, length: Any = None, *, onesided: int = 1) -> Array:
    x = x.astype(np.float64).reshape(*x.shape[:2], -1)
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[2] == 2 else x[..., 0]
    size = len(window) if length is None else length.item()
    frames = sliding_window_view(signal, size, 1)[:, :: step.item()]
    y = np.fft.fft(frames if window is None else frames * window)[..., : size // 2 + 1 if onesided else size]
    return np.stack([y.real, y.imag], -1)


def plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


def _standardised(x: Array, epsilon: float) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
