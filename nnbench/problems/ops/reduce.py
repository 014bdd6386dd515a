"""A sum, mean or maximum over some axes."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.shaped import ShapedOp, Signed
from nnbench.support.schema import choice
from nnbench.tensors import quant
from nnbench.tensors.array_api import namespace
from nnbench.tensors.generate import INTEGER_PEAK
from nnbench.tensors.tensor import Array, Arrays, Tensor

Fold = Literal["sum", "mean", "max"]


class Reduce(ShapedOp):
    """The sum, mean or maximum over some axes, which y keeps with a length of 1."""

    name = "reduce"
    uses_array_api = True
    example: ClassVar = {"shape": "8x512x768", "axes": -1}
    choices: ClassVar = ShapedOp.choices | {"axes": (None, (0,), (-1,), (-1,), (1,), (0, 2), (1, 2), (2, 3), (1, 3))}

    axes: Annotated[tuple[int, ...] | None, Signed] = Field(None, description="those that are reduced (all)")
    fn: Annotated[Fold, choice(Fold)] = Field("sum", description="sum, mean or max")

    @property
    def row_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.axes or tuple(range(len(self.shape)))

    def implied(self) -> dict[str, Any]:
        return {"axes": tuple(range(len(self.shape)))}

    def output(self) -> Tensor:
        return self.tensor("y", *(1 if axis in self.row_axes else size for axis, size in enumerate(self.shape)))

    def cuts(self) -> list[Cut]:
        return self.cuts_along(self.other_axes(*self.row_axes))

    def terms(self) -> int:
        return math.prod(self.shape[axis] for axis in self.row_axes)

    def flops(self) -> int:
        return math.prod(self.shape)

    def reference(self, values: Arrays) -> Array:
        y: Array = getattr(namespace(values["x"]), self.fn)(values["x"], axis=self.row_axes, keepdims=True)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self.reference({"x": abs(values["x"])})

    def gain(self) -> float:
        return super().gain() * (self.terms() if self.fn == "sum" else 1)

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        """A softmax that is written out takes the maximum of masked logits."""
        return super().legal_values(tensor, together)._replace(masks=(-math.inf,) * (self.fn == "max"))

    def exact_on_integers(self) -> bool:
        return self.fn == "sum" and not self.sum_type.is_narrow_float and self.terms() * INTEGER_PEAK <= 2**24

    def only_selects(self) -> bool:
        return self.fn == "max"

    def output_range(self) -> tuple[float, float] | None:
        if self.fn == "max":
            return None
        mean, deviation = quant.product_moments(self.offsets("x"), (1, 1), self.terms())
        unit = self.scale("x") / (self.terms() if self.fn == "mean" else 1)
        return (mean - quant.SIGMAS * deviation) * unit, (mean + quant.SIGMAS * deviation) * unit

    @model_validator(mode="after")
    def _has_the_axes(self) -> Self:
        vars(self)["axes"] = tuple(sorted(self.normalised_axes("axes", *self.row_axes)))
        self.unset(**self.implied())
        return self
