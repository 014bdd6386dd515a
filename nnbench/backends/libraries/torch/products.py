"""PyTorch's lowerings of the ops that are built on a window or a single product.

A lowering returns a function that returns the outputs: those given where PyTorch can write into them, or else new
tensors. Tensors have their logical shapes, and NHWC is the `channels_last` memory format.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.libraries.torch.narrow import ScaledWeights, block_scaled_sums, float8_sums, int8_sums
from nnbench.problems.ops import Conv, Deconv, Dense, Depthwise, Matmul, MoeDense, Op, Pool
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import BFLOAT16

Result = Tensor | dict[str, Tensor]
Call = Callable[[], Result]
_aten = torch.ops.aten

lowerings = Lowerings[Call]("the PyTorch backend has no {op}")


@lowerings.register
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


def padding(op: WindowOp | Deconv) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Returns what PyTorch's function pads by, and what a copy must be padded by, since it takes only even padding."""
    before, after = op.pad[: len(op.kernel)], op.pad[len(op.kernel) :]
    return (before, None) if before == after else ((0,) * len(before), _last_axis_first(before, after))


def _last_axis_first(before: Sequence[int], after: Sequence[int]) -> tuple[int, ...]:
    return tuple(each for ends in zip(before[::-1], after[::-1], strict=True) for each in ends)


def _of_rank(name: str, op: WindowOp | Deconv) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{len(op.kernel)}d")
    return function


@lowerings.register_with("depth")
def _conv(op: Conv | Depthwise, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
    activate, (own, pads), convolve = fused(op), padding(op), _of_rank("conv", op)
    settings = op.stride, own, op.dilation, op.group_count
    return lambda: activate(convolve(functional.pad(x, pads) if pads else x, w, bias, *settings))


@lowerings.register_with("depth")
def _deconv(op: Deconv, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
    """Under uneven padding all of y is computed, and then cut."""
    activate, (own, pads), convolve = fused(op), padding(op), _of_rank("conv_transpose", op)
    settings, cut = (op.stride, own, op.output_pad, op.groups, op.dilation), [-each for each in pads or ()]

    def call() -> Tensor:
        whole = convolve(x, w, bias, *settings)
        return activate(functional.pad(whole, cut) if cut else whole)

    return call


@lowerings.register
def _moe_dense(op: MoeDense, y: Tensor, x: Tensor, w: Tensor, ids: Tensor, **scales: Tensor) -> Call:
    """The rows are sorted by expert and put back afterwards, as in transformers and torchtitan."""
    if not hasattr(torch, "_grouped_mm") or scales or (op.channels | op.out_channels) * x.itemsize % 16:
        raise Unsupported(
            "PyTorch's grouped product needs version 2.9, plain weights, and rows of a multiple of 16 bytes"
        )
    if x.device.type != "cpu" and op.dtype != BFLOAT16:
        raise Unsupported("on a GPU, PyTorch has a grouped product only for bfloat16")
    experts, rows = torch.arange(op.experts, dtype=ids.dtype, device=x.device), y.view(op.rows, -1)

    def call() -> Tensor:
        ascending, order = ids.view(-1).sort()
        ends = torch.searchsorted(ascending, experts, right=True, out_int32=True)
        rows.index_copy_(0, order, torch._grouped_mm(x.index_select(0, order // op.top_k), w.mT, ends))
        return y

    return call


@lowerings.register_with("scale_block")
def _dense(op: Dense, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None, **scales: Tensor) -> Call:
    activate = fused(op)
    if op.scaled_weights:
        sums: Callable[[], Tensor] = ScaledWeights(op, x, w, scales["w_scales"])
    elif op.quantised:
        sums = int8_sums(op, x, w.T, "xw")
    elif op.dtype.saturates:
        finished = bias is None and op.activation == "none" and op.y_dtype
        wide = y.dtype if finished else torch.float32
        sums = block_scaled_sums(op, x, w, wide, **scales) if scales else float8_sums(x, w.T, wide)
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
    """Returns a function that applies the op's activation in place."""
    if op.activation in ("none", "relu"):
        return torch.relu_ if op.activation == "relu" else lambda y: y
    activate = activation(op.activation, op.parameters().get("slope"))
    return lambda y: activate(y, out=y)


@lowerings.register_with("depth")
def _pool(op: Pool, y: Tensor, x: Tensor) -> Call:
    if op.kernel == op.in_size and max(op.dilation) == 1 and not any(op.pad):
        fold = torch.amax if op.mode == "max" else torch.mean
        return lambda: fold(x, op.row_axes, keepdim=True, out=y)
    if pool := native_pool(op):
        return partial(pool, x)
    if op.mode == "avg":
        return _summed_windows(op, x)
    pads, settings = _reach(op), (op.kernel, op.stride, 0, op.dilation)
    return lambda: _of_rank("max_pool", op)(functional.pad(x, pads, value=-torch.inf), *settings)


def native_pool(op: Pool) -> Callable[[Tensor], Tensor] | None:
    """Returns PyTorch's own function, unless the padding is uneven or wide, or an average is dilated."""
    (own, pads), pool = padding(op), _of_rank(f"{op.mode}_pool", op)
    if pads or any(2 * axis.before > axis.kernel for axis in op.axes()):
        return None
    if op.mode == "max":
        return lambda x: pool(x, op.kernel, op.stride, own, op.dilation, op.ceil)
    # In three dimensions it has no 16-bit kernel on a CPU, and no window that is larger than the input.
    if max(op.dilation) > 1 or (op.depth and (op.dtype.bits < 32 or any(x.kernel > x.size for x in op.axes()))):
        return None
    return lambda x: pool(x, op.kernel, op.stride, own, op.ceil, op.count_pad)


def _reach(op: WindowOp) -> tuple[int, ...]:
    """Returns the padding, in PyTorch's order, after which the last window ends exactly at the edge."""
    return _last_axis_first([axis.before for axis in op.axes()], [axis.overhang for axis in op.axes()])


def _summed_windows(op: Pool, x: Tensor) -> Call:
    """Computes an average that PyTorch's own function does not take."""
    axes, pads = op.axes(), _reach(op)

    def sums(windows: Tensor) -> Tensor:
        for along, axis in enumerate(axes, 2):
            windows = windows.unfold(along, axis.extent, axis.stride)[..., :: axis.dilation]
        return windows.sum(tuple(range(-len(axes), 0)), dtype=torch.float32)

    own = _last_axis_first(op.pad[: len(axes)], op.pad[len(axes) :])
    counted = functional.pad(torch.ones_like(x[:1, :1]), own, value=float(op.count_pad))
    counts = sums(functional.pad(counted, [wanted - given for wanted, given in zip(pads, own, strict=True)]))
    return lambda: sums(functional.pad(x, pads)).div_(counts).to(x.dtype)


def activation(fn: str, slope: float | None) -> Callable[..., Tensor]:
    """Returns a function that takes x, and the keyword `out`, which may be x."""
    functions: dict[str, Callable[..., Tensor]] = {
        "relu": partial(torch.clamp, min=0),
        "relu6": partial(torch.clamp, min=0, max=6),
        "leaky_relu": partial(_aten.leaky_relu.out, negative_slope=slope),
        "sigmoid": torch.sigmoid,
        "hard_sigmoid": _aten.hardsigmoid.out if slope == 1 / 6 else partial(_hard_sigmoid, slope or 0.0),
        "tanh": torch.tanh,
        "silu": _aten.silu.out,
        "hard_swish": _aten.hardswish.out,
        "gelu": functional.gelu,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    }
    return functions[fn]


def _hard_sigmoid(slope: float, x: Tensor, out: Tensor) -> Tensor:
    """PyTorch's own function has a slope of 1/6."""
    return torch.clamp(x.float().mul(slope).add_(0.5).to(out.dtype), 0, 1, out=out)
