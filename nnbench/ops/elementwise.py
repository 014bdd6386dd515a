"""Functions of one element, or of one pair."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from nnbench.ops.base import ImageOp
from nnbench.ops.quant import Quant, QuantisedXY, Range, Scale, ZeroPoint
from nnbench.ops.tensor import Array, Arrays, Tensor
from nnbench.schema import Size, choice

Function = Literal["add", "mul", "relu", "relu6", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh"]

GELU_CUBIC = 0.044715
_SPREAD = 4.0
"""Wide enough to reach relu6's ceiling and the flat tails of the others."""


class Elementwise(QuantisedXY, ImageOp):
    """An activation of x, or the sum or product of x and x2."""

    name = "elementwise"
    example: ClassVar[dict[str, Any]] = {"channels": 256, "height": 56, "width": 56}
    pointwise = True

    height: Size = Field(1, description="input height")
    width: Size = Field(1, description="input width")
    fn: Annotated[Function, choice(Function)] = Field(
        "add", description="add, mul, relu, relu6, sigmoid, tanh, silu, gelu or gelu_tanh"
    )
    x2_scale: Scale = None
    x2_zero_point: ZeroPoint = None
    x2_range: Range = None

    @property
    def binary(self) -> bool:
        return self.fn in ("add", "mul")

    def inputs(self) -> list[Tensor]:
        return [self.image(name, spread=_SPREAD) for name in (("x", "x2") if self.binary else ("x",))]

    def output(self) -> Tensor:
        return self.image("y")

    def flops(self) -> int:
        return self.output().size

    def reference(self, values: Arrays) -> Array:
        x = values["x"]
        match self.fn:
            case "add":
                y = x + values["x2"]
            case "mul":
                y = x * values["x2"]
            case "relu" | "relu6":
                y = np.clip(x, 0, 6 if self.fn == "relu6" else np.inf)
            case "sigmoid":
                y = _logistic(x)
            case "tanh":
                y = np.tanh(x)
            case "silu":
                y = x * _logistic(x)
            case "gelu":
                from scipy.special import ndtr  # slow to import, and a dry run never needs it

                y = x * ndtr(x)
            case "gelu_tanh":
                y = x * _logistic(math.sqrt(8 / math.pi) * (x + GELU_CUBIC * x * x * x))
        return np.asarray(y)

    def magnitude(self, values: Arrays, y: Array) -> Array | float:
        if self.fn in ("sigmoid", "tanh"):
            return 1.0  # the usual approximations have a bound on the absolute error, not the relative one
        if self.fn in ("silu", "gelu", "gelu_tanh"):
            return np.asarray(np.minimum(np.abs(values["x"]), np.abs(y) + 8))  # x times such a function
        return np.asarray(np.abs(y) / 6) if self.binary else 0.0  # one rounding, either way

    def hard_magnitude(self, values: Arrays, y: Array) -> Array | float:
        return np.abs(values["x"]) if self.fn in ("silu", "gelu", "gelu_tanh") else self.magnitude(values, y)

    def gain(self) -> float:
        return 4 * _SPREAD if self.binary else super().gain()

    def exact_on_integers(self) -> bool:
        return self.fn in ("add", "mul", "relu", "relu6")

    def default_quant(self, name: str) -> Quant:
        default = super().default_quant(name)
        if name == "y":
            return default
        return Quant((2.0**-4,), default.zero_point) if name == "x" else Quant((3 * 2.0**-6,), default.zero_point + 14)

    def output_range(self) -> tuple[float, float]:
        x, x2 = (np.linspace(*self.offsets(name), 33) * self.scale(name) for name in ("x", "x2"))
        with np.errstate(all="ignore"):
            y = self.reference({"x": x[:, None], "x2": x2})
        return float(y.min()), float(y.max())


def _logistic(x: Array) -> Array:
    y: Array = np.exp(-np.logaddexp(0, -x))
    return y
