"""PyTorch recipes for the ops that are not built on a window or a single product."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.torch.activations import activation
from nnbench.backends.libraries.torch.recipes import Call, recipe
from nnbench.problems.ops import Elementwise, Lstm, Norm, Reshape, Resize, Softmax
from nnbench.problems.ops.elementwise import GATES

_TO_TORCH_GATES = [0, 2, 3, 1]
"""ONNX's gates are i, o, f, c; PyTorch's are i, f, c, o."""


@recipe.register
def _softmax(op: Softmax, y: Tensor, x: Tensor) -> Call:
    order, axis = ((0, 2, 3, 1), 3) if op.channels_last else ((0, 1, 2, 3), 1)
    logits, out = x.permute(order), y.permute(order)

    def call() -> Tensor:
        torch.softmax(logits if op.logit_scale == 1 else logits * op.logit_scale, axis, out=out)
        return y

    return call


@recipe.register
def _elementwise(op: Elementwise, y: Tensor, x: Tensor, **others: Tensor) -> Call:
    if op.fn in ("add", "sub", "mul", "div", "exp", "sqrt"):
        return partial(getattr(torch, op.fn), x, *others.values(), out=y)
    if op.fn == "clip":
        return partial(torch.clamp, x, *op.bounds, out=y)
    if op.fn == "scale_shift":
        return partial(torch.addcmul, others["bias"][:, None, None], x, others["scale"][:, None, None], out=y)
    activate = partial(activation(GATES.get(op.fn, op.fn), op.parameters().get("slope")), x, out=y)
    return (lambda: activate().mul_(others["x2"])) if op.binary else activate


@recipe.register
def _reshape(op: Reshape, y: Tensor, x: Tensor) -> Call:
    return lambda: y.copy_(x.reshape(y.shape))


@recipe.register
def _resize(op: Resize, y: Tensor, x: Tensor) -> Call:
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


def interpolation(op: Resize) -> dict[str, Any] | None:
    """Settings with which `interpolate` samples as ONNX does, if it has any."""
    if op.interpolation == "bilinear":
        return (
            None if op.coords == "asymmetric" else {"mode": "bilinear", "align_corners": op.coords == "align_corners"}
        )
    for mode in ("nearest", "nearest-exact"):
        # At a tie PyTorch's choice rests on float32 rounding, which differs between its kernels.
        if all(_picks(axis.size, axis.out, mode) == axis.nearest().tolist() for axis in op.samplings()):
            return {"mode": mode}
    return None


def _picks(size: int, out: int, mode: str) -> list[int] | None:
    places = [(2 * index + (mode != "nearest")) * size for index in range(out)]
    tied = (size % out and out % size) and any(place and place % (2 * out) == 0 for place in places)
    return None if tied else [place // (2 * out) for place in places]


@recipe.register
def _norm(op: Norm, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Call:
    if op.on_images:
        return lambda: torch.group_norm(x, op.group_count, scale, bias, op.epsilon)
    if op.form == "rms":
        return lambda: functional.rms_norm(x, [op.channels], scale, op.epsilon)
    return lambda: functional.layer_norm(x, [op.channels], scale, bias, op.epsilon)


class _Lstm:
    def __init__(self, op: Lstm, x: Tensor, weights: dict[str, Tensor]) -> None:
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


@recipe.register
def _lstm(op: Lstm, y: Tensor, x: Tensor, **weights: Tensor) -> Call:
    return _Lstm(op, x, weights)
