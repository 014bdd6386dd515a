"""Operands and operations, the feature level that they need, and their form in the harness's `build` command."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nnbench.backends.libraries.nnapi import codes
from nnbench.backends.remote.transport.wire import Field
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16, DType, named
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array

_NO_VALUE, _OMITTED, _CONSTANT = range(3)
_ALIGNMENT = 64
_MOST_BYTES = 2**32 - 1


@dataclass(frozen=True, eq=False)
class NnapiOperand:
    shape: tuple[int, ...]
    """It is empty for a scalar. An optional operand that is left out has zeros."""
    dtype: DType
    quant: Quant | None = None
    value: Array | None = None
    channel_axis: int = 0
    """The scales lie along this axis, if there are several."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.numpy.itemsize if self.value is None else self.value.nbytes

    @property
    def per_channel(self) -> bool:
        return bool(self.quant and len(self.quant.scales) > 1)

    @property
    def code(self) -> codes.Enumerator:
        if self.value is not None and not self.shape:
            return codes.SCALARS[self.value.dtype.name]
        return codes.PER_CHANNEL if self.per_channel else codes.TENSORS[self.dtype]


Argument: TypeAlias = NnapiOperand | bool | int | float | Sequence[int] | Sequence[Sequence[int]]


class Operation(NamedTuple):
    name: str
    inputs: list[NnapiOperand]
    output: NnapiOperand


class BufferRange(NamedTuple):
    """Some bytes of one of the agent's buffers."""

    buffer: int
    offset: int
    size: int


def constant(value: Array, quant: Quant | None = None, channel_axis: int = 0) -> NnapiOperand:
    return NnapiOperand(value.shape, named(value.dtype.name), quant, value, channel_axis)


class NnapiModel:
    """The last operation's output is the model's."""

    def __init__(self) -> None:
        self.inputs: dict[str, NnapiOperand] = {}
        self.operations: list[Operation] = []
        self.level, self.newest = 1, ""
        """The feature level that it needs, and what needs that."""

    def needs(self, level: int, what: str) -> None:
        if level > self.level:
            self.level, self.newest = level, what

    def add(
        self,
        name: str,
        x: NnapiOperand,
        *others: Argument,
        like: NnapiOperand | None = None,
        shape: tuple[int, ...] = (),
    ) -> NnapiOperand:
        """The output is `like` an operand, by default x. Numbers become scalars, and sequences tensors of int32."""
        like = like or x
        output = replace(like, shape=shape or like.shape, value=None)
        inputs = [x, *(_as_operand(each, x) for each in others)]
        if len(x.shape) > 4 and name not in codes.ANY_RANK:
            raise Unsupported(f"NNAPI's {name} takes at most 4 axes")
        if max(each.nbytes for each in (*inputs, output)) > _MOST_BYTES:
            raise Unsupported("NNAPI takes no tensor of 4 GiB or more")
        self.needs(codes.OPERATIONS[name].level, name)
        self.needs(3 if x.quant and name in codes.QUANTISED_SINCE_3 else 1, f"a quantised {name}")
        for each in (*inputs, output):
            what = "per-channel weights" if each.per_channel else each.dtype if each.shape else "these options"
            self.needs(each.code.level, f"{name} with {what}")
        self.operations.append(Operation(name, inputs, output))
        return output

    def operands(self) -> list[NnapiOperand]:
        return list(dict.fromkeys(each for _, inputs, output in self.operations for each in (*inputs, output)))

    def constants(self) -> tuple[Array, dict[NnapiOperand, int]]:
        """Returns the bytes of all the constants, and the offset of each."""
        offsets, size = {}, 0
        for each in self.operands():
            if each.value is not None:
                offsets[each], size = size, size + each.nbytes + -each.nbytes % _ALIGNMENT
        data = np.zeros(size, np.uint8)
        for each, offset in offsets.items():
            data[offset : offset + each.nbytes] = np.ascontiguousarray(each.value).reshape(-1).view(np.uint8)
        return data, offsets

    def fields(self, places: dict[NnapiOperand, BufferRange]) -> Iterator[Field]:
        """`places` has each input, each constant and the output."""
        numbers = {each: number for number, each in enumerate(self.operands())}
        yield len(numbers)
        for each in numbers:
            yield from _type_fields(each)
            if each.value is not None:
                yield from (_CONSTANT, *places[each])
            else:
                yield _NO_VALUE if each.nbytes else _OMITTED
        yield len(self.operations)
        for name, inputs, output in self.operations:
            yield from (codes.OPERATIONS[name].number, len(inputs), *map(numbers.__getitem__, inputs))
            yield from (1, numbers[output])
        for arguments in (list(self.inputs.values()), [self.operations[-1].output]):
            yield from (len(arguments), *map(numbers.__getitem__, arguments))
            yield from (field for each in arguments for field in places[each])


def _as_operand(argument: Argument, x: NnapiOperand) -> NnapiOperand:
    if isinstance(argument, NnapiOperand):
        return argument
    if isinstance(argument, bool):
        return NnapiOperand((), named("uint8"), value=np.array(argument))
    if isinstance(argument, float):
        return constant(np.array(argument, np.float16 if x.dtype == FLOAT16 else np.float32))
    return constant(np.array(argument, np.int32))


def _type_fields(operand: NnapiOperand) -> Iterator[Field]:
    yield from (operand.code.number, len(operand.shape), *operand.shape)
    if not operand.quant:
        yield from (0.0, 0, b"")
    elif operand.per_channel:
        yield from (0.0, 0, np.array(operand.quant.scales, np.float32).tobytes(), operand.channel_axis)
    else:
        yield from (operand.quant.scale, operand.quant.zero_point, b"")
