"""A change of type, which covers quantising and its reverse."""

import math
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.tensors.dtypes import DTYPES, FLOAT16, FLOAT32, DType, OptionalType
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Cast(ShapedOp):
    """A copy into another type. To or from uint8 or int8, it quantises or dequantises."""

    name = "cast"
    uses_array_api = True
    example: ClassVar = {"shape": "1024x4096"}
    pointwise = takes_float8 = True
    row_axes = ()
    choices: ClassVar = ShapedOp.choices | {"y_dtype": DTYPES}

    y_dtype: OptionalType = Field(None, description="float16 from float32, and float32 from any other")

    def dtype_of(self, name: str) -> DType:
        return self.y_dtype or self._usual if name == "y" else self.dtype

    def implied(self) -> dict[str, Any]:
        return {"y_dtype": self._usual.name}

    def output(self) -> Tensor:
        return self.tensor("y", *self.shape)

    def cuts(self) -> list[Cut]:
        return self.cuts_along(range(len(self.shape)))

    def reference(self, values: Arrays) -> Array:
        return values["x"]

    def magnitude(self, values: Arrays, y: Array) -> Array | float:
        return abs(y) / 6 if self.quantised else 0.0

    def output_range(self) -> tuple[float, float]:
        if self.dtype.is_float:
            return -0.9 * math.sqrt(3), math.sqrt(3)  # a few saturate
        low, high = (each * self.scale("x") for each in self.offsets("x"))
        return 1.5 * low, 0.9 * high

    @property
    def _usual(self) -> DType:
        return FLOAT16 if self.dtype == FLOAT32 else FLOAT32

    @model_validator(mode="after")
    def _drop_the_default(self) -> Self:
        self.unset(y_dtype=self._usual)
        return self
