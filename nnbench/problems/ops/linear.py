"""What `dense` and `moe_dense` share: x times the transpose of w, where either may be stored with scales."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.product import ProductOp
from nnbench.support.schema import Conflict, OptionalSize, Size
from nnbench.tensors.array_api import namespace
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import FLOAT8, FLOAT16, FLOAT32, FLOATS, INT8
from nnbench.tensors.formats import WeightType, block_formats
from nnbench.tensors.tensor import Array, Arrays, Tensor

_DEVIATIONS = 4.0
_SMALLEST_STEP = 2.0**-18
"""The largest code, times the error of a float16 scale that is denormal, is below this."""
_FLOAT8_SPREAD = 16.0
"""Weights that have scales use much of float8's range."""


class Linear(ProductOp):
    features: ClassVar[tuple[str, ...]] = ("scale_block",)
    choices: ClassVar = ProductOp.choices | {
        "w_dtype": (*(None, None, None, "int8", "uint8", "int4", "int4") * 3, *block_formats()),
        "group_size": (None, 1, 3, 8, 16, 32, 32, 64),
        "scale_block": (None, None, 4, 16, 128),
    }

    channels: Size = Field(description="inputs to each row")
    out_channels: Size = Field(description="outputs of each row")
    w_dtype: WeightType = Field(None, description="the weights' type or block format, if it is not the type of x")
    group_size: Size | None = Field(
        None, description="with a float x and integer weights, those along a row that share a scale (all)"
    )
    scale_block: OptionalSize = Field(
        None, description="with float8, a run of so many elements of x has a scale, and so has a square of w"
    )

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        blocks = {each.name: each.block_size for each in block_formats()}
        group = blocks.get(sizes["w_dtype"], sizes["group_size"]) if sizes["w_dtype"] else None
        group = group or (sizes["dtype"] == FLOAT8 and sizes["scale_block"]) or 1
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

    def implied(self) -> dict[str, Any]:
        scaled = {"w_dtype": self.dtype_of("w").name, "group_size": self.channels} if self.scaled_weights else {}
        return super().implied() | scaled

    def terms(self) -> int:
        return self.channels

    def stored(self, x: Tensor, w: Tensor) -> list[Tensor]:
        """Given the operands as plain numbers, it returns them as they are stored, and then any scales."""
        if self.w_format:
            return [x, replace(w, shape=self.w_format.stored_shape(w.shape))]
        if self.scaled_weights:
            shape = *w.shape[:-1], self.channels // self.group_length
            scales = self.tensor("w_scales", *shape, constant=True, domain=self._as_weight_scales)
            return [x, replace(w, bounds=w.dtype.limits), scales]
        if not (block := self.scale_block):
            return [x, w]
        runs, squares = self.channels // block, (*w.shape[:-2], -(-self.out_channels // block))
        x_scales = Tensor("x_scales", (x.shape[0], runs), FLOAT32, domain=_as_scales)
        w_scales = Tensor("w_scales", (*squares, runs), FLOAT32, constant=True, domain=self._as_weight_scales)
        return [x, replace(w, spread=_FLOAT8_SPREAD), x_scales, w_scales]

    def dequantised(self, values: Arrays) -> Arrays:
        """Returns the inputs with the numbers that x and w stand for. A block format has been decoded already."""
        x, w = values["x"], values["w"]
        if self.scaled_weights:
            return values | {"w": _scaled(w - self.w_offset, values["w_scales"])}
        if not self.scale_block:
            return values
        by_row = namespace(w).repeat(values["w_scales"], self.scale_block, axis=-2)[..., : self.out_channels, :]
        return values | {"x": _scaled(x, values["x_scales"]), "w": _scaled(w, by_row)}

    def output_cuts(self, **axes: int) -> list[Cut]:
        """Cuts along the output channels, which are these axes, but never through a square that shares a scale."""
        if self.out_channels % (block := self.scale_block or 1):
            return []
        return [Cut(self.out_channels // block, axes, lambda n: self.model_copy(update={"out_channels": n * block}))]

    @abstractmethod
    def summed(self, values: Arrays, changed: Callable[[Array], Array]) -> Array:
        """Returns the products of x and w, once each has been dequantised and then `changed`."""

    def rounded_weights(self, values: Arrays) -> Array | float:
        """A library may round each weight to x's type once it is scaled. This sizes those independent errors."""
        return _DEVIATIONS * self.summed(values, lambda x: x * x) ** 0.5 if self.compressed_weights else 0.0

    def quantising_error(self, values: Arrays, block: int, independent: bool) -> Array:
        """Bounds what y loses if x is rounded to 8 bits, with a float16 scale and sum for each `block` of it.

        There is no bound for a row in which such a sum could overflow.
        """
        xp, sizes = namespace(values["x"]), abs(values["x"]).reshape(-1, block)
        half_step = xp.max(sizes, axis=1, keepdims=True) / (2 * INT8.limits[1]) + _SMALLEST_STEP
        lost = xp.minimum(sizes, half_step) + 2 * FLOAT16.unit_roundoff * sizes
        lost = xp.where(sizes.sum(1, keepdims=True) > FLOAT16.largest, math.inf, lost)
        errors = values | {"x": lost.reshape(-1, self.channels)}
        if independent:
            return 1.5 * _DEVIATIONS * self.summed(errors, lambda x: x * x) ** 0.5
        return self.summed(errors, abs)

    def _as_weight_scales(self, drawn: Array) -> Array:
        """They give sums of the usual size."""
        if self.scale_block:
            return _as_scales(drawn) * (2 / math.sqrt(self.channels) / _FLOAT8_SPREAD)
        deviation = 2 ** self.dtype_of("w").bits / math.sqrt(12)
        return _as_scales(drawn) * max(2 / math.sqrt(self.channels) / deviation, 2 * self.dtype.smallest_normal)

    @model_validator(mode="after")
    def _groups_divide(self) -> Self:
        self.unset(w_dtype=self.dtype, scale_block=None if self.dtype == FLOAT8 else ...)
        self.unset(group_size=self.channels if self.scaled_weights else ...)
        self.require_divides("group_size", "channels")
        self.require_divides("scale_block", "channels")
        if self.w_format and self.channels % (size := self.w_format.block_size):
            raise Conflict(f"{self.w_format} needs a multiple of {size} channels", "w_dtype", "channels")
        return self


def _as_scales(drawn: Array) -> Array:
    """They differ up to fourfold, so that a neighbour's shows."""
    xp = namespace(drawn)
    return xp.exp2(xp.clip(drawn / 2, -1, 1))


def _scaled(values: Array, scales: Array) -> Array:
    runs: Array = values.reshape(*scales.shape, -1) * scales[..., None]
    return runs.reshape(values.shape)
