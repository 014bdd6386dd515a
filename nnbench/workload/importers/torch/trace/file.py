"""Tells a trace from other files, and reads its text within limits."""

import gzip
import re
import zlib
from pathlib import Path

from nnbench.support.errors import InputError
from nnbench.workload.faults import reading

MAX_BYTES = 500_000_000
_MAX_RATIO, _SMALL = 200, 5_000_000
"""Unless it is small, a trace may unpack to this many times its file's size."""
_GZIP = b"\x1f\x8b"
_START = re.compile(rb'\s*\{.*?"(?:traceEvents|deviceProperties)"\s*:', re.S)
_SUFFIX = re.compile(r"(\.pt)?(\.trace)?(\.json)?(\.gz)?$", re.I)
_CHUNK = 2**20


def recognises(path: Path, head: bytes) -> bool:
    if path.name.lower().endswith((".trace.json", ".json.gz")):
        return True
    if head.startswith(_GZIP):
        try:
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 2**16)
        except zlib.error:
            return False
    return bool(_START.match(head))


def refuse_folder(folder: Path) -> None:
    """`tensorboard_trace_handler` fills a folder with a trace for each process and cycle."""
    if traces := sorted(folder.glob("*.pt.trace.json*")):
        raise InputError(f"{folder}: is a folder of profiler traces; name one of them, such as {traces[-1]}")


def stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name, count=1) or path.name


def damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path}: the trace is cut off or damaged ({why}); copy or export it again")


def text(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise _too_large(path)
        packed = file.peek(2).startswith(_GZIP)
        stream, data = gzip.GzipFile(fileobj=file) if packed else file, bytearray()
        try:
            while chunk := stream.read(_CHUNK):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise _too_large(path)
                if len(data) > max(_SMALL, _MAX_RATIO * size):
                    raise InputError(f"{path}: unpacks to over {_MAX_RATIO} times its size; unpack it with gunzip")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damaged(path, error) from None
    return data.decode(errors="replace")


def _too_large(path: Path) -> InputError:
    fix = "profile fewer steps, and without with_stack=True"
    return InputError(f"{path}: the trace is larger than the limit of {MAX_BYTES // 10**6} MB; {fix}")
