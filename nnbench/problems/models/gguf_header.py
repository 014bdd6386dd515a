"""The header of a GGUF file: its settings, and the name, shape and type of each tensor."""

import math
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from nnbench.support.errors import InputError

MAGIC = b"GGUF"
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TEXT, _LIST, _ALIGNMENT = 8, 9, 32
_MAX_ENTRIES, _MAX_TEXTS, _MAX_TEXT, _MAX_RANK = 20_000, 2_000_000, 2**16, 4
_LENGTH = struct.Struct("<Q")


class GgmlType(NamedTuple):
    name: str
    """It is nnbench's, for a type that nnbench has."""
    bits: float
    """A weight takes so many, with its share of the scales."""


GGML_TYPES = {
    number: GgmlType(name, bits)
    for number, name, bits in (
        *((0, "float32", 32), (1, "float16", 16), (30, "bfloat16", 16), (26, "int32", 32)),
        *((2, "q4_0", 4.5), (3, "q4_1", 5), (6, "q5_0", 5.5), (7, "q5_1", 6), (8, "q8_0", 8.5)),
        *((10, "q2_k", 2.625), (11, "q3_k", 3.4375), (12, "q4_k", 4.5), (13, "q5_k", 5.5), (14, "q6_k", 6.5625)),
        *((16, "iq2_xxs", 2.0625), (17, "iq2_xs", 2.3125), (18, "iq3_xxs", 3.0625), (19, "iq1_s", 1.5625)),
        *((20, "iq4_nl", 4.5), (21, "iq3_s", 3.4375), (22, "iq2_s", 2.5625), (23, "iq4_xs", 4.25), (29, "iq1_m", 1.75)),
        *((34, "tq1_0", 1.6875), (35, "tq2_0", 2.0625), (39, "mxfp4", 4.25), (40, "nvfp4", 4.5), (41, "q1_0", 1.125)),
    )
}


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    """The axis that is contiguous comes first."""
    kind: int
    """It is ggml's number for its type."""
    start: int = 0
    """Its data begins at this byte of the file."""

    @property
    def type(self) -> GgmlType:
        return GGML_TYPES.get(self.kind, GgmlType("of another type", 8))

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.type.bits) // 8


Contents = tuple[dict[str, Any], dict[str, TensorInfo]]
"""It holds the settings and the tensors. A list of texts, such as the vocabulary, and a long text are None."""


def read(path: Path) -> Contents:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[:4] != MAGIC:
                raise InputError(f"{path}: not a GGUF file; if it is a Git LFS pointer, fetch it with `git lfs pull`")
            return _Cursor(data).header()
    except (struct.error, OverflowError):
        raise InputError(f"{path}: it ends inside its header; download it again") from None
    except ValueError as error:
        raise InputError(f"{path}: its header {error}; convert the model again") from None


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at, self._texts = data, len(MAGIC), 0

    def header(self) -> Contents:
        version, tensors, settings = self._take("IQQ")
        if version not in (2, 3):
            raise ValueError(f"has version {version}, and nnbench reads the little-endian versions 2 and 3")
        if max(tensors, settings) > _MAX_ENTRIES:
            raise ValueError(f"lists more than the limit of {_MAX_ENTRIES:,} tensors or settings")
        values = {self._text() or "": self._value(*self._take("I")) for _ in range(settings)}
        listed = {self._text() or "": self._tensor() for _ in range(tensors)}
        if not isinstance(alignment := values.get("general.alignment", _ALIGNMENT), int) or alignment < 1:
            raise ValueError("has no valid general.alignment")
        data = self._at + -self._at % alignment
        return values, {name: each._replace(start=data + each.start) for name, each in listed.items()}

    def _take(self, form: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{form}", self._data, self._at)
        self._at += struct.calcsize(f"<{form}")
        return values

    def _text(self) -> str | None:
        (length,) = self._take("Q")
        if length <= _MAX_TEXT:
            return str(self._take(f"{length}s")[0].decode(errors="replace"))
        self._at += length
        return None

    def _value(self, kind: int, count: int | None = None) -> Any:
        if kind in _NUMBERS:
            if count is not None and count > _MAX_ENTRIES // 20:
                self._at += count * struct.calcsize(f"<{_NUMBERS[kind]}")
                return None
            return self._take(_NUMBERS[kind])[0] if count is None else list(self._take(f"{count}{_NUMBERS[kind]}"))
        if kind == _LIST and count is None:
            return self._value(*self._take("IQ"))
        if kind != _TEXT:
            raise ValueError(f"has a value of the unknown type {kind}")
        return self._text() if count is None else self._skip_texts(count)

    def _skip_texts(self, count: int) -> Any:
        self._texts += count
        if self._texts > _MAX_TEXTS:
            raise ValueError(f"lists more than the limit of {_MAX_TEXTS:,} texts")
        at, data, length = self._at, self._data, _LENGTH.unpack_from
        for _ in range(count):
            at += _LENGTH.size + length(data, at)[0]
        self._at = at

    def _tensor(self) -> TensorInfo:
        (rank,) = self._take("I")
        if not 1 <= rank <= _MAX_RANK:
            raise ValueError(f"has a tensor of {rank} dimensions")
        *shape, kind, offset = self._take(f"{rank}QIQ")
        return TensorInfo(tuple(shape), kind, offset)
