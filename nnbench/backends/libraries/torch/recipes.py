"""Each op as PyTorch calls. Tensors have their logical shapes; NHWC is the `channels_last` memory format."""

from collections.abc import Callable
from functools import singledispatch

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.torch.activations import activation
from nnbench.backends.libraries.torch.narrow import ScaledWeights, float8_sums, int8_sums
from nnbench.problems.ops import Deconv, Dense, Matmul, Op, Pool
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported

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
    if op.quantised or op.dtype.saturates:
        return _narrow_matmul(op, y, a, b, c)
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
    activate, pads = fused(op), (left, right, top, bottom)
    return lambda: activate(functional.conv2d(x if even else functional.pad(x, pads), w, bias, *settings))


@recipe.register
def _deconv(op: Deconv, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
    top, left, bottom, right = op.pad
    even = (top, left) == (bottom, right)  # otherwise all of y is computed, and then cut
    settings = op.stride, (top, left) if even else (0, 0), op.output_pad, op.groups, op.dilation
    activate, cut = fused(op), (-left, -right, -top, -bottom)

    def call() -> Tensor:
        whole = functional.conv_transpose2d(x, w, bias, *settings)
        return activate(whole if even else functional.pad(whole, cut))

    return call


@recipe.register
def _dense(op: Dense, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None, **scales: Tensor) -> Call:
    activate = fused(op)
    if op.scaled_weights:
        sums: Callable[[], Tensor] = ScaledWeights(op, x, w, scales["w_scales"])
    elif op.quantised:
        sums = int8_sums(op, x, w.T, "xw")
    elif op.dtype.saturates:
        sums = float8_sums(
            x, w.T, y.dtype if bias is None and op.activation == "none" and op.y_dtype else torch.float32
        )
    else:
        w = w.T
        return lambda: activate(torch.mm(x, w, out=y) if bias is None else torch.addmm(bias, x, w, out=y))
    units = op.inputs()[-1].quant if op.bias else None
    unit = torch.tensor(units.scales, device=x.device) if units else None

    def call() -> Tensor:
        total = sums() if bias is None else sums().add_(bias if unit is None else bias * unit)
        return _stored(op, activate(total), y)

    vars(call)["load"] = getattr(sums, "load", None)
    return call


def _narrow_matmul(op: Matmul, y: Tensor, a: Tensor, b: Tensor, c: Tensor | None) -> Call:
    if op.matrices > 1 or c is not None:
        raise Unsupported(f"PyTorch multiplies one pair of {op.dtype} matrices at a time, with no beta")
    wide = y.dtype if op.alpha == 1 and op.y_dtype else torch.float32
    sums = int8_sums(op, a[0], b[0], "ab") if op.quantised else float8_sums(a[0], b[0], wide)
    return lambda: _stored(op, sums() if op.alpha == 1 else sums().mul_(op.alpha), y[0])


def _stored(op: Op, real: Tensor, y: Tensor) -> Tensor:
    if real.dtype == y.dtype:
        return real
    if quant := (output := op.output()).quant:
        real = real.div_(quant.scale).round_().add_(quant.zero_point).clamp_(*output.dtype.limits)
    return y.copy_(real.clamp_(-output.dtype.largest, output.dtype.largest) if output.dtype.saturates else real)


def fused(op: Weighted) -> Callable[[Tensor], Tensor]:
    """In place."""
    if op.activation in ("none", "relu"):
        return torch.relu_ if op.activation == "relu" else lambda y: y
    activate = activation(op.activation, op.parameters().get("slope"))
    return lambda y: activate(y, out=y)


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
