"""Activations as PyTorch calls."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

_aten = torch.ops.aten


def activation(fn: str, slope: float | None) -> Callable[..., Tensor]:
    """It takes x, and the keyword `out`, which may be x."""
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
    """PyTorch's own has a slope of 1/6."""
    return torch.clamp(x.float().mul(slope).add_(0.5).to(out.dtype), 0, 1, out=out)
