"""What conv, depthwise and dense share: y = activation(sum of x times w, plus bias)."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from nnbench.problems.legal import SATURATING, LegalValues
from nnbench.problems.ops.activations import (
    ACTIVATIONS,
    BOUNDED,
    CLAMPS,
    SLOPES,
    Activation,
    Slope,
    activated,
    spelt_loosely,
)
from nnbench.problems.ops.product import ProductOp
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support.schema import Conflict, Flag, choice
from nnbench.tensors import quant
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import INT32, QUANTISED
from nnbench.tensors.formats import WeightType
from nnbench.tensors.generate import INTEGER_PEAK
from nnbench.tensors.quant import Quant, Range, Scales, ZeroPoint
from nnbench.tensors.tensor import Array, Arrays, Tensor

Fused = Literal["none", Activation]

_UINT8_WEIGHT_ZERO_POINT = 131
_SCALE_CYCLE = (1.0, 0.625, 0.875, 0.5, 0.75)
"""Default int8 weight scales differ between neighbouring channels, so that using the wrong one shows."""


class Weighted(QuantisedXY, ProductOp):
    choices: ClassVar = ProductOp.choices | {
        "activation": (*["none", "relu", "relu6"] * 4, *ACTIVATIONS),
        "slope": (None, 0.1),
        "w_dtype": (None, None, None, "int8", "uint8"),
    }

    bias: Flag = Field(True, description="add one value to each output channel")
    activation: Annotated[Fused, choice(Fused), spelt_loosely(Fused)] = Field(
        "none", description=", ".join(get_args(Fused))
    )
    slope: Slope = Field(None, description="of leaky_relu (0.01) and hard_sigmoid (0.2)")
    w_dtype: WeightType = Field(None, description="the weights' type, if it is not that of x")
    w_scale: Scales = None
    w_zero_point: ZeroPoint = None
    w_range: Range = None

    @property
    def filters(self) -> int:
        """It counts the output channels. An op without the parameter `out_channels` overrides it."""
        count: int = vars(self)["out_channels"]
        return count

    @abstractmethod
    def contract(self, x: Array, w: Array) -> Array:
        """Returns the sums of products, with output channels on axis 1."""

    @property
    def per_channel(self) -> bool:
        """It says whether each output channel's weights have their own scale. Signed ones do, and are symmetric."""
        return self.is_quantised("w") and self.dtype_of("w").limits[0] < 0

    def implied(self) -> dict[str, Any]:
        return {"slope": SLOPES.get(self.activation)}

    def is_quantised(self, name: str) -> bool:
        """Integer weights under a float x have their scales in a tensor."""
        return self.dtype.is_integer and super().is_quantised(name)

    def unsupported_reason(self) -> str:
        if self.w_dtype and not (self.quantised and self.w_dtype in QUANTISED):
            return f"a {self.dtype} {self.name} has no weights of {self.w_dtype}"
        return super().unsupported_reason()

    def constants(self, *shape: int, channels_last: bool = False) -> list[Tensor]:
        """Returns the weights, given one filter's shape, and the bias."""
        spread = 2 / math.sqrt(self.terms())  # sums then straddle both ends of relu6
        w = self.tensor("w", self.filters, *shape, channels_last=channels_last, constant=True, spread=spread)
        if not self.bias:
            return [w]
        if not self.quantised:
            return [w, self.tensor("bias", self.filters, constant=True)]
        x_scale = self.quant("x").scale
        scales = Quant(tuple(x_scale * scale for scale in self.quant("w").scales), 0)
        spread = min(self._sum_moments()[1] / 4, 2**28)
        return [w, Tensor("bias", (self.filters,), INT32, constant=True, spread=spread, quant=scales)]

    def reference(self, values: Arrays) -> Array:
        y = self.contract(values["x"], values["w"])
        y += self._bias(values, y)
        return y if self.activation == "none" else activated(self.activation, y, self.slope)

    def magnitude(self, values: Arrays, y: Array) -> Array:
        sums = self.contract(abs(values["x"]), abs(values["w"]))
        sums += abs(self._bias(values, y))
        if self.activation in CLAMPS:
            return sums
        # No activation's slope passes 1.5, and each adds an error of its own.
        return sums + 1 if self.activation in BOUNDED else 2.5 * sums

    def staged(self, values: Arrays, y: Array) -> Array | float:
        bias: Any = abs(self._bias(values, y))
        return bias if self.activation in CLAMPS else namespace(y).add(3 * abs(y), 2 * bias + 2)

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        if tensor.name == "x" and len(tensor.shape) > 2:
            legal = legal._replace(row_axes=(1, len(tensor.shape) - 1))
        if self.activation in BOUNDED:
            legal = legal._replace(largest=min(legal.largest, math.sqrt(SATURATING) if together else SATURATING))
        return legal

    def exact_on_integers(self) -> bool:
        return not self.quantised and self.activation in CLAMPS and (self.terms() + 1) * INTEGER_PEAK**2 <= 2**24

    def output_range(self) -> tuple[float, float]:
        mean, deviation = self._sum_moments()
        unit = self.quant("x").scale * max(self.quant("w").scales)
        low, high = ((mean + side * quant.SIGMAS * deviation) * unit for side in (-1, 1))
        if self.activation not in CLAMPS:
            reached = activated(self.activation, np.linspace(low, high, 65), self.slope)
            return float(reached.min()), float(reached.max())
        floor, ceiling = CLAMPS[self.activation]
        return max(low, floor), min(high, ceiling)

    def default_quant(self, name: str) -> Quant:
        if name != "w":
            return super().default_quant(name)
        scale = 2.0 ** -round(4.5 + math.log2(self.terms()) / 2)  # sums of about 2, as for the float types
        if not self.per_channel:
            return Quant((scale,), 0 if self.dtype_of("w").limits[0] else _UINT8_WEIGHT_ZERO_POINT)
        cycle = tuple(scale * factor for factor in _SCALE_CYCLE)
        return Quant((cycle * (self.filters // len(cycle) + 1))[: self.filters], 0)

    def quant_from_range(self, name: str, low: float, high: float) -> Quant:
        if name == "w" and self.per_channel:
            return Quant((quant.single(max(-low, high) / self.dtype_of(name).limits[1]),), 0)
        return super().quant_from_range(name, low, high)

    def multipliers(self) -> Array:
        """Returns, for each output channel, the steps of y that one unit of the integer sum is worth."""
        scales = self.quant("x").scale * np.array(self.quant("w").scales) / self.scale("y")
        return np.broadcast_to(scales, self.filters)

    def _bias(self, values: Arrays, y: Array) -> Array | float:
        return values["bias"].reshape(-1, *(1,) * (y.ndim - 2)) if self.bias else 0.0

    def _sum_moments(self) -> tuple[float, float]:
        return quant.product_moments(self.offsets("x"), self.offsets("w", constant=True), self.terms())

    @model_validator(mode="after")
    def _weights_follow_the_type(self) -> Self:
        self.unset(w_dtype=self.dtype, slope=SLOPES.get(self.activation, ...))
        if self.per_channel and self.w_zero_point:
            raise Conflict("int8 weights are symmetric: leave w_zero_point out", "w_zero_point", "dtype")
        if self.per_channel and self.filters > 2**20:
            raise Conflict("int8 allows at most 1,048,576 output channels, each with its own scale", "dtype")
        if self.w_scale and len(self.w_scale) not in (1, self.filters if self.per_channel else 1):
            raise Conflict(
                f"w_scale has {len(self.w_scale)} values; give one, or for int8 one for each of the "
                f"{self.filters} output channels",
                *("w_scale", "dtype"),
            )
        return self
