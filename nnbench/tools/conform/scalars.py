"""OpenCL's scalar types. Their values are held as bit patterns, in unsigned integers of the same size."""

from dataclasses import dataclass

import numpy as np

from nnbench.tensors.tensor import Array


@dataclass(frozen=True)
class Scalar:
    name: str
    bits: int
    signed: bool = True
    fraction: int = 0
    """The stored bits of a floating-point type's significand."""

    @property
    def floating(self) -> bool:
        return self.fraction > 0

    @property
    def storage(self) -> str:
        return f"uint{self.bits}"

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def range(self) -> tuple[int, int]:
        return (-self.sign, self.sign - 1) if self.signed else (0, 2 * self.sign - 1)

    @property
    def bias(self) -> int:
        return (1 << (self.bits - self.fraction - 2)) - 1

    @property
    def infinity(self) -> int:
        return (2 * self.bias + 1) << self.fraction

    def power(self, exponent: int) -> int:
        """The pattern of 2^exponent, or of the least value above zero if that is larger."""
        field = exponent + self.bias
        return field << self.fraction if field > 0 else 1 << max(0, self.fraction + field - 1)

    def unsigned(self, patterns: Array) -> Array:
        """A floating-point value's pattern without its sign. These are ordered as the magnitudes are."""
        sizes: Array = patterns & patterns.dtype.type(self.sign - 1)
        return sizes

    def hex(self, pattern: int) -> str:
        return f"0x{pattern:0{self.bits // 4}x}"

    def text(self, pattern: int) -> str:
        kind = "float" if self.floating else "int" if self.signed else "uint"
        return repr(np.array(pattern, self.storage).view(f"{kind}{self.bits}").item())


UCHAR, CHAR = Scalar("uchar", 8, signed=False), Scalar("char", 8)
USHORT, SHORT = Scalar("ushort", 16, signed=False), Scalar("short", 16)
UINT, INT = Scalar("uint", 32, signed=False), Scalar("int", 32)
ULONG, LONG = Scalar("ulong", 64, signed=False), Scalar("long", 64)
HALF = Scalar("half", 16, fraction=10)
FLOAT = Scalar("float", 32, fraction=23)
DOUBLE = Scalar("double", 64, fraction=52)

SCALARS = (UCHAR, CHAR, USHORT, SHORT, UINT, INT, HALF, FLOAT, DOUBLE, ULONG, LONG)
