"""What the ops that multiply two tensors share, such as an output of another type."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import Op
from nnbench.tensors.dtypes import BFLOAT16, FLOATS, DType, OptionalType
from nnbench.tensors.tensor import Tensor

_MOST_AT_AN_END = 2**14
"""int32 holds a sum of this many of the largest 8-bit products, with a bias."""


class ProductOp(Op):
    multiplies = takes_float8 = takes_extremes = uses_array_api = True
    choices: ClassVar = {"y_dtype": (*[None] * 9, *FLOATS)}

    y_dtype: OptionalType = Field(None, description="a float type for y, if it is not that of the inputs")

    def dtype_of(self, name: str) -> DType:
        """What is added to a product of float8 would lose too much in that type."""
        if name in ("bias", "c") and self.dtype.saturates:
            return self.y_dtype or BFLOAT16
        return super().dtype_of(name)

    def flops(self) -> int:
        return 2 * self.output().size * self.terms()

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        overflows = together and self.dtype.is_integer and self.terms() > _MOST_AT_AN_END
        return super().legal_values(tensor, together)._replace(balanced=overflows)

    def unsupported_reason(self) -> str:
        if self.y_dtype and self.y_dtype not in FLOATS:
            return f"a {self.dtype} {self.name} has no output of {self.y_dtype}; y_dtype may be {', '.join(FLOATS)}"
        return super().unsupported_reason()

    @model_validator(mode="after")
    def _drop_an_equal_type(self) -> Self:
        self.unset(y_dtype=self.dtype)
        return self
