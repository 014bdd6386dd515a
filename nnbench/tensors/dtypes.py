"""The types that a tensor's elements may have."""

from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import PlainValidator

from nnbench.support.errors import shown
from nnbench.support.schema import word

Number = Literal["float", "int"]


class DType(str):
    """One element type. It is also its own name, so it compares with text and goes into a file as text."""

    kind: Number
    scalar: str

    def __new__(cls, name: str, kind: Number, scalar: str = "") -> Self:
        """`scalar` is its name in NumPy or ml_dtypes, if that differs."""
        self = super().__new__(cls, name)
        self.kind, self.scalar = kind, scalar or name
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, self.kind, self.scalar

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """How the host holds one element. One of less than a byte gets a whole byte."""
        scalar: type[np.generic] = getattr(self._library, self.scalar)
        return np.dtype(np.int8 if self.bits < 8 else scalar)

    @cached_property
    def _info(self) -> Any:
        return (self._library.finfo if self.is_float else self._library.iinfo)(getattr(self._library, self.scalar))

    @property
    def _library(self) -> ModuleType:
        """A worker loads ml_dtypes only if it needs one of its types."""
        return np if hasattr(np, self.scalar) else import_module("ml_dtypes")

    def __getstate__(self) -> None:
        """What made it is all that a worker needs."""

    @property
    def name(self) -> str:
        return str(self)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def bits(self) -> int:
        return int(self._info.bits)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        return int(self._info.min), int(self._info.max)

    @cached_property
    def unit_roundoff(self) -> float:
        """The largest relative error of rounding to the nearest value of a float type."""
        return float(self._info.eps) / 2

    @cached_property
    def smallest_normal(self) -> float:
        return float(self._info.smallest_normal)

    @cached_property
    def largest(self) -> float:
        return float(self._info.max)

    @property
    def saturates(self) -> bool:
        """Whether it is a float type with no infinity."""
        return self.scalar.endswith("fn")

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is stored with less precision than float32, in which kernels compute."""
        return self.is_float and self.bits < 32

    def nbytes(self, elements: int) -> int:
        """On a device, where elements of less than a byte are packed."""
        return -(-elements * self.bits // 8)


FLOAT32 = DType("float32", "float")
FLOAT16 = DType("float16", "float")
BFLOAT16 = DType("bfloat16", "float")
FLOAT8 = DType("float8_e4m3", "float", "float8_e4m3fn")
"""It has no infinity. A result beyond ±448 saturates, as in ONNX."""
INT4 = DType("int4", "int")
UINT8 = DType("uint8", "int")
INT8 = DType("int8", "int")
INT32 = DType("int32", "int")

DTYPES = (FLOAT32, FLOAT16, BFLOAT16, FLOAT8, UINT8, INT8)
"""Those that a case may ask for."""
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
"""Those that every op has."""
QUANTISED = tuple(each for each in DTYPES if not each.is_float)
_SPELLINGS = {
    FLOAT32: ("fp32", "f32", "float", "single"),
    FLOAT16: ("fp16", "f16", "half"),
    BFLOAT16: ("bf16", "bfp16"),
    FLOAT8: ("fp8", "f8", "float8", "e4m3", "f8_e4m3", "fp8_e4m3", "float8_e4m3fn", "float8e4m3fn"),
    INT4: ("s4", "i4"),
    UINT8: ("u8", "ui8", "uchar", "quint8", "qasymm8"),
    INT8: ("s8", "i8", "qint8", "qasymm8_signed"),
}


@cache
def named(name: str) -> DType:
    """One of `DTYPES`, or any other type that NumPy knows."""
    for each in (*DTYPES, INT4):
        if each == name:
            return each
    native = np.dtype(name)
    return DType(native.name, "float" if native.kind == "f" else "int")


def usual_name(value: object) -> str:
    """Of a type as other tools spell it, such as `fp16` or `torch.float32`."""
    name = word(value).rpartition(".")[2]
    return next((each for each, others in _SPELLINGS.items() if name in others), name)


def parse(value: object, among: tuple[DType, ...] = DTYPES) -> DType:
    if (name := usual_name(value)) not in among:
        meant = f" means {name}, which" if name != word(value) else ""
        raise ValueError(f"{shown(value)}{meant} is not one of {', '.join(among)}")
    return named(name)


TypeName = Annotated[DType, PlainValidator(lambda value: parse(value))]
"""A field that takes a type as the user wrote it."""
OptionalType = Annotated[DType | None, PlainValidator(lambda value: value and parse(value))]
WeightType = Annotated[DType | None, PlainValidator(lambda value: value and parse(value, (*DTYPES, INT4)))]
