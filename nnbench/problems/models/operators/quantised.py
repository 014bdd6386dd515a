"""Quantised operators. Integers are multiplied in float64, where their sums are exact and BLAS does the work."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype
from scipy.special import expit

from nnbench.problems.models.operators.arithmetic import plus
from nnbench.problems.models.operators.registry import MICROSOFT, NodeContext, operator, require
from nnbench.problems.models.operators.windows import WINDOW, along, conv
from nnbench.tensors.tensor import Array


@operator("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantise(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Any:
    y = x.astype(np.float32)
    y = (y if zero is None else y - _spread(zero, x, axis, block_size)) * _spread(scale, x, axis, block_size)
    return y.astype(tensor_dtype_to_np_dtype(output_dtype)) if output_dtype else y


@operator("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantise(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    require(precision in (0, TensorProto.FLOAT), "a precision other than float32")
    dtype = tensor_dtype_to_np_dtype(output_dtype or TensorProto.UINT8) if zero is None else zero.dtype
    y, whole = x / _spread(scale, x, axis, block_size), "int" in dtype.name
    y = plus(np.rint(y) if whole else y, None if zero is None else _spread(zero, x, axis, block_size))
    limits: Any = ml_dtypes.iinfo(dtype) if whole else ml_dtypes.finfo(dtype)
    return (y.clip(float(limits.min), float(limits.max)) if whole or saturate else y).astype(dtype)


@operator("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Any:
    return _centred(a, None if a_zero is None else _by_row(a_zero)) @ _centred(b, b_zero)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, y_scale: Array, y_zero: Array
) -> Any:
    return quantise(matmul_integer(a, b, a_zero, b_zero) * _by_row(a_scale) * b_scale, y_scale, y_zero, axis=-2)


@operator(MICROSOFT + "MatMulIntegerToFloat")
def matmul_to_float(
    a: Array, b: Array, a_scale: Array, b_scale: Array, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> Array:
    return plus(matmul_integer(a, b, a_zero, b_zero) * a_scale * b_scale, bias).astype(np.float32)


@operator(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_matmul(a: Array, b: Array, b_scale: Array, b_zero: Any = None, bias: Any = None) -> Array:
    low, high = a.min(initial=0), a.max(initial=0)
    scale = np.asarray((high - low) / 255 or 1, np.float32)
    zero = quantise(np.asarray(-low), scale)
    return matmul_to_float(quantise(a, scale, zero), b, scale, b_scale, zero, b_zero, bias)


@operator(MICROSOFT + "QGemm")
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = (
        plus(matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero), bias)
        * alpha
        * a_scale
        * b_scale
    )
    return y.astype(np.float32) if y_scale is None else quantise(y, y_scale, y_zero)


@operator("ConvInteger", also=(*WINDOW, "group"))
def conv_integer(x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **window: Any) -> Array:
    return conv(_centred(x, x_zero), _centred(w, None if w_zero is None else along(w_zero, 0, w.ndim)), **window)


@operator("QLinearConv", also=(*WINDOW, "group"))
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **window: Any,
) -> Any:
    sums = conv_integer(x, w, x_zero, w_zero, **window) + (0 if bias is None else along(bias, 1, x.ndim))
    return quantise(sums * x_scale * along(w_scale, 1, x.ndim), y_scale, y_zero)


@operator(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def qlinear_binary(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    call: NodeContext,
) -> Any:
    function = np.add if call.node.op_type == "QLinearAdd" else np.multiply
    return _like(a, function(dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero)), y_scale, y_zero)


@operator(MICROSOFT + "QLinearSigmoid")
def qlinear_sigmoid(x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array | None = None) -> Any:
    return _like(x, expit(dequantise(x, scale, zero)), y_scale, y_zero)


@operator(MICROSOFT + "QLinearGlobalAveragePool")
def qlinear_mean(x: Array, scale: Array, zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0) -> Any:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return quantise(_centred(x, zero).mean(axes, keepdims=True) * scale, y_scale, y_zero)


@operator(MICROSOFT + "QLinearConcat")
def qlinear_concat(y_scale: Array, y_zero: Array, *parts: Array, axis: int) -> Any:
    reals = [dequantise(*parts[at : at + 3]) for at in range(0, len(parts), 3)]
    return quantise(np.concatenate(reals, axis), y_scale, y_zero)


@operator(MICROSOFT + "MatMulNBits")
def matmul_nbits(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """`accuracy_level` only permits a runtime to round `a`, so the reference does not."""
    require(groups is None and not weight_prepacked, "reordered weights")
    blocks = -(-K // block_size)
    w = _unpacked(b, bits).reshape(N, blocks, block_size).astype(np.float32)
    if zeros is not None and zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(N, -1), bits)[:, :blocks]
    w -= 2 ** (bits - 1) if zeros is None else zeros.reshape(N, blocks, 1)
    w *= scales.reshape(N, blocks, 1)
    return plus(a @ w.reshape(N, -1)[:, :K].T, bias)


@operator(MICROSOFT + "GatherBlockQuantized")
def gather_blocks(
    table: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    gather_axis, axis, packed = gather_axis % table.ndim, quantize_axis % table.ndim, table.dtype == np.uint8
    require(axis != gather_axis and block_size, "blocks along the gathered axis, or of no size")
    axis += (indices.ndim - 1) * (axis > gather_axis)
    rows, scales = table.take(indices, gather_axis), scales.take(indices, gather_axis)
    zeros = np.full(scales.shape, packed * 2 ** (bits - 1)) if zeros is None else zeros.take(indices, gather_axis)
    if packed:
        rows = _unpacked(rows, bits)
        zeros = _unpacked(zeros, bits)[..., : scales.shape[-1]] if zeros.dtype == np.uint8 else zeros
    return dequantise(rows, scales, zeros, axis=axis, block_size=block_size)


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    """Gives scales or zero points so that they broadcast to `x`."""
    values = values.astype(np.float32)
    if block_size and values.size > 1:
        return values.take(np.arange(x.shape[axis]) // block_size, axis)
    return along(values, axis, x.ndim)


def _by_row(values: Array) -> Array:
    return along(values, 0, 2) if values.ndim == 1 else values


def _centred(x: Array, zero: Array | None) -> Any:
    return np.subtract(x, 0 if zero is None else zero, dtype=np.float64)


def _like(x: Array, y: Array, scale: Array, zero: Array | None) -> Any:
    return quantise(y, scale, np.zeros((), x.dtype) if zero is None else zero)


def _unpacked(x: Array, bits: int) -> Array:
    require(bits in (2, 4, 8), f"{bits} bits")
    parts = [(x >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*x.shape[:-1], x.shape[-1] * len(parts))
