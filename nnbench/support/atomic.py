"""Writes a file in one step, so that a failure leaves what was there and a reader never sees half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A link stays a link, and the file keeps its permissions."""
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name[:100]}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        with suppress(OSError):
            shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
