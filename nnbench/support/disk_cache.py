"""Compiled binaries, kept in the user's cache folder."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from nnbench.support import atomic

_DIGEST_BYTES = 32


def cached(kind: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """`key` must cover everything that the binary depends on, the compiler's version included."""
    if (binary := load(kind, key)) is None:
        store(kind, key, binary := make())
    return binary


def load(kind: str, key: bytes) -> bytes | None:
    with suppress(OSError):
        entry = _path(kind, key).read_bytes()
        # Drivers do not validate binaries, so a torn entry must never reach one.
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    return None


def store(kind: str, key: bytes, binary: bytes) -> None:
    with suppress(OSError):  # a cache that cannot be written only costs time
        (path := _path(kind, key)).parent.mkdir(parents=True, exist_ok=True)
        atomic.write(path, hashlib.sha256(binary).digest() + binary)


def _path(kind: str, key: bytes) -> Path:
    return platformdirs.user_cache_path("nnbench") / kind / hashlib.sha256(key).hexdigest()
