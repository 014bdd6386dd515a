"""Each op as PyTorch calls. Tensors have their logical shapes; NHWC is the `channels_last` memory format."""

from collections.abc import Callable
from functools import singledispatch

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.errors import Unsupported
from nnbench.ops import Dense, Matmul, Op, Pool
from nnbench.ops.conv import Convolution
from nnbench.ops.weighted import Weighted
from nnbench.ops.window import WindowOp

Result = Tensor | dict[str, Tensor]
Call = Callable[[], Result]


@singledispatch
def recipe(op: Op, *outputs: Tensor, **inputs: Tensor) -> Call:
    """A function that returns the outputs: those given where PyTorch can write into them, or else new tensors.

    If the function has a `load` method, that is called after each upload, to take in the constants.
    """
    raise Unsupported(f"the PyTorch backend has no {op.name}")


@recipe.register
def _matmul(op: Matmul, y: Tensor, a: Tensor, b: Tensor, c: Tensor | None = None) -> Call:
    a, b = a.mT if op.transpose_a else a, b.mT if op.transpose_b else b
    multiply, scaled = (torch.bmm, torch.baddbmm) if op.matrices > 1 else (torch.mm, torch.addmm)
    if op.matrices == 1:
        a, b, y, c = a[0], b[0], y[0], None if c is None else c[0]
    if op.alpha == 1 and c is None:
        return lambda: multiply(a, b, out=y)
    return lambda: scaled(y if c is None else c, a, b, beta=op.beta, alpha=op.alpha, out=y)


@recipe.register
def _convolution(op: Convolution, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
    top, left, bottom, right = op.pad
    even = (top, left) == (bottom, right)  # otherwise PyTorch needs a padded copy
    settings = op.stride, (top, left) if even else (0, 0), op.dilation, op.group_count
    activate, pads = activation(op), (left, right, top, bottom)
    return lambda: activate(functional.conv2d(x if even else functional.pad(x, pads), w, bias, *settings))


@recipe.register
def _dense(op: Dense, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
    activate, w = activation(op), w.T
    return lambda: activate(torch.mm(x, w, out=y) if bias is None else torch.addmm(bias, x, w, out=y))


def activation(op: Weighted) -> Callable[[Tensor], Tensor]:
    if op.activation == "none":
        return lambda y: y
    return torch.relu_ if op.activation == "relu" else lambda y: y.clamp_(0, 6)


@recipe.register
def _pool(op: Pool, y: Tensor, x: Tensor) -> Call:
    top, left, bottom, right = op.pad
    if op.kernel == (op.height, op.width) and op.dilation == (1, 1) and not any(op.pad):
        fold = torch.amax if op.mode == "max" else torch.mean
        return lambda: fold(x, (2, 3), keepdim=True, out=y)
    native = (top, left) == (bottom, right) and 2 * top <= op.kernel[0] and 2 * left <= op.kernel[1]
    if op.mode == "max":
        if native:
            return lambda: functional.max_pool2d(x, op.kernel, op.stride, (top, left), op.dilation, op.ceil)
        pads = _reach(op)
        return lambda: functional.max_pool2d(
            functional.pad(x, pads, value=-torch.inf), op.kernel, op.stride, 0, op.dilation
        )
    if native and op.dilation == (1, 1):
        return lambda: functional.avg_pool2d(x, op.kernel, op.stride, (top, left), op.ceil, op.count_pad)
    return _summed_windows(op, x)


def _reach(op: WindowOp) -> tuple[int, int, int, int]:
    """The padding, in PyTorch's order, after which the last window ends exactly at the edge."""
    rows, columns = op.axes()
    return columns.before, columns.overhang, rows.before, rows.overhang


def _summed_windows(op: Pool, x: Tensor) -> Call:
    """An average with uneven or wide padding, or dilation, none of which avg_pool2d takes."""
    (rows, columns), pads = op.axes(), _reach(op)

    def sums(padded: Tensor) -> Tensor:
        windows = padded.unfold(2, rows.extent, rows.stride).unfold(3, columns.extent, columns.stride)
        return windows[..., :: rows.dilation, :: columns.dilation].sum((4, 5), dtype=torch.float32)

    own = (columns.before, columns.after, rows.before, rows.after)
    counted = functional.pad(torch.ones_like(x[:1, :1]), own, value=float(op.count_pad))
    counts = sums(functional.pad(counted, [wanted - given for wanted, given in zip(pads, own, strict=True)]))
    return lambda: sums(functional.pad(x, pads)).div_(counts).to(x.dtype)
