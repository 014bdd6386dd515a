"""The messages that pass between nnbench and its agent. agent/wire.c has the other half.

A message is its length in four bytes, and then fields. A field is `i` and an integer of eight bytes, `f` and a double,
or `b`, a length, that many bytes and a zero. Everything is little-endian. A request begins with a command's name, and
a reply with an outcome. An empty message is a heartbeat.

On Windows, adb's pipes are in text mode, which changes the ends of lines and stops at a Ctrl-Z. So through adb, each
such byte is sent as an escape and then that byte with one bit flipped.
"""

import builtins
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nnbench.support.errors import CompileError, Unavailable, Unsupported

MOST_BYTES = 2**25
PART_BYTES = 2**23
"""One message carries at most so much of a buffer or a file."""
LENGTH = struct.Struct("<I")
HEARTBEAT = LENGTH.pack(0)

Field = int | float | str | bytes | memoryview
Item = TypeVar("Item")

_REFUSALS = (Unsupported, CompileError, Unavailable, RuntimeError)
_MOST_TEXT = 2**17
_ESCAPE = b"\xdb"
_ESCAPED = {bytes([byte]): _ESCAPE + bytes([byte ^ 0x40]) for byte in _ESCAPE + b"\n\r\x1a"}


class Malformed(RuntimeError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"the device sent a malformed reply: {fault}")


def request(*fields: Field) -> bytes:
    parts: list[bytes | memoryview] = []
    for each in fields:
        if isinstance(each, int | float):
            parts.append(struct.pack("<cq", b"i", each) if isinstance(each, int) else struct.pack("<cd", b"f", each))
        else:
            data = each.encode(errors="surrogateescape") if isinstance(each, str) else each
            parts += [b"b", LENGTH.pack(len(data)), data, b"\0"]
    if (size := sum(map(len, parts))) > MOST_BYTES:
        raise Unsupported(f"a message of {size:,} bytes is beyond the agent's {MOST_BYTES:,}")
    return b"".join([LENGTH.pack(size), *parts])


def escaped(data: bytes) -> bytes:
    for byte, pair in _ESCAPED.items():
        data = data.replace(byte, pair)
    return data


def unescaped(data: bytes) -> tuple[bytes, bytes]:
    """Also returns an escape at the very end, which must go before the next data."""
    held, data = _ESCAPE * data.endswith(_ESCAPE), data.removesuffix(_ESCAPE)
    for byte, pair in reversed(_ESCAPED.items()):
        data = data.replace(pair, byte)
    return data, held


class AgentReply:
    """Its fields are taken in order. It is true while some are left."""

    def __init__(self, message: builtins.bytes | bytearray) -> None:
        """Raises what the agent refused with."""
        self._rest = memoryview(message)
        if outcome := self.integer(0, len(_REFUSALS)):
            raise _REFUSALS[outcome - 1](self.text())

    def __bool__(self) -> bool:
        return bool(self._rest)

    def integer(self, least: int = -(2**63), most: int = 2**63 - 1) -> int:
        if not least <= (value := int(self._field(b"i", "<q"))) <= most:
            raise Malformed(f"{value} is outside {least} to {most}")
        return value

    def real(self) -> float:
        if not math.isfinite(value := float(self._field(b"f", "<d"))):
            raise Malformed(f"{value} is no finite number")
        return value

    def bytes(self, size: int | None = None) -> builtins.bytes:
        data = self._take(self._field(b"b", "<I") + 1)[:-1]
        if size is not None and len(data) != size:
            raise Malformed(f"it has {len(data)} bytes where {size} were asked for")
        return data.tobytes()

    def text(self) -> str:
        return self.bytes()[:_MOST_TEXT].decode(errors="replace")

    def each(self, take: Callable[[], Item]) -> Iterator[Item]:
        """Calls `take` for as long as fields are left."""
        while self._rest:
            yield take()

    def _field(self, kind: builtins.bytes, layout: str) -> Any:
        if self._take(1) != kind:
            raise Malformed(f"expected a field of type {kind.decode()}")
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise Malformed("it ends too soon")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
