"""The fully connected layer."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from nnbench import schema
from nnbench.errors import InputError
from nnbench.ops.tensor import Array, Tensor
from nnbench.ops.weighted import Weighted
from nnbench.schema import Size

_FLATTENED = {"channels": "CK_IN_SHAPE_", "out_channels": "CK_OUT_SHAPE_"}


class Dense(Weighted):
    """A fully connected layer: y = activation(x @ w.T + bias)."""

    name = "dense"
    example: ClassVar[dict[str, Any]] = {"channels": 2048, "out_channels": 1000}
    ck_variables: ClassVar[dict[str, str]] = {"CK_IN_SHAPE_N": "batch"} | {
        prefix + axis: key for key, prefix in _FLATTENED.items() for axis in "CHW"
    }

    batch: Size = Field(1, description="rows of x")
    channels: Size = Field(description="inputs to each row")
    out_channels: Size = Field(description="outputs of each row")

    @property
    def filters(self) -> int:
        return self.out_channels

    def inputs(self) -> list[Tensor]:
        return [self.tensor("x", self.batch, self.channels), *self.constants(self.channels)]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.out_channels)

    def terms(self) -> int:
        return self.channels

    def contract(self, x: Array, w: Array) -> Array:
        y: Array = x @ w.T
        return y

    @classmethod
    def from_ck(cls, environ: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        """ck-nntest gives a shape, which is flattened. A height or width without channels is meant for another op."""
        values = super().from_ck(environ)
        for key, prefix in _FLATTENED.items():
            values.pop(key, None)
            if prefix + "C" in environ:
                pixels = math.prod(_size(environ, prefix + axis) for axis in "HW")
                text = environ[prefix + "C"] if pixels == 1 else str(pixels * _size(environ, prefix + "C"))
                values[key] = prefix + "C", text
        return values

    def to_ck(self) -> dict[str, str]:
        return super().to_ck() | {prefix + axis: "1" for prefix in _FLATTENED.values() for axis in "HW"}


def _size(environ: Mapping[str, str], variable: str) -> int:
    try:
        return schema.integer(environ.get(variable, 1), 1)
    except ValueError as error:
        raise InputError(f"{variable}: {error} (dense multiplies it into its channels)") from None
