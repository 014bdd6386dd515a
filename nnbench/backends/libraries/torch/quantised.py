"""8-bit ops on PyTorch's quantised CPU kernels.

Those take unsigned activations and signed weights. Adding 128 to the values and the zero point turns one kind
into the other exactly, and is done as they are uploaded.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.libraries.torch.layers import interpolation
from nnbench.backends.libraries.torch.products import Call, native_pool, padding
from nnbench.problems.ops import Cast, Conv, Dense, Depthwise, Elementwise, Matmul, Op, Pool, Reshape, Resize, Softmax
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

_quantized = torch.ops.quantized
Function = Callable[..., Tensor]
lowerings = Lowerings[Function]("nnbench runs no {op} in PyTorch's quantised kernels")
"""A lowering takes the op and its constants, and returns a function of the operands."""


def engine() -> str:
    """Without VNNI, the x86 engine's sums saturate at 16 bits, as PyTorch's documentation warns."""
    offered = torch.backends.quantized.supported_engines
    vnni = getattr(torch.cpu, "_is_vnni_supported", bool)()
    return "x86" if vnni and "x86" in offered else "qnnpack"


def serves(op: Op, device: str) -> bool:
    return op.quantised and device == "cpu" and not isinstance(op, Cast)


def load(op: Op, inputs: Arrays) -> Call:
    """Weights are packed here, so the call holds for these inputs only."""
    warnings.filterwarnings("ignore", ".*quantized tensor creation functions.*")
    torch.backends.quantized.engine = engine()
    shift = -op.dtype.limits[0]
    tensors = {}
    for tensor in op.inputs():
        if tensor.quant and not tensor.constant:
            values = torch.from_numpy((inputs[tensor.name].astype(np.int16) + shift).astype(np.uint8))
            made = torch._make_per_tensor_quantized_tensor(values, tensor.quant.scale, tensor.quant.zero_point + shift)
            tensors[tensor.name] = made.contiguous(memory_format=torch.channels_last) if tensor.channels_last else made
    return partial(lowerings.find(op)(op, inputs), *tensors.values())


def stored(op: Op, y: Tensor) -> Array:
    values: Array = y.int_repr().numpy().astype(np.int16) + op.dtype.limits[0]
    return values.astype(op.dtype)


def require_kernel(op: Op) -> None:
    if not hasattr(torch, "_make_per_tensor_quantized_tensor"):
        raise Unsupported("this PyTorch has no quantised tensors")
    if op.dtype_of("y") != op.dtype:
        raise Unsupported("PyTorch's quantised kernels have no output of another type")
    lower = lowerings.find(op)
    if not isinstance(op, Weighted):
        lower(op, {})
    elif op.activation not in CLAMPS:
        raise Unsupported("PyTorch's quantised kernels fuse only relu")


def _output(op: Op) -> tuple[float, int]:
    return op.scale("y"), op.quant("y").zero_point - op.dtype.limits[0]


def _require_same_quant(op: Op) -> None:
    if op.quant("x") != op.quant("y"):
        raise Unsupported(f"PyTorch's quantised {op.name} cannot change the scale or zero point")


@lowerings.register
def _weighted(op: Conv | Depthwise | Dense, inputs: Arrays) -> Function:
    quant, shift = op.quant("w"), -128 - op.dtype_of("w").limits[0]
    values = torch.from_numpy((inputs["w"].astype(np.int16) + shift).astype(np.int8))
    if len(quant.scales) == 1:
        w = torch._make_per_tensor_quantized_tensor(values, quant.scale, quant.zero_point + shift)
    else:
        scales = torch.tensor(quant.scales, dtype=torch.float64)
        w = torch._make_per_channel_quantized_tensor(values, scales, torch.zeros_like(scales, dtype=torch.int64), 0)
    bias = torch.from_numpy(op.inputs()[2].real(inputs["bias"])).float() if op.bias else None
    suffix, pads = "" if op.activation == "none" else "_relu", None
    if isinstance(op, Convolution):
        own, pads = padding(op)
        packed = _quantized.conv2d_prepack(w, bias, op.stride, own, op.dilation, op.group_count)
    else:
        packed = _quantized.linear_prepack(w, bias)
    multiply = getattr(_quantized, ("linear" if isinstance(op, Dense) else "conv2d") + suffix)
    output, nhwc = _output(op), replace(op.output(), channels_last=True)
    order, back = nhwc.device_axes, nhwc.logical_axes

    def call(x: Tensor) -> Tensor:
        y: Tensor = multiply(functional.pad(x, pads) if pads else x, packed, *output)
        if op.activation != "relu6":
            return y
        # QNNPACK clamps a channels_last tensor wrongly, so it is given the same memory as a contiguous one.
        clamped: Tensor = _quantized.relu6(y.permute(order).contiguous())
        return clamped.permute(back)

    return call


@lowerings.register
def _matmul(op: Matmul, inputs: Arrays) -> Function:
    if op.alpha != 1 or op.beta:
        raise Unsupported("PyTorch's quantised matmul has no alpha or beta")
    output = _output(op)
    return lambda a, b: _quantized.matmul(a.mT if op.transpose_a else a, b.mT if op.transpose_b else b, *output)


@lowerings.register
def _softmax(op: Softmax, inputs: Arrays) -> Function:
    if op.logit_scale != 1:
        raise Unsupported("PyTorch's quantised softmax has no logit_scale")
    output = _output(op)
    return lambda x: _quantized.softmax(x, 1, *output)


@lowerings.register
def _elementwise(op: Elementwise, inputs: Arrays) -> Function:
    if op.fn not in ("add", "mul") or op.broadcast:
        raise Unsupported("PyTorch's quantised activations take no output scale, and nothing is broadcast")
    output = _output(op)
    return lambda x, x2: getattr(_quantized, op.fn)(x, x2, *output)


@lowerings.register
def _reshape(op: Reshape, inputs: Arrays) -> Function:
    _require_same_quant(op)
    shape, layout = op.output().shape, torch.channels_last if op.channels_last else torch.contiguous_format
    return lambda x: x.reshape(shape).clone(memory_format=layout)


@lowerings.register
def _resize(op: Resize, inputs: Arrays) -> Function:
    _require_same_quant(op)
    if not (settings := interpolation(op)):
        raise Unsupported("PyTorch's quantised resize lacks this way of sampling")
    return partial(functional.interpolate, size=(op.out_height, op.out_width), **settings)


@lowerings.register
def _pool(op: Pool, inputs: Arrays) -> Function:
    _require_same_quant(op)
    if not (pool := native_pool(op)) or (op.mode == "avg" and op.ceil):
        raise Unsupported("PyTorch's quantised pool lacks uneven or wide padding, or a dilated or ceil average")
    return pool
