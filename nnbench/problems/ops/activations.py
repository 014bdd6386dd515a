"""Functions of one element, which `elementwise` runs alone and a product may run on its sums."""

import math
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator

from nnbench.support import schema
from nnbench.tensors.array_api import device_of, namespace
from nnbench.tensors.tensor import Array

Activation = Literal[
    "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid", "tanh", "silu", "hard_swish", "gelu", "gelu_tanh"
]
ACTIVATIONS: tuple[str, ...] = get_args(Activation)
CLAMPS = {"none": (-math.inf, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
SLOPES = {"leaky_relu": 0.01, "hard_sigmoid": 0.2}
"""These are the default of each function that has a slope, as in ONNX."""
BOUNDED = ("sigmoid", "hard_sigmoid", "tanh")
SELF_GATED = ("silu", "hard_swish", "gelu", "gelu_tanh")
"""Each of these is x times a function from 0 to 1."""
GELU_CUBIC = 0.044715

_OTHER_NAMES = {"swish": "silu", "hswish": "hard_swish", "batchnorm": "scale_shift", "clamp": "clip"} | {
    f"gated{name.replace('_', '')}": gated
    for name, gated in (("silu", "swiglu"), ("gelu", "geglu"), ("gelu_tanh", "geglu_tanh"))
}

Slope = Annotated[float | None, schema.optional(lambda value: schema.number(value, -1, 1))]


def spelt_loosely(literal: Any) -> BeforeValidator:
    """Takes `HardSwish` for `hard_swish`, and a few other names that are in common use."""
    names = _OTHER_NAMES | {name.replace("_", ""): name for name in get_args(literal)}
    return BeforeValidator(lambda value: names.get(schema.word(value).replace("_", ""), value))


def activated(fn: str, x: Array, slope: float | None = None) -> Array:
    xp = namespace(x)
    slope = SLOPES.get(fn, 0.0) if slope is None else slope
    match fn:
        case "leaky_relu":
            y = xp.where(x < 0, slope * x, x)
        case "sigmoid":
            y = _logistic(x)
        case "hard_sigmoid":
            y = xp.clip(slope * x + 0.5, 0, 1)
        case "tanh":
            y = xp.tanh(x)
        case "silu":
            y = x * _logistic(x)
        case "hard_swish":
            y = x * xp.clip(x / 6 + 0.5, 0, 1)
        case "gelu":
            from scipy.special import ndtr  # slow to import, and a dry run never needs it

            y = x * (xp.special.ndtr if device_of(x) else ndtr)(x)
        case "gelu_tanh":
            y = x * _logistic(math.sqrt(8 / math.pi) * (x + GELU_CUBIC * x * x * x))
        case _:
            y = xp.clip(x, *CLAMPS[fn])
    return xp.asarray(y)


def _logistic(x: Array) -> Array:
    xp = namespace(x)
    return xp.exp(-xp.logaddexp(xp.zeros_like(x), -x))
