"""Convolution in two or three dimensions: dense or grouped, and depthwise."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import DEPTHS, WindowOp
from nnbench.support.schema import Size
from nnbench.tensors.array_api import zeros
from nnbench.tensors.tensor import Array, Tensor

_MOST_GATHERED = 2**21


class Convolution(Weighted, WindowOp):
    choices: ClassVar = Weighted.choices | DEPTHS

    @property
    @abstractmethod
    def group_count(self) -> int: ...

    @property
    def group_channels(self) -> int:
        return self.channels // self.group_count

    @property
    def group_filters(self) -> int:
        return self.filters // self.group_count

    def inputs(self) -> list[Tensor]:
        constants = self.constants(self.group_channels, *self.kernel, channels_last=self.channels_last)
        return [self.image("x"), *constants]

    def output(self) -> Tensor:
        return self.image("y", self.filters, *self.out_size)

    def terms(self) -> int:
        return self.group_channels * math.prod(self.kernel)

    def fewest_terms(self) -> int:
        return self.group_channels if any(self.pad) else self.terms()

    def contract(self, x: Array, w: Array) -> Array:
        """What each tap sees of the image becomes rows of a matrix, for as many taps at a time as there is room for."""
        groups, taps = self.group_count, list(self.taps())
        w = w.reshape(*w.shape[:2], -1)
        w = w if len(taps) == math.prod(self.kernel) else w[:, :, [number for number, _, _ in taps]]
        y = zeros((self.batch, groups, self.group_filters, math.prod(self.out_size)), x)
        step = max(1, _MOST_GATHERED // (self.batch * self.channels * y.shape[-1]))
        for start in range(0, len(taps), step):
            some = taps[start : start + step]
            seen = zeros((self.batch, self.channels, len(some), *self.out_size), x)
            for index, (_, target, source) in enumerate(some):
                seen[:, :, index][target] = x[source]
            weights = w[:, :, start : start + step].reshape(groups, self.group_filters, -1)
            y += weights @ seen.reshape(self.batch, groups, -1, y.shape[-1])
        return y.reshape(self.output().shape)


class Grouped(Weighted):
    """A convolution whose input and output channels are divided into groups."""

    out_channels: Size = Field(description="output channels")
    groups: Size = Field(1, description="independent groups of channels")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        grouped = {key: sizes[key] + -sizes[key] % sizes.get("groups", 1) for key in ("channels", "out_channels")}
        return super().fitted(sizes) | grouped

    @model_validator(mode="after")
    def _groups_divide(self) -> Self:
        self.require_divides("groups", "channels", "out_channels")
        return self


class Conv(Grouped, Convolution):
    """Convolution, as ONNX's Conv."""

    name = "conv"
    choices: ClassVar = Convolution.choices
    example: ClassVar = {"channels": 64, "height": 56, "width": 56, "out_channels": 64, "kernel": 3}

    @property
    def group_count(self) -> int:
        return self.groups

    def cuts(self) -> list[Cut]:
        return super().cuts() + [self.cut("out_channels", w=0, bias=0, y=1)] * (self.groups == 1)


class Depthwise(Convolution):
    """Convolution of each channel by its own filters."""

    name = "depthwise"
    example: ClassVar = {"channels": 128, "height": 56, "width": 56, "kernel": 3}

    multiplier: Size = Field(1, description="filters for each input channel")

    @property
    def filters(self) -> int:
        return self.channels * self.multiplier

    @property
    def group_count(self) -> int:
        return self.channels

    def cuts(self) -> list[Cut]:
        return [*super().cuts(), self.cut("channels", x=1, w=0, bias=0, y=1)]
