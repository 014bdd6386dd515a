"""Maximum and average pooling."""

import math
from functools import reduce
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.problems.ops.window import DEPTHS, Axis, WindowOp, each_axis, sizes_so_far
from nnbench.support import schema
from nnbench.support.schema import Conflict, Flag, choice
from nnbench.tensors.array_api import beside, namespace
from nnbench.tensors.tensor import Array, Arrays, Tensor

Mode = Literal["max", "avg"]


class Pool(QuantisedXY, WindowOp):
    """Pooling, as ONNX's MaxPool and AveragePool."""

    name = "pool"
    uses_array_api = True
    example: ClassVar = {"channels": 64, "height": 112, "width": 112, "kernel": 3}
    choices: ClassVar = DEPTHS

    kernel: tuple[int, ...] = Field(description="window size, or global")
    mode: Annotated[Mode, choice(Mode)] = Field("max", description="max or avg")
    ceil: Flag = Field(False, description="keep a last window that overhangs the padding")
    count_pad: Flag = Field(False, description="padding counts in an average's divisor")

    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis._replace(ceil=self.ceil) for axis in super().axes())

    def output(self) -> Tensor:
        return self.image("y", self.channels, *self.out_size)

    def terms(self) -> int:
        return math.prod(self.kernel)

    def cuts(self) -> list[Cut]:
        return [*super().cuts(), self.cut("channels", x=1, y=1)]

    def flops(self) -> int:
        return self.output().size * self.terms()

    def reference(self, values: Arrays) -> Array:
        y = values["x"]
        for along, axis in enumerate(self.axes(), 2):
            y = self._pooled_along(y, axis, along)
        if self.mode == "avg":
            y /= beside(reduce(np.multiply.outer, map(self._counted, self.axes())), y)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self.reference({"x": abs(values["x"])})

    def only_selects(self) -> bool:
        return self.mode == "max"

    def _pooled_along(self, x: Array, axis: Axis, along: int) -> Array:
        """Pools one axis. A large window then takes hundreds of steps, where it has tens of thousands of taps."""
        xp, shape, before = namespace(x), (*x.shape[:along], axis.out, *x.shape[along + 1 :]), (slice(None),) * along
        fold, neutral = (xp.maximum, -np.inf) if self.mode == "max" else (xp.add, 0.0)
        y = xp.full(shape, neutral, dtype=xp.float64, device=x.device)
        for target, source in filter(None, map(axis.reach, range(axis.kernel))):
            fold(y[*before, target], x[*before, source], out=y[*before, target])
        return y

    def _counted(self, axis: Axis) -> Array:
        """Returns how many taps each window divides by. What overhangs the padding never counts."""
        low, high = (-axis.before, axis.size + axis.after) if self.count_pad else (0, axis.size)
        at = np.add.outer(np.arange(axis.out) * axis.stride, np.arange(axis.kernel) * axis.dilation)
        counts: Array = ((at - axis.before >= low) & (at - axis.before < high)).sum(axis=1)
        return counts

    @field_validator("kernel", mode="before")
    @classmethod
    def _resolve_kernel(cls, value: object, info: ValidationInfo) -> tuple[int, ...]:
        return sizes_so_far(info) if schema.word(value) == "global" else each_axis(value, info)

    @model_validator(mode="after")
    def _no_window_is_empty(self) -> Self:
        for axis in self.axes():
            if axis.before >= axis.extent or axis.position(axis.out - 1, 0) >= axis.size or _straddles(axis):
                raise Conflict(
                    "a window would lie wholly in the padding; use less padding or a larger kernel",
                    *("pad", "kernel", "dilation"),
                )
        return self


def _straddles(axis: Axis) -> bool:
    """Tells whether some window's taps step right over an image narrower than the dilation."""
    if axis.dilation <= axis.size:
        return False
    # Starts repeat modulo the dilation, and at most `size` of the residues fall on the image.
    early = min(axis.out, -(-axis.before // axis.stride), axis.size + 1)
    return any(axis.position(out, 0) % axis.dilation >= axis.size for out in range(early))
