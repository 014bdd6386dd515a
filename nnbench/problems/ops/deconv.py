"""Transposed convolution."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.conv import Grouped
from nnbench.problems.ops.window import DEPTHS, Axis, EachAxis, SpatialOp, each_axis, pads_of
from nnbench.support.schema import Conflict
from nnbench.tensors.array_api import namespace, zeros
from nnbench.tensors.tensor import Array, Tensor


class Deconv(Grouped, SpatialOp):
    """Transposed convolution, as ONNX's ConvTranspose."""

    name = "deconv"
    example: ClassVar = {"channels": 128, "height": 28, "width": 28, "out_channels": 64, "kernel": 2, "stride": 2}
    choices: ClassVar = Grouped.choices | DEPTHS
    takes_float8 = False

    kernel: EachAxis = Field(description="window size")
    stride: EachAxis = Field((1, 1), description="step between the windows in y")
    dilation: EachAxis = Field((1, 1), description="step between a window's taps")
    output_pad: Annotated[tuple[int, ...], BeforeValidator(lambda value, info: each_axis(value, info, 0))] = Field(
        (0, 0), description="rows and columns added at the end of y"
    )
    pad: tuple[int, ...] = Field(
        (0, 0, 0, 0), description="what is cut from the edges of y, written as for conv; same gives input * stride"
    )

    @property
    def per_channel(self) -> bool:
        return False

    def axes(self) -> tuple[Axis, ...]:
        """Returns the axes of the convolution from y to x, whose transpose this is."""
        rank = len(self.in_size)
        return tuple(map(Axis, self.out_size, self.kernel, self.stride, self.dilation, self.pad, self.pad[rank:]))

    @property
    def out_size(self) -> tuple[int, ...]:
        return tuple(span - sum(self.pad[at :: len(self.in_size)]) for at, span in enumerate(self._uncut_size))

    def inputs(self) -> list[Tensor]:
        w, *bias = self.constants(1, 1, 1, channels_last=self.channels_last)
        shape = self.channels, self.out_channels // self.groups, *self.kernel
        return [self.image("x"), replace(w, shape=shape), *bias]

    def output(self) -> Tensor:
        return self.image("y", self.out_channels, *self.out_size)

    def terms(self) -> int:
        taps = (-(-k * math.gcd(s, d) // s) for k, s, d in zip(self.kernel, self.stride, self.dilation, strict=True))
        return self.channels // self.groups * math.prod(taps)

    def fewest_terms(self) -> int:
        return self.channels // self.groups

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal._replace(row_axes=(0, *self.row_axes)) if tensor.name == "w" else legal

    def flops(self) -> int:
        return 2 * self.batch * math.prod(self.in_size) * self.inputs()[1].size

    def least_work(self) -> tuple[float, float]:
        """The padding may cut off nearly all of it."""
        return (0.0, self.output().nbytes) if any(self.pad) else super().least_work()

    def contract(self, x: Array, w: Array) -> Array:
        """Each tap adds a product to every `stride`th pixel of an uncut y."""
        y = zeros((self.batch, self.out_channels, *self._uncut_size), x)
        x = x.reshape(self.batch, self.groups, -1, math.prod(self.in_size))
        for tap in np.ndindex(*self.kernel):
            weights = w[:, :, *tap].reshape(self.groups, x.shape[2], -1).swapaxes(1, 2)
            steps = zip(tap, self.dilation, self.stride, strict=True)
            places = y[:, :, *(slice(at * dilation, None, stride) for at, dilation, stride in steps)]
            places[:, :, *map(slice, self.in_size)] += (weights @ x).reshape(self.batch, -1, *self.in_size)
        y = y[:, :, *(slice(axis.before, axis.before + axis.size) for axis in self.axes())]
        return namespace(y).asarray(y, copy=True)

    @property
    def _uncut_size(self) -> list[int]:
        axes = zip(self.in_size, self.kernel, self.stride, self.dilation, self.output_pad, strict=True)
        return [(size - 1) * s + (k - 1) * d + 1 + extra for size, k, s, d, extra in axes]

    @field_validator("pad", mode="before")
    @classmethod
    def _resolve_pad(cls, value: object, info: ValidationInfo) -> tuple[int, ...]:
        if not info.data.keys() >= set(keys := ("kernel", "stride", "dilation", "output_pad")):
            return (0, 0, 0, 0)
        axes = zip(*map(info.data.__getitem__, keys), strict=True)
        return pads_of(value, [max(0, (k - 1) * d + 1 + extra - s) for k, s, d, extra in axes])

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if any(extra >= max(s, d) for extra, s, d in zip(self.output_pad, self.stride, self.dilation, strict=True)):
            raise Conflict("output_pad must be less than the stride or the dilation", "output_pad", "stride")
        if min(self.out_size) < 1:
            raise Conflict("the padding cuts off all of y; use less", "pad", "kernel")
        return self
