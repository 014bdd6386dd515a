"""8-bit ops on PyTorch's quantised CPU kernels.

Those take unsigned activations and signed weights. Adding 128 to the values and the zero point turns one kind
into the other exactly, and is done as they are uploaded.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.torch.layers import interpolation
from nnbench.backends.libraries.torch.recipes import Call
from nnbench.problems.ops import Cast, Deconv, Dense, Elementwise, Matmul, Op, Pool, Reshape, Resize, Softmax
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

_quantized = torch.ops.quantized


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
    output = op.scale("y"), op.quant("y").zero_point + shift
    if isinstance(op, Weighted):
        return _weighted(op, tensors["x"], inputs, output)
    return partial(_function(op, output), *tensors.values())


def stored(op: Op, y: Tensor) -> Array:
    values: Array = y.int_repr().numpy().astype(np.int16) + op.dtype.limits[0]
    return values.astype(op.dtype)


def require_kernel(op: Op) -> None:
    if not hasattr(torch, "_make_per_tensor_quantized_tensor"):
        raise Unsupported("this PyTorch has no quantised tensors")
    if op.dtype_of("y") != op.dtype:
        raise Unsupported("PyTorch's quantised kernels have no output of another type")
    if isinstance(op, Deconv) or getattr(op, "activation", "none") not in CLAMPS:
        raise Unsupported("nnbench runs no deconv in PyTorch's quantised kernels, which fuse only relu")
    if not isinstance(op, Weighted):
        _function(op, (1.0, 0))


def _weighted(op: Weighted, x: Tensor, inputs: Arrays, output: tuple[float, int]) -> Call:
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
        top, left, bottom, right = op.pad
        pads = None if (top, left) == (bottom, right) else (left, right, top, bottom)
        packed = _quantized.conv2d_prepack(
            w, bias, op.stride, (0, 0) if pads else (top, left), op.dilation, op.group_count
        )
    else:
        packed = _quantized.linear_prepack(w, bias)
    multiply = getattr(_quantized, ("linear" if isinstance(op, Dense) else "conv2d") + suffix)

    def call() -> Tensor:
        y: Tensor = multiply(functional.pad(x, pads) if pads else x, packed, *output)
        if op.activation != "relu6":
            return y
        # QNNPACK clamps a channels_last tensor wrongly, so it is given the same memory as a contiguous one.
        order = (0, 2, 3, 1) if isinstance(op, Convolution) else (0, 1)
        clamped: Tensor = _quantized.relu6(y.permute(order).contiguous())
        return clamped.permute([order.index(axis) for axis in range(y.ndim)])

    return call


def _function(op: Op, output: tuple[float, int]) -> Callable[..., Tensor]:
    match op:
        case Matmul(alpha=1, beta=0):
            return lambda a, b: _quantized.matmul(
                a.transpose(1, 2) if op.transpose_a else a, b.transpose(1, 2) if op.transpose_b else b, *output
            )
        case Matmul():
            raise Unsupported("PyTorch's quantised matmul has no alpha or beta")
        case Softmax(logit_scale=1):
            return lambda x: _quantized.softmax(x, 1, *output)
        case Softmax():
            raise Unsupported("PyTorch's quantised softmax has no logit_scale")
        case Elementwise(fn="add" | "mul", broadcast=None):
            return lambda x, x2: getattr(_quantized, op.fn)(x, x2, *output)
        case Elementwise():
            raise Unsupported("PyTorch's quantised activations take no output scale, and nothing is broadcast")
        case ShapedOp():
            raise Unsupported(f"nnbench runs no {op.name} in PyTorch's quantised kernels")
    if op.quant("x") != op.quant("y"):
        raise Unsupported(f"PyTorch's quantised {op.name} cannot change the scale or zero point")
    match op:
        case Reshape():
            layout = torch.channels_last if op.channels_last else torch.contiguous_format
            shape = op.output().shape
            return lambda x: x.reshape(shape).clone(memory_format=layout)
        case Resize() if settings := interpolation(op):
            return partial(functional.interpolate, size=(op.out_height, op.out_width), **settings)
        case Pool(pad=(top, left, bottom, right)) if (top, left) == (bottom, right):
            if 2 * top <= op.kernel[0] and 2 * left <= op.kernel[1]:
                if op.mode == "max":
                    return lambda x: functional.max_pool2d(x, op.kernel, op.stride, (top, left), op.dilation, op.ceil)
                if op.dilation == (1, 1) and not op.ceil:
                    return lambda x: functional.avg_pool2d(x, op.kernel, op.stride, (top, left), False, op.count_pad)
    lacks = "this way of sampling" if isinstance(op, Resize) else "uneven or wide padding, or a dilated or ceil average"
    raise Unsupported(f"PyTorch's quantised {op.name} lacks {lacks}")
