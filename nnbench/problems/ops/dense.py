"""The fully connected layer, also with compressed weights under a float x."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.linear import Linear
from nnbench.problems.ops.product import ProductOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support import schema
from nnbench.support.schema import Size
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import FLOAT32, FLOATS, INT8, UINT8, DType
from nnbench.tensors.tensor import Array, Arrays, Tensor

_LEVELS = UINT8.limits[1]
_NEAR_A_TIE = 8 * _LEVELS * FLOAT32.unit_roundoff
"""float32 may misplace an element of x by this many steps as it is quantised."""
REDUCED_RANGE = 64


class Dense(Linear, Weighted):
    """A fully connected layer: y = activation(x @ w.T + bias)."""

    name = "dense"
    example: ClassVar = {"channels": 2048, "out_channels": 1000}
    choices: ClassVar = Weighted.choices | Linear.choices | {"dynamic": (None, None, None, True)}

    batch: Size = Field(1, description="rows of x")
    dynamic: Annotated[bool | None, schema.optional(schema.boolean)] = Field(
        None, description="quantise a float x at run time, as ONNX's DynamicQuantizeLinear does"
    )
    w_reduced: Annotated[bool | None, schema.optional(schema.boolean)] = Field(
        None,
        description="with dynamic, int8 weights lie from -64 to 64, as a quantiser's reduce_range leaves them",
    )

    @property
    def product_type(self) -> DType:
        return INT8 if self.dynamic else self.dtype

    def dtype_of(self, name: str) -> DType:
        return self.w_dtype or INT8 if name == "w" and self.dynamic else super().dtype_of(name)

    def unsupported_reason(self) -> str:
        if self.dynamic and (self.group_size or self.dtype_of("w") not in (INT8, UINT8)):
            return "dynamic quantisation takes 8-bit weights, with one scale for each row"
        return ProductOp.unsupported_reason(self) if self.compressed_weights else super().unsupported_reason()

    def inputs(self) -> list[Tensor]:
        w, *bias = self.constants(self.channels)
        x, w, *scales = self.stored(self.tensor("x", self.batch, self.channels), w)
        return [x, replace(w, bounds=(-REDUCED_RANGE, REDUCED_RANGE)) if self.w_reduced else w, *scales, *bias]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.out_channels)

    def cuts(self) -> list[Cut]:
        """A dynamic scale depends on every row."""
        rows = [] if self.dynamic else [self.cut("batch", x=0, x_scales=0, y=0)]
        return rows + self.output_cuts(w=0, w_scales=0, bias=0, y=1)

    def contract(self, x: Array, w: Array) -> Array:
        y: Array = x @ w.T
        return y

    def reference(self, values: Arrays) -> Array:
        return super().reference(self.dequantised(values))

    def magnitude(self, values: Arrays, y: Array) -> Array:
        operands = self.dequantised(values)
        size = super().magnitude(operands, y)
        if not self.dynamic:
            return size
        # An element that lies on a tie may go to either step.
        steps, step = _dynamic_steps(values["x"])
        tied = abs(steps % 1 - 0.5) < _NEAR_A_TIE
        slip = 1.5 * step * self.contract(namespace(y).astype(tied, y.dtype), abs(operands["w"]))
        return size + slip / (SUM_ERROR * FLOAT32.unit_roundoff)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        return super().staged(values, y) + self.rounded_weights(values)

    def summed(self, values: Arrays, changed: Callable[[Array], Array]) -> Array:
        operands = self.dequantised(values)
        return self.contract(changed(operands["x"]), changed(operands["w"]))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal._replace(row_axes=(1, 0)) if self.dynamic and tensor.name == "x" else legal

    def exact_on_integers(self) -> bool:
        return not (self.compressed_weights or self.scale_block) and super().exact_on_integers()

    def dequantised(self, values: Arrays) -> Arrays:
        if not self.dynamic:
            return super().dequantised(values)
        steps, step = _dynamic_steps(values["x"])
        xp, zero_point = namespace(steps), round(-min(float(steps.min()), 0), 0)
        x = (xp.clip(xp.round(steps) + zero_point, 0, _LEVELS) - zero_point) * step
        return super().dequantised(values) | {"x": x}

    @model_validator(mode="after")
    def _only_floats_are_dynamic(self) -> Self:
        self.unset(dynamic=False if self.dtype in FLOATS else ...)
        self.unset(w_dtype=INT8 if self.dynamic else None)
        self.unset(w_reduced=False if self.dynamic and self.dtype_of("w") == INT8 else ...)
        return self


def _dynamic_steps(x: Array) -> tuple[Array, float]:
    """Returns x in steps of the scale that spreads its range and zero over 256 levels, and that scale."""
    step = (max(float(x.max()), 0) - min(float(x.min()), 0)) / _LEVELS or 1.0
    return x / step, step
