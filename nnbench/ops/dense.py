"""The fully connected layer."""

from typing import Any, ClassVar

from pydantic import Field

from nnbench.ops.tensor import Array, Tensor
from nnbench.ops.weighted import Weighted
from nnbench.schema import Size


class Dense(Weighted):
    """A fully connected layer: y = activation(x @ w.T + bias)."""

    name = "dense"
    example: ClassVar[dict[str, Any]] = {"channels": 2048, "out_channels": 1000}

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
