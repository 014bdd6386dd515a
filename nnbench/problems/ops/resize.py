"""Bilinear and nearest-neighbour resizing."""

import math
from fractions import Fraction
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support.schema import Size, choice
from nnbench.tensors.array_api import beside, namespace
from nnbench.tensors.tensor import Array, Arrays, Tensor

Interpolation = Literal["bilinear", "nearest"]
Coords = Literal["half_pixel", "align_corners", "asymmetric"]


class Sampling(NamedTuple):
    """Output i lies at input (i * step + start) / parts. Backends use these whole numbers, so ties are exact."""

    size: int
    out: int
    step: int
    start: int
    parts: int

    def neighbours(self) -> tuple[Array, Array, Array]:
        """Returns the inputs before and after each output, and the weight of the second."""
        before, rest = np.divmod(np.maximum(np.arange(self.out) * self.step + self.start, 0), self.parts)
        return before, np.minimum(before + 1, self.size - 1), rest / self.parts

    def nearest(self) -> Array:
        before, after, weight = self.neighbours()
        return np.where(weight > 0.5, after, before)


class Resize(QuantisedXY, ImageOp):
    """Resizing, as ONNX's Resize: no antialiasing, and nearest rounds a tie down."""

    name = "resize"
    uses_array_api = True
    example: ClassVar = {"channels": 64, "height": 56, "width": 56, "out_height": 112, "out_width": 112}

    out_height: Size = Field(description="output height")
    out_width: Size = Field(description="output width")
    interpolation: Annotated[Interpolation, choice(Interpolation)] = Field(
        "bilinear", description="bilinear or nearest"
    )
    coords: Annotated[Coords, choice(Coords)] = Field(
        "half_pixel", description="half_pixel, align_corners or asymmetric"
    )

    def output(self) -> Tensor:
        return self.image("y", self.channels, self.out_height, self.out_width)

    def cuts(self) -> list[Cut]:
        return [*super().cuts(), self.cut("channels", x=1, y=1)]

    def flops(self) -> int:
        return 0 if self.only_selects() else 9 * self.output().size

    def least_work(self) -> tuple[float, float]:
        x, y = self.inputs()[0], self.output()
        return 0.0, min(x.nbytes, y.nbytes) + y.nbytes

    def only_selects(self) -> bool:
        return self.interpolation == "nearest"

    def samplings(self) -> tuple[Sampling, Sampling]:
        return self._sampling(self.height, self.out_height), self._sampling(self.width, self.out_width)

    def _sampling(self, size: int, out: int) -> Sampling:
        ratio = {
            "half_pixel": (2 * size, size - out, 2 * out),
            "align_corners": (size - 1, 0, max(out - 1, 1)),
            "asymmetric": (size, 0, out),
        }[self.coords]
        return Sampling(size, out, *(term // math.gcd(*ratio) for term in ratio))

    def reference(self, values: Arrays) -> Array:
        xp = namespace(y := values["x"])
        for axis, out in ((2, self.out_height), (3, self.out_width)):
            places = [self._place(index, y.shape[axis], out) for index in range(out)]
            if self.interpolation == "nearest":
                y = xp.take(y, beside([math.ceil(place - Fraction(1, 2)) for place in places], y), axis=axis)
                continue
            share = beside([float(place % 1) for place in places], y).reshape(-1, *(1,) * (3 - axis))
            low, high = (
                xp.take(y, beside(list(map(bound, places)), y), axis=axis) for bound in (math.floor, math.ceil)
            )
            y = (1 - share) * low + share * high
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        # A library finds a pixel's place in float32, so its weights are only as good as U times that place.
        rows, columns = np.linspace(0, self.height, self.out_height), np.linspace(0, self.width, self.out_width)
        peak = namespace(y).max(abs(values["x"]), axis=(2, 3), keepdims=True)
        return peak * beside(1 + np.add.outer(rows, columns) / 2, y)

    def _place(self, index: int, size: int, out: int) -> Fraction:
        if self.coords == "align_corners":
            return Fraction(index * (size - 1), out - 1) if out > 1 else Fraction(0)
        half = Fraction(1 if self.coords == "half_pixel" else 0, 2)
        return min(max((index + half) * size / out - half, Fraction(0)), Fraction(size - 1))
