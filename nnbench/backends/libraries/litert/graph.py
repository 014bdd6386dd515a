"""A LiteRT model that is being made for one case, and the helpers that its lowerings share."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.libraries.litert.flatbuffer import TfliteModel
from nnbench.problems.ops import Op, Pool, Reshape, Resize, Slice, Transpose
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays, Tensor

lowerings = Lowerings[int | dict[str, int]]("LiteRT has no operator for {op}")


def tensors(op: Op) -> dict[str, Tensor]:
    """Returns them as the model lays them out: LiteRT's images are NHWC, and its reshape keeps the order of memory."""
    last = isinstance(op, ImageOp) and not isinstance(op, Reshape)
    return {each.name: replace(each, channels_last=last and len(each.shape) >= 4) for each in op.all_tensors()}


class Graph:
    """A lowering takes the graph, the op and the index of each operand, and returns the index of the output."""

    def __init__(self, op: Op, values: Arrays) -> None:
        """`values` must hold the op's constants."""
        _require_common_limits(op)
        self.op, self.values, self.tensors, self.model = op, values, tensors(op), TfliteModel()
        self.fed = {each.name: self.like(each.name) for each in op.inputs() if not each.constant}
        self.outputs = op.by_output(lowerings.find(op)(self, op, *self.fed.values()))

    def serialise(self) -> bytes:
        return self.model.serialise(list(self.fed.values()), list(self.outputs.values()))

    def like(self, name: str, shape: tuple[int, ...] = ()) -> int:
        tensor = self.tensors[name]
        return self.model.tensor(shape or tensor.device_shape, tensor.dtype, tensor.quant)

    def add(self, name: str, *inputs: int, options: str = "", shape: tuple[int, ...] = (), **fields: Any) -> int:
        """Adds an operator whose output has the type of y, and by default its shape."""
        return self.model.operator(name, inputs, self.like("y", shape), options, **fields)

    def binary(self, name: str, left: int, right: int, shape: tuple[int, ...] = ()) -> int:
        return self.add(name.upper(), left, right, options=name, shape=shape)

    def constant(self, name: str) -> int:
        return self.model.constant(self.values[name], self.tensors[name].quant)

    def number(self, value: float) -> int:
        return self.model.constant(np.array([value], np.float32))

    def integers(self, *values: object) -> int:
        return self.model.constant(np.array(values, np.int32))


def _require_common_limits(op: Op) -> None:
    if isinstance(op, ShapedOp) and len(op.shape) > 4 + isinstance(op, Transpose | Slice):
        raise Unsupported(f"LiteRT takes fewer axes in {op.name}")
    if op.multiplies and not op.dtype == op.dtype_of("w") == op.dtype_of("y"):
        raise Unsupported("LiteRT is given only products whose tensors are all of one type")
    if op.quantised and (op.only_selects() or isinstance(op, Pool | Resize)) and op.quant("x") != op.quant("y"):
        raise Unsupported(f"LiteRT cannot change the scale or zero point in {op.name}")
