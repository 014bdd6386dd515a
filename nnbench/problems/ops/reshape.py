"""A change of shape, which in NHWC moves every element."""

import math
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.movement import Movement
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support.schema import Conflict, Size
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Reshape(Movement, QuantisedXY, ImageOp):
    """A copy into another shape, with the elements in NCHW's order."""

    name = "reshape"
    uses_array_api = True
    example: ClassVar = {"channels": 256, "height": 28, "width": 28} | {
        "out_channels": 64,
        "out_height": 56,
        "out_width": 56,
    }

    out_channels: Size = Field(description="output channels")
    out_height: Size = Field(description="output height")
    out_width: Size = Field(description="output width")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        total = sizes["channels"] * sizes["height"] * sizes["width"]
        height = math.gcd(total, sizes["out_height"])
        width = math.gcd(total // height, sizes["out_width"])
        return {"out_channels": total // height // width, "out_height": height, "out_width": width}

    def output(self) -> Tensor:
        return self.image("y", self.out_channels, self.out_height, self.out_width)

    def reference(self, values: Arrays) -> Array:
        return values["x"].reshape(self.batch, self.out_channels, self.out_height, self.out_width)

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        before, after = self.channels * self.height * self.width, self.out_channels * self.out_height * self.out_width
        if before != after:
            raise Conflict(
                f"an input image has {before:,} elements and an output image {after:,}; make them equal",
                *("channels", "height", "width", "out_channels", "out_height", "out_width"),
            )
        return self
