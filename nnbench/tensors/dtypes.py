"""The types that a tensor's elements may have."""

from collections.abc import Iterable
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from nnbench.support.errors import shown
from nnbench.support.schema import word

Array: TypeAlias = NDArray[Any]
Number = Literal["float", "int"]


class DType(str):
    """One element type. It is also its own name, so it compares with text and goes into a file as text."""

    kind: Number | Literal["block"]
    scalar: str
    spellings: tuple[str, ...]

    def __new__(cls, name: str, kind: Number | Literal["block"], spellings: str = "", scalar: str = "") -> Self:
        """`spellings` lists its names in other tools. `scalar` is its name in NumPy or ml_dtypes, if that differs."""
        self = super().__new__(cls, name)
        self.kind, self.scalar, self.spellings = kind, scalar or name, tuple(spellings.split())
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        scalar: type[np.generic] = getattr(self._library, self.scalar)
        return np.dtype(scalar)

    @cached_property
    def _info(self) -> Any:
        return (self._library.finfo if self.is_float else self._library.iinfo)(getattr(self._library, self.scalar))

    @property
    def _library(self) -> ModuleType:
        """A worker loads ml_dtypes only if it needs one of its types."""
        return np if hasattr(np, self.scalar) else import_module("ml_dtypes")

    @property
    def name(self) -> str:
        return str(self)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """A block format is neither an integer type nor a float type."""
        return self.kind == "int"

    @cached_property
    def bits(self) -> int:
        return int(self._info.bits)

    @cached_property
    def limits(self) -> tuple[int, int]:
        return int(self._info.min), int(self._info.max)

    @cached_property
    def unit_roundoff(self) -> float:
        """It is the largest relative error of rounding to the nearest value of a float type."""
        return float(self._info.eps) / 2

    @cached_property
    def smallest_normal(self) -> float:
        return float(self._info.smallest_normal)

    @cached_property
    def largest(self) -> float:
        return float(self._info.max)

    @property
    def saturates(self) -> bool:
        """It says whether it is a float type with no infinity."""
        return self.scalar.endswith(("fn", "fnuz"))

    @property
    def is_narrow_float(self) -> bool:
        """It says whether it is stored with less precision than float32, in which kernels compute."""
        return self.is_float and self.bits < 32

    def nbytes(self, elements: int) -> int:
        """Returns the size of so many elements on a device."""
        return -(-elements * self.bits // 8)

    def to_bytes(self, elements: Array) -> Array:
        """Returns a flat array as a device's memory holds it."""
        return elements.view(np.uint8)

    def from_bytes(self, data: Array) -> Array:
        return data.view(self.numpy)

    def dequantise(self, stored: Array) -> Array:
        """Returns the numbers that the elements hold."""
        return stored


class PackedType(DType):
    """Several elements share a byte on a device, with the first in the lowest bits. The host gives each a byte."""

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """Integers are held as NumPy's own, which every library takes."""
        return super().numpy if self.is_float else np.dtype(np.int8 if self.limits[0] else np.uint8)

    def to_bytes(self, elements: Array) -> Array:
        codes, count = elements.view(np.uint8) & (2**self.bits - 1), 8 // self.bits
        data: Array = codes[::count].copy()
        for place in range(1, count):
            data[: codes[place::count].size] |= codes[place::count] << place * self.bits
        return data

    def from_bytes(self, data: Array) -> Array:
        highest = np.stack([data << shift for shift in range(8 - self.bits, -1, -self.bits)], 1).reshape(-1)
        return (highest.view(np.uint8 if self.is_float else self.numpy) >> 8 - self.bits).view(self.numpy)


DTYPES = (
    FLOAT32 := DType("float32", "float", "fp32 f32 float single"),
    FLOAT16 := DType("float16", "float", "fp16 f16 half"),
    BFLOAT16 := DType("bfloat16", "float", "bf16 bfp16"),
    # It has no infinity. A result beyond ±448 saturates, as in ONNX.
    FLOAT8 := DType("float8_e4m3", "float", "fp8 f8 float8 e4m3 f8_e4m3 fp8_e4m3 float8e4m3fn", "float8_e4m3fn"),
    UINT8 := DType("uint8", "int", "u8 ui8 uchar quint8 qasymm8"),
    INT8 := DType("int8", "int", "s8 i8 qint8 qasymm8_signed"),
)
"""These are the types that a case may ask for."""
WEIGHT_TYPES = (*DTYPES, INT4 := PackedType("int4", "int", "s4 i4"))
INT32 = DType("int32", "int")
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
"""These are the types that every op has."""
QUANTISED = tuple(each for each in DTYPES if each.is_integer)


@cache
def named(name: str) -> DType:
    """Returns one of `WEIGHT_TYPES`, another float of 8 bits, or any type that NumPy knows."""
    if name in WEIGHT_TYPES:
        return WEIGHT_TYPES[WEIGHT_TYPES.index(name)]
    if name.startswith("float8_"):
        return DType(name, "float")
    native = np.dtype(name)
    return DType(native.name, "float" if native.kind == "f" else "int")


def coarsest(dtypes: Iterable[DType]) -> DType:
    """Returns the float type with the fewest digits among these, or float32 if there are none."""
    return max(dtypes, key=lambda each: each.unit_roundoff, default=FLOAT32)


def usual_name(value: object) -> str:
    """Returns nnbench's name for a type as other tools spell it, such as `fp16` or `torch.float32`."""
    name = word(value).rpartition(".")[2]
    return next((each for each in WEIGHT_TYPES if name in (each.scalar, *each.spellings)), name)


def parse(value: object, among: tuple[DType, ...] = DTYPES) -> DType:
    if (name := usual_name(value)) not in among:
        meant = f" means {name}, which" if name != word(value) else ""
        raise ValueError(f"{shown(value)}{meant} is not one of {', '.join(among)}")
    return among[among.index(name)]


TypeName = Annotated[DType, PlainValidator(lambda value: parse(value))]
"""A field of this type takes a type's name as the user wrote it."""
OptionalType = Annotated[DType | None, PlainValidator(lambda value: value and parse(value))]
