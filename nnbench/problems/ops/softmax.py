"""Softmax over channels."""

import math
from typing import ClassVar

from pydantic import Field

from nnbench.problems.arithmetic import SUM_ERROR, positive_sum_growth
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support.schema import Number, Size
from nnbench.tensors.array_api import namespace
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Softmax(QuantisedXY, ImageOp):
    """Softmax of logit_scale * x, over channels."""

    name = "softmax"
    example: ClassVar = {"channels": 1000}
    row_axes = (1,)
    uses_array_api = True

    height: Size = Field(1, description="input height")
    width: Size = Field(1, description="input width")
    logit_scale: Number = Field(1.0, description="factor on x")

    def inputs(self) -> list[Tensor]:
        return [self.image("x", spread=2.0)]

    def output(self) -> Tensor:
        return self.image("y")

    def terms(self) -> int:
        return self.channels

    def error_growth(self, values: Arrays) -> Array:
        return positive_sum_growth(self._powers(values["x"]), 1, self.sum_type)

    def gain(self) -> float:
        return super().gain() * max(1.0, abs(self.logit_scale))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        lowest = -self.largest_finite() if self.dtype.is_float else 0.0
        masks = (-math.inf, lowest) if self.logit_scale == 1 else (-math.inf,) * (self.logit_scale > 0)
        return super().legal_values(tensor, together)._replace(masks=masks)

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        """Libraries give NaN or zeros for a row that is all -inf."""
        return namespace(exact).isnan(exact)

    def cuts(self) -> list[Cut]:
        return [*super().cuts(), self.cut("height", x=2, y=2), self.cut("width", x=3, y=3)]

    def flops(self) -> int:
        return 5 * self.output().size

    def reference(self, values: Arrays) -> Array:
        y = self._powers(values["x"])
        y /= y.sum(axis=1, keepdims=True)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        # The error of exp grows with its argument, and a scaled logit may be rounded before the peak is taken off.
        reach = -self._below_peak(values["x"])
        if math.frexp(abs(self.logit_scale))[0] != 0.5:
            reach += abs(self.logit_scale * values["x"])
        return namespace(y).where(y > 0, y * (2 + reach / 2), 0.0)

    def hard_magnitude(self, values: Arrays, y: Array) -> Array:
        # A sound kernel may scale and round the logits before it takes their peak off.
        slip = 4 * self.sum_type.unit_roundoff
        moved = self._moved(values["x"], y, slip) / slip * SUM_ERROR / (SUM_ERROR + self.channels)
        return namespace(y).add(2 * y, moved)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        if self.logit_scale == 1 or not self.dtype.is_float:
            return 0.0
        return self._moved(values["x"], y, self.dtype.unit_roundoff) / self.dtype.unit_roundoff

    def default_quant(self, name: str) -> Quant:
        default = super().default_quant(name)
        return Quant((2.0**-6,), default.zero_point) if name == "x" else default

    def output_range(self) -> tuple[float, float]:
        """It ends at the largest probability that evenly drawn logits give. Ending at 1, most outputs would be 0."""
        span = max(1e-6, 255 * self.scale("x") * abs(self.logit_scale))
        return 0.0, min(1.0, 1.1 * span / (self.channels * -math.expm1(-span)))

    def _moved(self, x: Array, y: Array, slip: float) -> Array:
        """Returns how far y may move if each logit is off by this share of itself. Equal ones move alike."""
        xp, logits = namespace(x), self.logit_scale * x
        sizes = xp.maximum(xp.nan_to_num(abs(logits), posinf=0.0), abs(xp.max(logits, axis=1, keepdims=True)))
        most = xp.exp(xp.clip(self._below_peak(x) + 2 * slip * sizes, max=0))
        rise = xp.clip(most * xp.max(y, axis=1, keepdims=True) - y, min=0)
        return xp.maximum(rise, y * rise.sum(axis=1, keepdims=True))

    def _powers(self, x: Array) -> Array:
        return namespace(x).exp(self._below_peak(x))

    def _below_peak(self, x: Array) -> Array:
        logits = self.logit_scale * x
        logits -= namespace(x).max(logits, axis=1, keepdims=True)
        return logits
