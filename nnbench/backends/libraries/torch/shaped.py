"""PyTorch recipes for the ops whose x has any number of axes."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from nnbench.backends.libraries.torch.recipes import Call, recipe
from nnbench.problems.ops import Cast, Concat, Gather, Pad, Reduce, Slice, Transpose
from nnbench.support.errors import Unsupported


@recipe.register
def _transpose(op: Transpose, y: Tensor, x: Tensor) -> Call:
    return partial(y.copy_, x.permute(op.order))


@recipe.register
def _slice(op: Slice, y: Tensor, x: Tensor) -> Call:
    return partial(y.copy_, x[op.index])


@recipe.register
def _concat(op: Concat, y: Tensor, **inputs: Tensor) -> Call:
    return partial(torch.cat, list(inputs.values()), op.axis, out=y)


@recipe.register
def _gather(op: Gather, y: Tensor, x: Tensor, indices: Tensor) -> Call:
    """`index_select` takes no negative index."""
    return lambda: torch.index_select(x, op.axis, indices % op.shape[op.axis], out=y)


@recipe.register
def _pad(op: Pad, y: Tensor, x: Tensor) -> Call:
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


@recipe.register
def _cast(op: Cast, y: Tensor, x: Tensor) -> Call:
    target = op.output()
    if not (target.quant or target.dtype.saturates or op.quantised):
        return partial(y.copy_, x)

    def call() -> Tensor:
        real = (x.float() - op.quant("x").zero_point).mul_(op.scale("x")) if op.quantised else x.float()
        if quant := target.quant:
            return y.copy_(real.div(quant.scale).round_().add_(quant.zero_point).clamp_(*target.dtype.limits))
        return y.copy_(real.clamp(-target.dtype.largest, target.dtype.largest) if target.dtype.saturates else real)

    return call


@recipe.register
def _reduce(op: Reduce, y: Tensor, x: Tensor) -> Call:
    return partial(torch.amax if op.fn == "max" else getattr(torch, op.fn), x, op.row_axes, keepdim=True, out=y)
