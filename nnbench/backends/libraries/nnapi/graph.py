"""A model that is being made for one case, and the helpers that its ops share."""

from dataclasses import replace

import numpy as np

from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.model import Model, Operand, constant
from nnbench.problems.ops import Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Arrays, Tensor


class Graph(Model):
    def __init__(self, op: Op, values: Arrays, portable: bool) -> None:
        """A `portable` graph keeps to what more devices take: NHWC, and older operations."""
        super().__init__()
        self.op, self.values, self.portable = op, values, portable
        self.tensors = {each.name: each for each in op.all_tensors()}
        """As the model lays them out."""

    def lay_out(self, channels_last: bool) -> None:
        for name in "xy":
            self.tensors[name] = replace(self.tensors[name], channels_last=channels_last)

    def layout(self) -> list[bool]:
        """For an operation on images, before its tensors are used. NHWC needs no operand, as the oldest levels want."""
        if self.portable:
            self.lay_out(channels_last=True)
        return [] if self.tensors["x"].channels_last else [True]

    def input(self, name: str, *shape: int) -> Operand:
        """The model may give it any shape of its size."""
        self.inputs[name] = _operand(self.tensors[name], shape)
        return self.inputs[name]

    def y(self, *shape: int) -> Operand:
        """For the `like` of an operation."""
        return _operand(self.tensors["y"], shape)

    def number(self, value: float) -> Operand:
        """A tensor of one element, of the op's float type."""
        if abs(value) > self.op.dtype.largest:
            raise Unsupported(f"NNAPI would need {value:g} as a {self.op.dtype}")
        return constant(np.array([value], self.op.dtype.numpy))

    def binary(self, name: str, left: Operand, right: Operand | float, like: Operand | None = None) -> Operand:
        operand = right if isinstance(right, Operand) else self.number(right)
        return self.add(name, left, operand, FUSED["none"], like=like)

    def scaled_and_shifted(self, x: Operand, *shape: int) -> Operand:
        """By the constants `scale` and `bias`, which are given that shape."""
        for name, operation in (("scale", "MUL"), ("bias", "ADD")):
            if name in self.values:
                x = self.binary(operation, x, constant(self.values[name].reshape(shape)))
        return x

    def require_same_quant(self) -> None:
        if self.tensors["x"].quant != self.tensors["y"].quant:
            raise Unsupported(f"NNAPI needs this {self.op.name} to give y the scale and zero point of x")

    def require_y_quant(self, what: str, scale: float, unsigned_zero_point: int) -> None:
        y = self.tensors["y"]
        if y.quant and y.quant != Quant((scale,), zero_point := unsigned_zero_point + y.dtype.limits[0]):
            raise Unsupported(f"NNAPI needs a quantised {what} to have y_scale {scale} and y_zero_point {zero_point}")

    def require_float(self, what: str) -> None:
        if self.op.quantised:
            raise Unsupported(f"NNAPI has no quantised {what}")

    def require_loose_steps(self, what: str) -> None:
        """For a graph whose steps, once rounded to float16, may err by more than strict arithmetic allows."""
        if self.op.dtype == FLOAT16 and not self.op.sum_type.is_narrow_float:
            raise Unsupported(f"NNAPI rounds to float16 between the steps of {what}; allow that with math=float16")


def _operand(tensor: Tensor, shape: tuple[int, ...]) -> Operand:
    return Operand(shape or tensor.device_shape, tensor.dtype, tensor.quant)
