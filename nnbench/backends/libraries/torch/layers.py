"""PyTorch's lowerings of the ops that are not built on a window or a single product."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.torch.products import Call, activation, lowerings
from nnbench.problems import ops
from nnbench.problems.ops.elementwise import GATES
from nnbench.support.errors import Unsupported

_TO_TORCH_GATES = [0, 2, 3, 1]
"""ONNX's gates are i, o, f, c; PyTorch's are i, f, c, o."""


@lowerings.register
def _softmax(op: ops.Softmax, y: Tensor, x: Tensor) -> Call:
    order, axis = op.output().device_axes, op.output().logical_axes[1]
    logits, out = x.permute(order), y.permute(order)

    def call() -> Tensor:
        torch.softmax(logits if op.logit_scale == 1 else logits * op.logit_scale, axis, out=out)
        return y

    return call


@lowerings.register
def _elementwise(op: ops.Elementwise, y: Tensor, x: Tensor, **others: Tensor) -> Call:
    if op.fn in ("add", "sub", "mul", "div", "exp", "sqrt"):
        return partial(getattr(torch, op.fn), x, *others.values(), out=y)
    if op.fn == "clip":
        return partial(torch.clamp, x, *op.bounds, out=y)
    if op.fn == "scale_shift":
        return partial(torch.addcmul, others["bias"][:, None, None], x, others["scale"][:, None, None], out=y)
    activate = partial(activation(GATES.get(op.fn, op.fn), op.parameters().get("slope")), x, out=y)
    return (lambda: activate().mul_(others["x2"])) if op.binary else activate


@lowerings.register
def _reshape(op: ops.Reshape, y: Tensor, x: Tensor) -> Call:
    return lambda: y.copy_(x.reshape(y.shape))


@lowerings.register
def _resize(op: ops.Resize, y: Tensor, x: Tensor) -> Call:
    if settings := interpolation(op):
        return partial(functional.interpolate, x, y.shape[2:], **settings)
    rows, columns = op.samplings()
    if op.interpolation == "nearest":
        row, column = (torch.from_numpy(axis.nearest()).to(x.device) for axis in (rows, columns))
        return lambda: y.copy_(x[:, :, row[:, None], column])
    (top, bottom, down), (left, right, across) = (
        [torch.from_numpy(part).to(x.device) for part in axis.neighbours()] for axis in (rows, columns)
    )
    down, across = down.float()[:, None], across.float()

    def call() -> Tensor:
        wider = torch.lerp(x[..., left].float(), x[..., right].float(), across)
        return y.copy_(torch.lerp(wider[:, :, top], wider[:, :, bottom], down))

    return call


def interpolation(op: ops.Resize) -> dict[str, Any] | None:
    """Returns settings with which `interpolate` samples as ONNX does, if it has any."""
    if op.interpolation == "bilinear":
        settings = {"mode": "bilinear", "align_corners": op.coords == "align_corners"}
        return None if op.coords == "asymmetric" else settings
    for mode in ("nearest", "nearest-exact"):
        # At a tie PyTorch's choice rests on float32 rounding, which differs between its kernels.
        if all(_picks(axis.size, axis.out, mode) == axis.nearest().tolist() for axis in op.samplings()):
            return {"mode": mode}
    return None


def _picks(size: int, out: int, mode: str) -> list[int] | None:
    places = [(2 * index + (mode != "nearest")) * size for index in range(out)]
    tied = (size % out and out % size) and any(place and place % (2 * out) == 0 for place in places)
    return None if tied else [place // (2 * out) for place in places]


@lowerings.register
def _norm(op: ops.Norm, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Call:
    if op.on_images:
        return lambda: torch.group_norm(x, op.group_count, scale, bias, op.epsilon)
    if op.form == "rms":
        return lambda: functional.rms_norm(x, [op.channels], scale, op.epsilon)
    return lambda: functional.layer_norm(x, [op.channels], scale, bias, op.epsilon)


class _LstmModule:
    def __init__(self, op: ops.Lstm, x: Tensor, weights: dict[str, Tensor]) -> None:
        self._x, self._weights = x, weights
        self._module = torch.nn.LSTM(op.input_size, op.hidden_size, op.layers, device=x.device, dtype=x.dtype)
        self._module.eval().requires_grad_(False)

    def load(self) -> None:
        for layer, (w, r, *biases) in enumerate(self._module.all_weights):
            given = [self._weights[f"{name}{layer}"] for name in ("w", "r", "bias")]
            for target, source in zip((w, r, *biases), (*given[:2], *given[2].chunk(2)), strict=True):
                target.copy_(source.unflatten(0, (4, -1))[_TO_TORCH_GATES].flatten(0, 1))

    def __call__(self) -> Tensor:
        y: Tensor = self._module(self._x)[0]
        return y


@lowerings.register
def _lstm(op: ops.Lstm, y: Tensor, x: Tensor, **weights: Tensor) -> Call:
    return _LstmModule(op, x, weights)


@lowerings.register
def _transpose(op: ops.Transpose, y: Tensor, x: Tensor) -> Call:
    return partial(y.copy_, x.permute(op.order))


@lowerings.register
def _slice(op: ops.Slice, y: Tensor, x: Tensor) -> Call:
    return partial(y.copy_, x[op.index])


@lowerings.register
def _concat(op: ops.Concat, y: Tensor, **inputs: Tensor) -> Call:
    return partial(torch.cat, list(inputs.values()), op.axis, out=y)


@lowerings.register
def _gather(op: ops.Gather, y: Tensor, x: Tensor, indices: Tensor) -> Call:
    """`index_select` takes no negative index."""
    return lambda: torch.index_select(x, op.axis, indices % op.shape[op.axis], out=y)


@lowerings.register
def _pad(op: ops.Pad, y: Tensor, x: Tensor) -> Call:
    margins = op.margins
    while margins[1:] and not any(margins[0]):
        margins = margins[1:]
    pads = [each for margin in reversed(margins) for each in margin]
    if op.pad_mode == "zeros":
        return partial(functional.pad, x, pads)
    if len(margins) > 3:
        raise Unsupported("PyTorch repeats or reflects along the last three axes only")
    stacked = x.reshape(-1, *x.shape[-len(margins) :])
    return partial(functional.pad, stacked, pads, "replicate" if op.pad_mode == "edge" else "reflect")


@lowerings.register
def _cast(op: ops.Cast, y: Tensor, x: Tensor) -> Call:
    target = op.output()
    if not (target.quant or target.dtype.saturates or op.quantised):
        return partial(y.copy_, x)

    def call() -> Tensor:
        real = (x.float() - op.quant("x").zero_point).mul_(op.scale("x")) if op.quantised else x.float()
        if quant := target.quant:
            return y.copy_(real.div(quant.scale).round_().add_(quant.zero_point).clamp_(*target.dtype.limits))
        return y.copy_(real.clamp(-target.dtype.largest, target.dtype.largest) if target.dtype.saturates else real)

    return call


@lowerings.register
def _reduce(op: ops.Reduce, y: Tensor, x: Tensor) -> Call:
    return partial(torch.amax if op.fn == "max" else getattr(torch, op.fn), x, op.row_axes, keepdim=True, out=y)


@lowerings.register
def _cumsum(op: ops.Cumsum, y: Tensor, x: Tensor) -> Call:
    return partial(torch.cumsum, x, op.axis, out=y)


@lowerings.register
def _topk(op: ops.TopK, y: Tensor, indices: Tensor, x: Tensor) -> Call:
    """Its indices stay in int64, since no program would convert them."""
    return lambda: dict(zip(op.output_names, torch.topk(x, op.k), strict=True))
