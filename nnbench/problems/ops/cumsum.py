"""Running sums."""

import math
from typing import ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.shaped import AxisNumber, ShapedOp
from nnbench.tensors.array_api import namespace
from nnbench.tensors.generate import INTEGER_PEAK
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Cumsum(ShapedOp):
    """Each element of y is the sum of those of x along one axis, up to its own place and with it."""

    name = "cumsum"
    uses_array_api = True
    example: ClassVar = {"shape": "4x32000"}
    choices: ClassVar = ShapedOp.choices | {"axis": (-1, -1, 0, 1, 2)}

    axis: AxisNumber = Field(-1, description="along which the sums run")

    @property
    def row_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.axis % len(self.shape),)

    def output(self) -> Tensor:
        return self.tensor("y", *self.shape)

    def can_be_quantised(self) -> bool:
        return False

    def cuts(self) -> list[Cut]:
        return self.cuts_along(self.other_axes(*self.row_axes))

    def terms(self) -> int:
        return self.shape[self.axis]

    def fewest_terms(self) -> int:
        return 1

    def flops(self) -> int:
        return math.prod(self.shape)

    def reference(self, values: Arrays) -> Array:
        return namespace(values["x"]).cumulative_sum(values["x"], axis=self.axis)

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self.reference({"x": abs(values["x"])})

    def gain(self) -> float:
        return super().gain() * self.terms()

    def exact_on_integers(self) -> bool:
        return not self.sum_type.is_narrow_float and self.terms() * INTEGER_PEAK <= 2**24

    @model_validator(mode="after")
    def _has_the_axis(self) -> Self:
        """The last axis is -1, however it was written."""
        (axis,) = self.normalised_axes("axis", self.axis)
        vars(self)["axis"] = axis if axis < len(self.shape) - 1 else -1
        return self
