"""The types that a tensor's elements may have."""

from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self

import ml_dtypes
import numpy as np
from pydantic import PlainValidator

from nnbench.errors import shown
from nnbench.schema import word

Number = Literal["float", "int"]


class DType(str):
    """One element type. It is also its own name, so it compares with text and goes into a file as text."""

    kind: Number
    numpy: np.dtype[Any]
    """How the host holds one element."""

    def __new__(cls, name: str, kind: Number, numpy: type[Any]) -> Self:
        self = super().__new__(cls, name)
        self.kind, self.numpy = kind, np.dtype(numpy)
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, self.kind, self.numpy

    @property
    def name(self) -> str:
        return str(self)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def bits(self) -> int:
        return int((ml_dtypes.finfo(self.numpy) if self.is_float else ml_dtypes.iinfo(self.numpy)).bits)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        info = ml_dtypes.iinfo(self.numpy)
        return int(info.min), int(info.max)

    @cached_property
    def unit_roundoff(self) -> float:
        """The largest relative error of rounding to the nearest value of a float type."""
        return float(ml_dtypes.finfo(self.numpy).eps) / 2

    @cached_property
    def smallest_normal(self) -> float:
        return float(ml_dtypes.finfo(self.numpy).smallest_normal)

    @cached_property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.numpy).max)

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is stored with less precision than float32, in which kernels compute."""
        return self.is_float and self.bits < 32

    def nbytes(self, elements: int) -> int:
        """On a device, where elements of less than a byte are packed."""
        return -(-elements * self.bits // 8)


FLOAT32 = DType("float32", "float", np.float32)
FLOAT16 = DType("float16", "float", np.float16)
BFLOAT16 = DType("bfloat16", "float", ml_dtypes.bfloat16)
UINT8 = DType("uint8", "int", np.uint8)
INT8 = DType("int8", "int", np.int8)
INT32 = DType("int32", "int", np.int32)

DTYPES = (FLOAT32, FLOAT16, UINT8, INT8)
"""Those that a case may ask for."""
QUANTISED = tuple(each for each in DTYPES if not each.is_float)


@cache
def named(name: str) -> DType:
    """One of `DTYPES`, or any other type that NumPy knows."""
    for each in DTYPES:
        if each == name:
            return each
    native = np.dtype(name)
    return DType(native.name, "float" if native.kind == "f" else "int", native.type)


def parse(value: object) -> DType:
    if word(value) not in DTYPES:
        raise ValueError(f"{shown(value)} is not one of {', '.join(DTYPES)}")
    return named(word(value))


TypeName = Annotated[DType, PlainValidator(parse)]
"""A field that takes a type as the user wrote it."""
