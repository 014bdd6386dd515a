"""Functions of one element, or of one pair."""

import math
from collections.abc import Callable
from operator import add, mul, sub, truediv
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.activations import (
    BOUNDED,
    CLAMPS,
    SELF_GATED,
    SLOPES,
    Activation,
    Slope,
    activated,
    spelt_loosely,
)
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support import schema
from nnbench.support.errors import shown
from nnbench.support.schema import Conflict, Size, choice
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.quant import Quant, Range, Scale, ZeroPoint
from nnbench.tensors.tensor import Array, Arrays, Tensor

Binary = Literal["add", "sub", "mul", "div", "swiglu", "geglu", "geglu_tanh"]
Function = Literal[Binary, Activation, "clip", "scale_shift", "exp", "sqrt"]
GATES = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}
"""Each gate is that activation of x, times x2."""

_SPREAD = 4.0
"""It is wide enough to reach relu6's ceiling and the flat tails of the others."""
_AXES = "nchw"
_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {"add": add, "sub": sub, "mul": mul, "div": truediv}
_Bound = Annotated[float | None, schema.optional(schema.number)]


def _broadcast(value: object) -> str | None:
    letters = {"none": "", "scalar": _AXES, "channel": "nhw"}.get(word := schema.word(value), word)
    if not set(letters) <= set(_AXES):
        raise ValueError(f"expected some of the letters n, c, h and w, such as nhw, got {shown(value)}")
    return "".join(each for each in _AXES if each in letters) or None


class Elementwise(QuantisedXY, ImageOp):
    """A function of each element of x, or of x and x2."""

    name = "elementwise"
    uses_array_api = True
    example: ClassVar = {"channels": 256, "height": 56, "width": 56}
    pointwise = True
    row_axes = ()
    choices: ClassVar = {
        "broadcast": (None, None, "nhw", "hw", "c", "nchw", "n", "w", "nch"),
        "slope": (None, 0.1, -0.5),
        "low": (None, -2.5, 0),
        "high": (None, 0.75, 3),
    }

    height: Size = Field(1, description="input height")
    width: Size = Field(1, description="input width")
    fn: Annotated[Function, choice(Function), spelt_loosely(Function)] = Field(
        "add", description=", ".join(get_args(Function))
    )
    broadcast: Annotated[str | None, schema.optional(_broadcast)] = Field(
        None, description="the axes along which x2 is repeated, such as nhw for one value in each channel"
    )
    slope: Slope = Field(None, description="of leaky_relu (0.01) and hard_sigmoid (0.2)")
    low: _Bound = Field(None, description="of clip (-1)")
    high: _Bound = Field(None, description="of clip (1)")
    x2_scale: Scale = None
    x2_zero_point: ZeroPoint = None
    x2_range: Range = None

    @property
    def binary(self) -> bool:
        return self.fn in get_args(Binary)

    @property
    def bounds(self) -> tuple[float, float]:
        """It holds `low` and `high` for `clip`, with their defaults filled in."""
        return -1.0 if self.low is None else self.low, 1.0 if self.high is None else self.high

    def implied(self) -> dict[str, Any]:
        return {"low": -1.0, "high": 1.0} if self.fn == "clip" else {"slope": SLOPES.get(self.fn)}

    def can_be_quantised(self) -> bool:
        return self.fn not in ("div", "exp", "sqrt")

    def dtype_of(self, name: str) -> DType:
        return FLOAT32 if name in ("scale", "bias") and self.quantised else self.dtype

    def inputs(self) -> list[Tensor]:
        x = self.image("x", spread=_SPREAD, domain={"sqrt": abs, "exp": self._below_overflow}.get(self.fn))
        if self.fn == "scale_shift":
            return [x, *(self.tensor(name, self.channels, constant=True) for name in ("scale", "bias"))]
        if not self.binary:
            return [x]
        shape = (1 if axis in (self.broadcast or "") else size for axis, size in zip(_AXES, x.shape, strict=True))
        domain = _away_from_zero if self.fn == "div" else None
        return [x, self.tensor("x2", *shape, channels_last=self.channels_last, spread=_SPREAD, domain=domain)]

    def output(self) -> Tensor:
        return self.image("y")

    def cuts(self) -> list[Cut]:
        cuts = [self.cut(key, x=axis, x2=axis, y=axis) for axis, key in ((0, "batch"), (2, "height"), (3, "width"))]
        return [*cuts, self.cut("channels", x=1, x2=1, y=1, scale=0, bias=0)]

    def flops(self) -> int:
        return self.output().size

    def reference(self, values: Arrays) -> Array:
        x = values["x"]
        if self.fn in _ARITHMETIC:
            y = _ARITHMETIC[self.fn](x, values["x2"])
        elif self.fn in GATES:
            y = activated(GATES[self.fn], x) * values["x2"]
        elif self.fn == "scale_shift":
            y = x * values["scale"][:, None, None] + values["bias"][:, None, None]
        elif self.fn == "clip":
            y = namespace(x).clip(x, *self.bounds)
        elif self.fn in ("exp", "sqrt"):
            y = getattr(namespace(x), self.fn)(x)
        else:
            y = activated(self.fn, x, self.slope)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array | float:
        x = values["x"]
        if self.fn in BOUNDED:
            return 1.0  # the usual approximations have a bound on the absolute error, not the relative one
        if self.fn in SELF_GATED:
            return namespace(x).minimum(abs(x), abs(y) + 8)  # x times such a function
        if self.fn in GATES:
            return abs(x * values["x2"])
        if self.fn == "scale_shift":
            return (abs(y) + self.staged(values, y)) / 3
        if self.fn == "exp":  # its error grows with its argument
            return namespace(y).where(y > 0, y * (1 + abs(x) / 2), 0.0)
        if self.fn in ("div", "sqrt"):  # a shader may be off by a few places
            return abs(y)
        return 0.0 if self.fn in CLAMPS else abs(y) / 6  # one rounding, either way

    def hard_magnitude(self, values: Arrays, y: Array) -> Array | float:
        return abs(values["x"]) if self.fn in SELF_GATED else self.magnitude(values, y)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        if self.fn == "scale_shift":
            return abs(values["x"] * values["scale"][:, None, None])
        return abs(y) if self.fn in (*GATES, "leaky_relu") else 0.0

    def gain(self) -> float:
        return 4 * _SPREAD if self.binary or self.fn == "scale_shift" else super().gain()

    def multiplied_inputs(self) -> int:
        return 1 if self.fn in ("add", "sub") else 2

    def exact_on_integers(self) -> bool:
        return self.fn in ("add", "sub", "mul", "relu", "relu6", "scale_shift")

    def default_quant(self, name: str) -> Quant:
        default = super().default_quant(name)
        if name == "y":
            return default
        return Quant((2.0**-4,), default.zero_point) if name == "x" else Quant((3 * 2.0**-6,), default.zero_point + 14)

    def output_range(self) -> tuple[float, float]:
        x, x2 = (np.linspace(*self.offsets(name), 33) * self.scale(name) for name in ("x", "x2"))
        ends = np.array([-1.0, 1.0])
        with np.errstate(all="ignore"):
            y = self.reference({"x": x[:, None], "x2": x2, "scale": ends, "bias": ends})
        return (float(y.min()), float(y.max())) if self.can_be_quantised() else (0.0, 1.0)

    def _below_overflow(self, x: Array) -> Array:
        return namespace(x).clip(x, max=math.log(self.largest_finite()) - 1)

    @model_validator(mode="after")
    def _drop_what_has_no_meaning(self) -> Self:
        self.unset(slope=SLOPES.get(self.fn, ...), broadcast=None if self.binary else ...)
        self.unset(**({"low": -1, "high": 1} if self.fn == "clip" else {"low": ..., "high": ...}))
        if self.bounds[0] > self.bounds[1]:
            raise Conflict("low must not be above high", "low", "high")
        return self


def _away_from_zero(x: Array) -> Array:
    xp = namespace(x)
    return x + xp.copysign(xp.full_like(x, 0.25), x)
