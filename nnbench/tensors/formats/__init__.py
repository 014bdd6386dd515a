"""Block formats for weights. Every module in this folder is searched for them, so a new one needs no other edit."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from nnbench.tensors.dtypes import WEIGHT_TYPES, Array, DType, parse


class BlockFormat(DType):
    """Runs of values along the last axis share their scales, and each run is stored as one block of bytes.

    A tensor of this type is an array of those bytes, so its last axis counts bytes and not values.
    """

    block_size: int
    block_bytes: int
    _quantise: Callable[[Array], Array]
    _dequantise: Callable[[Array], Array]

    def __new__(
        cls,
        name: str,
        block_size: int,
        block_bytes: int,
        quantise: Callable[[Array], Array],
        dequantise: Callable[[Array], Array],
    ) -> Self:
        """`quantise` turns rows of `block_size` floats into rows of `block_bytes` bytes, and `dequantise` undoes it."""
        self = super().__new__(cls, name, "block", scalar="uint8")
        self.block_size, self.block_bytes = block_size, block_bytes
        self._quantise, self._dequantise = quantise, dequantise
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return weight_type, (self.name,)

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-1], shape[-1] // self.block_size * self.block_bytes

    def value_shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        return *stored[:-1], stored[-1] // self.block_bytes * self.block_size

    def quantise(self, values: Array) -> Array:
        return self._quantise(values.reshape(-1, self.block_size)).reshape(self.stored_shape(values.shape))

    def dequantise(self, stored: Array) -> Array:
        return self._dequantise(stored.reshape(-1, self.block_bytes)).reshape(self.value_shape(stored.shape))


@cache
def block_formats() -> tuple[BlockFormat, ...]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return tuple({each: None for module in modules for each in vars(module).values() if isinstance(each, BlockFormat)})


def weight_type(name: object) -> DType:
    return parse(name, (*WEIGHT_TYPES, *block_formats()))


WeightType = Annotated[DType | None, PlainValidator(lambda value: value and weight_type(value))]
