"""A model that is being made for one case, and the helpers that its ops share."""

from dataclasses import replace

import numpy as np

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.model import NnapiModel, NnapiOperand, constant
from nnbench.problems.ops import Elementwise, Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16, FLOAT32
from nnbench.tensors.tensor import Arrays, Tensor

lowerings = Lowerings[None]("NNAPI has no operation for {op}")


class NnapiGraph(NnapiModel):
    def __init__(self, op: Op, values: Arrays, portable: bool) -> None:
        """A `portable` graph keeps to what more devices take: NHWC, and older operations."""
        super().__init__()
        self.op, self.values, self.portable = op, values, portable
        self.tensors = {each.name: each for each in op.all_tensors()}
        """The op's tensors, as the model lays them out."""

    def lay_out(self, channels_last: bool) -> None:
        for name in "xy":
            self.tensors[name] = replace(self.tensors[name], channels_last=channels_last)

    def layout(self) -> list[bool]:
        """Returns the operand that gives an image's layout, which for NHWC is absent, as the oldest levels want.

        It must be called before the tensors are used.
        """
        if self.portable:
            self.lay_out(channels_last=True)
        return [] if self.tensors["x"].channels_last else [True]

    def input(self, name: str, *shape: int) -> NnapiOperand:
        """The model may give it any shape of its size."""
        self.inputs[name] = _operand(self.tensors[name], shape)
        return self.inputs[name]

    def y(self, *shape: int) -> NnapiOperand:
        """Describes the output, for the `like` of an operation."""
        return _operand(self.tensors["y"], shape)

    def number(self, value: float) -> NnapiOperand:
        """Returns a tensor of one element, of the op's float type."""
        if abs(value) > self.op.dtype.largest:
            raise Unsupported(f"NNAPI would need {value:g} as a {self.op.dtype}")
        return constant(np.array([value], self.op.dtype.numpy))

    def binary(
        self, name: str, left: NnapiOperand, right: NnapiOperand | float, like: NnapiOperand | None = None
    ) -> NnapiOperand:
        operand = right if isinstance(right, NnapiOperand) else self.number(right)
        return self.add(name, left, operand, FUSED["none"], like=like)

    def scaled_and_shifted(self, x: NnapiOperand, *shape: int) -> NnapiOperand:
        """Applies the constants `scale` and `bias`, which are given that shape."""
        for name, operation in (("scale", "MUL"), ("bias", "ADD")):
            if name in self.values:
                x = self.binary(operation, x, constant(self.values[name].reshape(shape)))
        return x

    def require_same_quant(self) -> None:
        if self.tensors["x"].quant != self.tensors["y"].quant:
            raise Unsupported(f"NNAPI needs this {self.op.name} to give y the scale and zero point of x")

    def require_float(self, what: str) -> None:
        if self.op.quantised:
            raise Unsupported(f"NNAPI has no quantised {what}")

    def require_loose_steps(self, what: str) -> None:
        """Refuses a graph whose steps, once rounded to float16, may err by more than strict arithmetic allows."""
        if self.op.dtype == FLOAT16 and not self.op.sum_type.is_narrow_float:
            raise Unsupported(f"NNAPI rounds to float16 between the steps of {what}; allow that with math=float16")


def _operand(tensor: Tensor, shape: tuple[int, ...]) -> NnapiOperand:
    return NnapiOperand(shape or tensor.device_shape, tensor.dtype, tensor.quant)


def graphs(op: Op, values: Arrays, level: int) -> list[NnapiGraph]:
    """Returns those that a feature level allows: the case as it is written, then a portable form if that differs."""
    if op.multiplies and op.dtype_of("y") != op.dtype:
        raise Unsupported("NNAPI gives a product the type of its input")
    direct, portable = NnapiGraph(op, values, portable=False), NnapiGraph(op, values, portable=True)
    for each in (direct, portable):
        lowerings.find(op)(each, op)
    distinct = [direct] if _outline(direct) == _outline(portable) else [direct, portable]
    if allowed := [each for each in distinct if each.level <= level]:
        return allowed
    oldest = min(distinct, key=lambda each: each.level)
    raise Unsupported(f"the device has NNAPI's feature level {level}, and {oldest.newest} needs {oldest.level}")


def relaxes(op: Op) -> bool:
    """Says whether the device may compute float32 in float16. bfloat16 allows less precision, but not less range."""
    exact_operands = op.only_selects() or (isinstance(op, Elementwise) and op.fn in ("add", "sub"))  # whatever `math`
    return op.dtype == FLOAT32 and op.math == "float16" and not exact_operands


def _outline(graph: NnapiGraph) -> object:
    return graph.tensors, [each.name for each in graph.operations]
