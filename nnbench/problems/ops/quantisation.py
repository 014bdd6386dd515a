"""The scales and zero points of an op's tensors: its parameters for them, and their defaults."""

from functools import cache
from typing import Self

from pydantic import model_validator

from nnbench.problems.tensor_problem import TensorProblem
from nnbench.support.schema import Conflict, Schema
from nnbench.tensors import quant
from nnbench.tensors.dtypes import DType
from nnbench.tensors.quant import Quant, Range, Scale, ZeroPoint

_INPUT_SCALE = 2.0**-7
_INPUT_ZERO_POINT = 119
"""An input spans about -1 to 1 by default. It is off centre, so that a forgotten zero point shows."""


class QuantisedXY(Schema):
    x_scale: Scale = None
    x_zero_point: ZeroPoint = None
    x_range: Range = None
    y_scale: Scale = None
    y_zero_point: ZeroPoint = None
    y_range: Range = None


class Quantisable(TensorProblem):
    """A tensor can be quantised if there are parameters for its scale, its zero point and its range."""

    @property
    def copies(self) -> bool:
        return self.only_selects() and (not self.quantised or self.quant("x") == self.quant("y"))

    def can_be_quantised(self) -> bool:
        """Tells whether an op that has scales and zero points can use them with its other parameters."""
        return True

    def output_range(self) -> tuple[float, float] | None:
        """Returns the real values that generated inputs lead to, or None where y is quantised as x is."""
        return None

    @property
    def quantised(self) -> bool:
        return self.dtype.is_integer and bool(quantised_tensors(type(self)))

    def dtype_of(self, name: str) -> DType:
        """An op's `w_dtype` and `y_dtype`, if it has them, give those tensors another type than x."""
        own: DType | None = vars(self).get(f"{name}_dtype")  # pydantic is slow to find that an attribute is missing
        return own or self.dtype

    def is_quantised(self, name: str) -> bool:
        return self.dtype_of(name).is_integer and name in quantised_tensors(type(self))

    def quant(self, name: str) -> Quant:
        """Returns a tensor's quantisation: what the user gave, completed by the defaults."""
        scale, zero_point = getattr(self, f"{name}_scale"), getattr(self, f"{name}_zero_point")
        if scale is None or zero_point is None:
            default = self.default_quant(name)
            scale = default.scales if scale is None else scale
            zero_point = default.zero_point if zero_point is None else zero_point
        return Quant(scale if isinstance(scale, tuple) else (scale,), zero_point)

    def scale(self, name: str) -> float:
        """Returns what one stored unit of a tensor stands for, which is 1 in a float type."""
        return self.quant(name).scale if self.is_quantised(name) else 1.0

    def default_quant(self, name: str) -> Quant:
        if name != "y":
            return Quant((_INPUT_SCALE,), _INPUT_ZERO_POINT + self.dtype_of(name).limits[0])
        if (reach := self.output_range()) is None:
            return self.quant("x")
        return quant.from_range(min(reach[0], 0.0), max(reach[1], 1e-12), self.dtype_of(name))

    def quant_from_range(self, name: str, low: float, high: float) -> Quant:
        return quant.from_range(low, high, self.dtype_of(name))

    def offsets(self, name: str, constant: bool = False) -> tuple[int, int]:
        """Returns the range of a generated tensor's stored values, less its zero point."""
        given = self.quant(name)
        low, high = quant.drawn_range(given, self.dtype_of(name), constant)
        return low - given.zero_point, high - given.zero_point

    @model_validator(mode="after")
    def _resolve_quantisation(self) -> Self:
        """Turns ranges into scales and zero points. A float type drops all three, so one sweep can mix types."""
        values = vars(self)
        for name in quantised_tensors(type(self)):
            scale, zero_point, span = keys = [f"{name}_{suffix}" for suffix in quant.SUFFIXES]
            if not self.is_quantised(name):
                values.update(dict.fromkeys(keys))
                continue
            if values[span] is not None:
                if values[scale] is not None or values[zero_point] is not None:
                    raise Conflict(f"give {span}, or {scale} and {zero_point}, not both", *keys)
                derived = self.quant_from_range(name, *values[span])
                per_channel = type(self).model_fields[scale].annotation != float | None
                values[scale] = derived.scales if per_channel else derived.scale
                values[zero_point], values[span] = derived.zero_point, None
            low, high = (dtype := self.dtype_of(name)).limits
            if values[zero_point] is not None and not low <= values[zero_point] <= high:
                raise Conflict(f"{zero_point} must be from {low} to {high} for {dtype}", zero_point, "dtype")
        return self


@cache
def quantised_tensors(op: type[Quantisable]) -> tuple[str, ...]:
    return tuple(key.removesuffix("_zero_point") for key in op.model_fields if key.endswith("_zero_point"))
