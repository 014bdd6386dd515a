"""How a block format is described. The reference, the generator and the kernels all work from that description."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self

import numpy as np

from nnbench.tensors.array_api import beside, namespace
from nnbench.tensors.dtypes import Array, DType

FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12)
"""They are twice the sizes that a float of four bits has, so the scales that go with them are read as half."""


@dataclass(frozen=True)
class ScaleType:
    """A small float type. One that has two bytes is IEEE's half, and one that has a single byte has no sign."""

    nbytes: int
    fraction_bits: int
    bias: int
    exponent_bits: int
    blank: int = 0
    """This code is read as zero."""

    @cached_property
    def values(self) -> Array:
        """It holds the value of each code, as float32."""
        if self.nbytes == 2:
            return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
        codes = np.arange(256) % 2 ** (self.exponent_bits + self.fraction_bits)
        exponents, fractions = np.divmod(codes, 2**self.fraction_bits)
        if not self.fraction_bits:  # it has no zero and no denormals
            return np.asarray(2.0 ** (exponents - self.bias), np.float32)
        units = np.where(np.arange(256) == self.blank, 0, fractions + (exponents > 0) * 2**self.fraction_bits)
        return np.asarray(units * 2.0 ** (np.maximum(exponents, 1) - self.bias - self.fraction_bits), np.float32)

    def encode(self, sizes: Array) -> Array:
        """Returns the code of the next value up, for positive sizes well within the type's range."""
        ascending = self.values[: 2 ** (self.exponent_bits + self.fraction_bits) * 7 // 8]
        return namespace(sizes).searchsorted(beside(ascending, sizes), sizes)


HALF, HALVED_E8M0, HALVED_UE4M3 = ScaleType(2, 10, 15, 5), ScaleType(1, 0, 128, 8), ScaleType(1, 3, 8, 4, blank=0x7F)


class ScaleField(NamedTuple):
    """A block's floats, which lie side by side from its byte `start` on."""

    start: int
    type: ScaleType
    usual: tuple[float, ...]
    """With random codes, these values give weights whose standard deviation is about 1."""

    def codes(self, blocks: Array) -> Array:
        xp, end = namespace(blocks), self.start + len(self.usual) * self.type.nbytes
        stored = xp.astype(blocks[:, self.start : end], xp.int32)
        return stored if self.type.nbytes == 1 else stored[:, ::2] | stored[:, 1::2] << 8


class BlockCodes(NamedTuple):
    """A block's integers, with one row for each block."""

    codes: Array
    """There is one uint8 for each weight."""
    sub_scales: Array | None = None
    """Each sub-block's scale is this int8 times the block's."""
    sub_mins: Array | None = None
    """This int8, times the block's second float, is taken off each weight of a sub-block."""


class BlockFormat(DType):
    """Runs of weights along the last axis share their scales, and each run is stored as one block of bytes.

    A tensor of this type is an array of those bytes, so its last axis counts bytes and not weights.
    """

    block_size: int
    block_bytes: int
    code_bits: int
    offset: int | None
    scales: ScaleField
    unpack: Callable[[Array], BlockCodes]

    def __new__(
        cls,
        name: str,
        block_size: int,
        block_bytes: int,
        code_bits: int,
        offset: int | None,
        scales: ScaleField,
        unpack: Callable[[Array], BlockCodes],
    ) -> Self:
        """A code stands for itself less the `offset`. With no offset, it is a sign and one of `FP4_LEVELS`."""
        self = super().__new__(cls, name, "block", scalar="uint8")
        self.block_size, self.block_bytes, self.code_bits, self.offset = block_size, block_bytes, code_bits, offset
        self.scales, self.unpack = scales, unpack
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name("nnbench.tensors.formats:weight_type"), (self.name,)

    @cached_property
    def sub_fields(self) -> int:
        """Each sub-block has this many integers: none, a scale, or a scale and a minimum."""
        return sum(each is not None for each in self._blank[1:])

    @cached_property
    def group_size(self) -> int:
        """This many neighbouring weights share all of their scales."""
        subs = self._blank.sub_scales
        return self.block_size // (len(self.scales.usual) if subs is None else int(subs.shape[1]))

    @cached_property
    def _blank(self) -> BlockCodes:
        return self.unpack(np.zeros((1, self.block_bytes), np.uint8))

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-1], shape[-1] // self.block_size * self.block_bytes

    def value_shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        return *stored[:-1], stored[-1] // self.block_bytes * self.block_size

    def dequantise(self, stored: Array) -> Array:
        """It rounds in float32 at the same steps as ggml does."""
        xp, blocks = namespace(stored), stored.reshape(-1, self.block_bytes)
        codes, sub_scales, sub_mins = self.unpack(blocks)
        floats = beside(self.scales.type.values, blocks)[self.scales.codes(blocks)][..., None]
        if self.offset is None:
            levels = np.array([*FP4_LEVELS, *np.negative(FP4_LEVELS)], np.float32)
            weights = beside(levels, blocks)[xp.astype(codes, xp.int32)]
        else:
            weights = xp.astype(codes, xp.float32) - self.offset
        weights = weights.reshape(len(blocks), -1, self.group_size)
        weights *= floats if sub_scales is None else floats[:, :1] * sub_scales[..., None]
        if sub_mins is not None:
            weights -= floats[:, 1:] * sub_mins[..., None]
        return weights.reshape(self.value_shape(tuple(stored.shape)))


def bit_fields(data: Array, bits: int, run: int) -> Array:
    """Unpacks rows of bytes, `run` bytes at a time: first the lowest field of each of those, then the next."""
    runs, shifts = data.reshape(len(data), -1, 1, run), np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = (runs >> beside(shifts, data)) & (2**bits - 1)
    return fields.reshape(len(data), -1)
