"""PyTorch's products of narrow operands: int8 on CUDA, float8, and integer weights under a float x."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from nnbench.problems.ops import Dense, Matmul
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import BFLOAT16, INT4, INT8

_INT4_GROUPS = (32, 64, 128, 256)
_INNER_TILES = 8
_CAPABILITIES = {"_scaled_mm": (8, 9), "_weight_int4pack_mm": (8, 0), "_int_mm": (8, 0)}


def require_operator(name: str, device: torch.device) -> None:
    """PyTorch lists the devices that each of its operators has a kernel for, but not the oldest chip that it needs."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", device.type.upper()):
        raise Unsupported(f"PyTorch has no {name} on {device.type}")
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (least := _CAPABILITIES.get(name, (0, 0))):
        raise Unsupported(f"PyTorch's {name} needs compute capability {least[0]}.{least[1]} or later")


def float8_sums(a: Tensor, b: Tensor, dtype: torch.dtype) -> Callable[[], Tensor]:
    """It multiplies one pair of matrices. `_scaled_mm` needs the columns of b along memory, so any other is copied."""
    require_operator("_scaled_mm", a.device)
    if a.is_cuda and (a.shape[1] % 16 or b.shape[1] % 16):
        raise Unsupported("on CUDA, PyTorch multiplies float8 only where k and n are multiples of 16")
    one = torch.ones((), device=a.device)
    return lambda: torch._scaled_mm(a.contiguous(), b.T.contiguous().T, one, one, out_dtype=dtype)


def block_scaled_sums(
    op: Dense, x: Tensor, w: Tensor, dtype: torch.dtype, x_scales: Tensor, w_scales: Tensor
) -> Callable[[], Tensor]:
    """cuBLAS wants the scales of x by columns, so those are copied."""
    if not x.is_cuda or torch.cuda.get_device_capability(x.device)[0] != 9 or op.scale_block != 128:
        raise Unsupported("PyTorch takes block scales only on Hopper, with a scale_block of 128")
    if op.batch % 4 or op.channels % 512 or op.out_channels % 128:
        raise Unsupported("PyTorch's block scales need a multiple of 4 rows, of 512 channels and of 128 outputs")
    return lambda: torch._scaled_mm(x, w.T, x_scales.T.contiguous().T, w_scales.T, out_dtype=dtype)


def int8_sums(op: Matmul | Dense, a: Tensor, b: Tensor, names: str) -> Callable[[], Tensor]:
    """The function returns real values, as float32. `names` are those of the two operands."""
    require_operator("_int_mm", a.device)
    if {a.dtype, b.dtype} != {torch.int8} or a.shape[0] <= 16 or a.shape[1] % 8 or b.shape[1] % 8:
        raise Unsupported("on a GPU, PyTorch multiplies only int8, with over 16 rows, and k and n multiples of 8")
    first, second = (op.quant(name) for name in names)
    scales = first.scale * torch.tensor(second.scales, device=a.device)

    def call() -> Tensor:
        sums = torch._int_mm(a.contiguous(), b)
        if first.zero_point:
            sums -= first.zero_point * (b.sum(0, dtype=torch.int32) - len(b) * second.zero_point)
        if second.zero_point:
            sums -= second.zero_point * a.sum(1, keepdim=True, dtype=torch.int32)
        return sums * scales

    return call


class ScaledWeights:
    """It computes x @ w.T, where w is packed as PyTorch's kernels for language models want it."""

    def __init__(self, op: Dense, x: Tensor, w: Tensor, scales: Tensor) -> None:
        self._op, self._x, self._w, self._scales = op, x, w, scales
        if reason := self._unsupported_reason():
            raise Unsupported(f"PyTorch {reason}")
        name = "_weight_int8pack_mm" if op.w_dtype == INT8 else "_weight_int4pack_mm" + "_for_cpu" * x.is_cpu
        require_operator(name, x.device)
        self._multiply = getattr(torch, name)
        self._packed = self._pack()

    def load(self) -> None:
        """It packs them in place, since a graph may hold their addresses."""
        for held, new in zip(self._packed, self._pack(), strict=True):
            held.copy_(new)

    def __call__(self) -> Tensor:
        w, scales = self._packed
        groups = () if self._op.w_dtype == INT8 else (self._op.group_length,)
        return cast(Tensor, self._multiply(self._x, w, *groups, scales))

    def _unsupported_reason(self) -> str:
        op = self._op
        if op.dynamic:
            return "quantises x at run time in another way than ONNX does"
        if op.w_dtype == INT8:
            suits = not op.group_size and op.channels % 16 == 0
            return "" if suits else "takes int8 weights with one scale for each row, and a multiple of 16 channels"
        if op.w_dtype != INT4 or op.group_length not in _INT4_GROUPS or op.out_channels % 16:
            return "takes int4 weights in groups of 32, 64, 128 or 256, with a multiple of 16 outputs"
        if self._x.is_cuda and (op.dtype != BFLOAT16 or op.channels % (16 * _INNER_TILES)):
            return "takes int4 weights on CUDA only under bfloat16, with a multiple of 128 channels"
        if self._x.is_mps and (op.out_channels % 32 or op.channels % (16 * _INNER_TILES)):
            return "takes int4 weights on a Mac's GPU with a multiple of 32 outputs and of 128 channels"
        return (
            "" if self._x.device.type in ("cpu", "cuda", "mps") else "packs int4 weights in another way on this device"
        )

    def _pack(self) -> tuple[Tensor, Tensor]:
        if self._op.w_dtype == INT8:
            return self._w, self._scales[:, 0]
        codes = (self._w.int() + 8) & 15
        if not codes.is_cpu:
            w = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).to(torch.uint8), _INNER_TILES)
        else:
            w = torch._convert_weight_to_int4pack_for_cpu(codes, _INNER_TILES)
        return w, torch.stack([self._scales.T, torch.zeros_like(self._scales.T)], 2).contiguous()
