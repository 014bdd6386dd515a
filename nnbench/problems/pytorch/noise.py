"""Runs PyTorch's operators with the errors that a sound kernel may make."""

import math
import random
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from nnbench.problems.arithmetic import STRICT, usual_sum_growth
from nnbench.problems.base import Problem
from nnbench.problems.pytorch.placement import FLOATS, DeviceMode, floats_in, is_plain_product

_PERIOD = 65_521
"""The noise repeats after this prime, since drawing it afresh would take longer than the reference does."""
_TF32 = 2.0**-9
_TRANSFORM = 4
"""Winograd's and Fourier's transforms spread this many roundings of an image's largest result over all of it."""
_APPROXIMATE = 8
"""A saturating function may be off by this many roundings of 1. PyTorch's own GELU is, on some processors."""
_WHOLE = 2**11

_ROUND_NOTHING = {
    *("unsafe_view", "clone", "copy", "cat", "stack", "index", "index_select", "gather", "embedding", "flip", "roll"),
    *("repeat", "tril", "triu", "constant_pad_nd", "where", "masked_fill", "fill", "zero", "abs", "neg", "relu"),
    *("clamp", "clamp_min", "clamp_max", "hardtanh", "maximum", "minimum", "max", "min", "amax", "amin", "sort"),
    *("topk", "argmax", "argmin", "max_pool2d_with_indices", "max_pool3d_with_indices", "empty_like", "new_empty"),
}
_RECURRENT = {"mkldnn_rnn_layer", "thnn_fused_lstm_cell", "thnn_fused_gru_cell"}
_SATURATING = {
    *("tanh", "sigmoid", "erf", "erfc", "gelu", "elu", "celu", "softplus", "mish", "silu", "log_sigmoid_forward"),
    *("log", "log2", "log1p", "expm1", "sin", "cos", "hardsigmoid", "hardswish", "log_softmax"),
    *_RECURRENT,
}
"""Their usual formulas bound the absolute error, and not the relative one. So do those of their gradients."""
_PRODUCTS = ("mm", "mv", "dot", "conv", "attention", "rnn", "linear", "transformer")
_FUSED = ("attention", "rnn", "cell", "transformer")


class NoiseMode(DeviceMode):
    """Each operator runs in its own type, and is then off by about as much as a kernel's worst order of summing.

    Two runs whose `scale` differs only in sign err in opposite ways, so one of them crosses any threshold that is near.
    """

    def __init__(self, problem: Problem, seed: int, scale: float, one_way: bool, doubles: bool, device: str) -> None:
        """With `one_way`, the terms of a sum may all round the same way.

        Unless the problem's own tensors are `doubles`, a kernel need not follow a reference that sums in float64.
        """
        super().__init__(device)
        self._types = FLOATS if doubles else (*FLOATS, torch.float64)
        self._random, self._scale, self._one_way = random.Random(seed), scale, one_way
        self._roundoff, self._strict = problem.sum_type.unit_roundoff, problem.math == STRICT

    def shaken(self, values: torch.Tensor, share: float = 0.0, in_place: bool = False) -> torch.Tensor:
        """Moves each element by up to `share` of itself, or by two roundings."""
        if values.dtype not in self._types or not values.numel():
            return values
        result = values if in_place else torch.empty_like(values)
        packed = result if result.is_contiguous() else values.new_empty(values.shape)
        given, moved = values.reshape(-1), packed.view(-1)
        factors = 1 + self._noise(min(_PERIOD, len(given))) * max(share, 2 * self._roundoff)
        rest = len(given) % len(factors)
        torch.mul(given[:rest], factors[:rest], out=moved[:rest])
        torch.mul(given[rest:].view(-1, len(factors)), factors, out=moved[rest:].view(-1, len(factors)))
        return result if packed is result else result.copy_(packed)

    def _noise(self, count: int) -> torch.Tensor:
        """A part of it is common to all elements, as the error of a constant or of an approximation is."""
        start, common = self._random.randrange(_PERIOD), self._random.choice((-0.5, 0.5))
        period = (_drawn(self.device)[start : start + min(_PERIOD, count)] + common) * self._scale
        return period.repeat(-(-count // len(period)))[:count]

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, mutable = func.overloadpacket.__name__.strip("_"), func._schema.is_mutable
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _ROUND_NOTHING or not floats_in(args):
            return func(*args, **kwargs)
        growth = 0.0
        if not _is_elementwise(func, name):
            terms = _terms(func, name, args, kwargs)
            usual = min(terms, 2 * usual_sum_growth(terms, self._roundoff / 8))
            growth = self._roundoff * (max(usual, terms / 8) if self._one_way else usual)
            share = self._operands_share(
                name, growth if "norm" in name or "var" in name else self._roundoff * usual, args
            )
            args = args if mutable else tree_map_only(torch.Tensor, lambda x: self.shaken(x, share), args)

        def rounded(y: torch.Tensor) -> torch.Tensor:
            if y.dtype not in (self._types if growth else FLOATS) or not y.numel() or (not growth and _is_whole(y)):
                return y
            self.shaken(y, max(growth, torch.finfo(y.dtype).eps / 2), in_place=True)
            if (floor := self._floor(name, args, y)) is not None:
                y.addcmul_(floor, self._noise(math.prod(shape := y.shape[y.ndim > 1 :])).view(shape))
            return y

        return tree_map_only(torch.Tensor, rounded, super()._call(func, args, kwargs))

    def _operands_share(self, name: str, growth: float, args: Any) -> float:
        """Shaking a sum's terms gives it an error that does not vanish where they cancel."""
        if "softmax" in name:
            return 0.0
        stored = torch.finfo(floats_in(args)[0].dtype).eps / 2 * any(word in name for word in _FUSED)
        return max(growth, stored, _TF32 * (not self._strict and any(word in name for word in _PRODUCTS)))

    def _floor(self, name: str, args: Any, y: torch.Tensor) -> torch.Tensor | None:
        """Returns any error that does not shrink with an element."""
        if name == "convolution" and math.prod(args[1].shape[2:]) > 1:
            axes = tuple(range(1, y.ndim))
            largest = torch.maximum(y.amax(axes, keepdim=True), -y.amin(axes, keepdim=True))
            return largest.float().nan_to_num_(0, 0, 0) * (_TRANSFORM * self._roundoff)
        saturates = name.removesuffix("_backward") in _SATURATING
        return torch.full((), _APPROXIMATE * self._roundoff, device=self.device) if saturates else None


@cache
def _drawn(device: torch.device) -> torch.Tensor:
    drawn = torch.rand(_PERIOD, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    return (drawn * 2 - 1).repeat(2).to(device)


def _is_elementwise(func: Any, name: str) -> bool:
    own = name.removesuffix("_backward") in {*_SATURATING, "to_copy", "leaky_relu"} - {"log_softmax", *_RECURRENT}
    return own or torch.Tag.pointwise in func.tags


def _is_whole(values: torch.Tensor) -> bool:
    """Masks, counts and positions are exact in any kernel, and are often tested for equality."""
    flat = values.reshape(-1)
    return all(torch.equal(x, x.round().clamp_(-_WHOLE, _WHOLE)) for x in (flat[:: len(flat) // 64 | 1], flat))


def _terms(func: Any, name: str, args: Any, kwargs: Any) -> int:
    """Returns the most terms that one of the operator's sums may have."""
    operands = floats_in(args)
    if name == "convolution":
        return max(1, int(args[1].numel() // args[1].shape[1 if args[6] else 0]))
    if is_plain_product(func):
        return max(1, int(operands[-1].shape[-2]))
    longest = max(1, *(size for each in operands for size in each.shape), 1)
    if func._schema.is_mutable or any(word in name for word in _FUSED):
        return longest
    results = [each.numel() for each in floats_in(func(*args, **kwargs)) if each.numel()]  # such as a norm's means
    return max(longest, max(each.numel() for each in operands) // min(results)) if results else longest
