"""The fully connected layer, also with integer weights under a float x."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.product import ProductOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support import schema
from nnbench.support.schema import Conflict, Size
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import FLOAT32, FLOATS, INT8, UINT8, DType
from nnbench.tensors.formats import BlockFormat
from nnbench.tensors.tensor import Array, Arrays, Tensor

_LEVELS = UINT8.limits[1]
_NEAR_A_TIE = 8 * _LEVELS * FLOAT32.unit_roundoff
"""float32 may misplace an element of x by this many steps as it is quantised."""
_DEVIATIONS = 4.0
REDUCED_RANGE = 64


class Dense(Weighted):
    """A fully connected layer: y = activation(x @ w.T + bias)."""

    name = "dense"
    example: ClassVar = {"channels": 2048, "out_channels": 1000}
    choices: ClassVar = Weighted.choices | {
        "w_dtype": (None, None, None, "int8", "uint8", "int4", "int4"),
        "group_size": (None, 1, 3, 8, 16, 32, 32, 64),
        "dynamic": (None, None, None, True),
    }

    batch: Size = Field(1, description="rows of x")
    channels: Size = Field(description="inputs to each row")
    out_channels: Size = Field(description="outputs of each row")
    group_size: Size | None = Field(
        None, description="with a float x and integer weights, those along a row that share a scale (all)"
    )
    dynamic: Annotated[bool | None, schema.optional(schema.boolean)] = Field(
        None, description="quantise a float x at run time, as ONNX's DynamicQuantizeLinear does"
    )
    w_reduced: Annotated[bool | None, schema.optional(schema.boolean)] = Field(
        None,
        description="with dynamic, int8 weights lie from -64 to 64, as a quantiser's reduce_range leaves them",
    )

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        group = sizes["group_size"] if sizes["w_dtype"] and sizes["group_size"] else 1
        return {"channels": sizes["channels"] + -sizes["channels"] % group}

    @property
    def scaled_weights(self) -> bool:
        """It says whether w holds plain integers, which stand for `(w - w_offset) * w_scales`."""
        return self.dtype in FLOATS and self.dtype_of("w").is_integer

    @property
    def w_format(self) -> BlockFormat | None:
        """It is the format of weights that hold their own scales."""
        return self.w_dtype if self.dtype in FLOATS and isinstance(self.w_dtype, BlockFormat) else None

    @property
    def compressed_weights(self) -> bool:
        return bool(self.scaled_weights or self.w_format)

    @property
    def w_offset(self) -> int:
        return (sum(self.dtype_of("w").limits) + 1) // 2

    @property
    def group_length(self) -> int:
        return self.group_size or self.channels

    @property
    def product_type(self) -> DType:
        return INT8 if self.dynamic else self.dtype

    def dtype_of(self, name: str) -> DType:
        return self.w_dtype or INT8 if name == "w" and self.dynamic else super().dtype_of(name)

    def implied(self) -> dict[str, Any]:
        scaled = {"w_dtype": self.dtype_of("w").name, "group_size": self.channels} if self.scaled_weights else {}
        return super().implied() | scaled

    def unsupported_reason(self) -> str:
        if self.dynamic and (self.group_size or self.dtype_of("w") not in (INT8, UINT8)):
            return "dynamic quantisation takes 8-bit weights, with one scale for each row"
        return ProductOp.unsupported_reason(self) if self.compressed_weights else super().unsupported_reason()

    def inputs(self) -> list[Tensor]:
        x, (w, *bias) = self.tensor("x", self.batch, self.channels), self.constants(self.channels)
        if self.w_format:
            w = replace(w, shape=self.w_format.stored_shape(w.shape))
        if not self.scaled_weights:
            return [x, w, *bias]
        shape = self.out_channels, self.channels // self.group_length
        scales = self.tensor("w_scales", *shape, constant=True, domain=self._as_scales)
        bounds = (-REDUCED_RANGE, REDUCED_RANGE) if self.w_reduced else w.dtype.limits
        return [x, replace(w, bounds=bounds), scales, *bias]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.out_channels)

    def cuts(self) -> list[Cut]:
        """A dynamic scale depends on every row."""
        rows = [] if self.dynamic else [self.cut("batch", x=0, y=0)]
        return [*rows, self.cut("out_channels", w=0, w_scales=0, bias=0, y=1)]

    def terms(self) -> int:
        return self.channels

    def contract(self, x: Array, w: Array) -> Array:
        y: Array = x @ w.T
        return y

    def reference(self, values: Arrays) -> Array:
        return super().reference(self._operands(values))

    def magnitude(self, values: Arrays, y: Array) -> Array:
        operands = self._operands(values)
        size = super().magnitude(operands, y)
        if not self.dynamic:
            return size
        # An element that lies on a tie may go to either step.
        steps, step = _dynamic_steps(values["x"])
        tied = abs(steps % 1 - 0.5) < _NEAR_A_TIE
        slip = 1.5 * step * self.contract(namespace(y).astype(tied, y.dtype), abs(operands["w"]))
        return size + slip / (SUM_ERROR * FLOAT32.unit_roundoff)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        if not self.compressed_weights:
            return super().staged(values, y)
        # A library may round each weight to x's type once it is scaled. Those errors are independent.
        operands = self._operands(values)
        spread = namespace(y).sqrt(self.contract(operands["x"] ** 2, operands["w"] ** 2))
        return super().staged(values, y) + _DEVIATIONS * spread

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal._replace(row_axes=(1, 0)) if self.dynamic and tensor.name == "x" else legal

    def exact_on_integers(self) -> bool:
        return not self.compressed_weights and super().exact_on_integers()

    def _operands(self, values: Arrays) -> Arrays:
        if not self.scaled_weights:
            return values
        w = (values["w"] - self.w_offset).reshape(*values["w_scales"].shape, -1) * values["w_scales"][..., None]
        x = values["x"]
        if self.dynamic:
            steps, step = _dynamic_steps(x)
            xp, zero_point = namespace(x), round(-min(float(steps.min()), 0), 0)
            x = (xp.clip(xp.round(steps) + zero_point, 0, _LEVELS) - zero_point) * step
        return values | {"x": x, "w": w.reshape(values["w"].shape)}

    def _as_scales(self, drawn: Array) -> Array:
        """Makes scales that differ up to fourfold, so that a neighbour's shows, and give sums of the usual size."""
        deviation = 2 ** self.dtype_of("w").bits / math.sqrt(12)
        usual = max(2 / math.sqrt(self.channels) / deviation, 2 * self.dtype.smallest_normal)
        xp = namespace(drawn)
        return xp.exp2(xp.clip(drawn / 2, -1, 1)) * usual

    @model_validator(mode="after")
    def _groups_divide(self) -> Self:
        self.unset(dynamic=False if self.dtype in FLOATS else ...)
        self.unset(group_size=self.channels if self.scaled_weights else ..., w_dtype=INT8 if self.dynamic else None)
        self.unset(w_reduced=False if self.dynamic and self.dtype_of("w") == INT8 else ...)
        self.require_divides("group_size", "channels")
        if self.w_format and self.channels % (size := self.w_format.block_size):
            raise Conflict(f"{self.w_format} needs a multiple of {size} channels", "w_dtype", "channels")
        return self


def _dynamic_steps(x: Array) -> tuple[Array, float]:
    """Returns x in steps of the scale that spreads its range and zero over 256 levels, and that scale."""
    step = (max(float(x.max()), 0) - min(float(x.min()), 0)) / _LEVELS or 1.0
    return x / step, step
