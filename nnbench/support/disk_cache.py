"""Compiled binaries, kept in the user's cache folder."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import platformdirs

from nnbench.support import atomic

_DIGEST_BYTES = 32


def cached(kind: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """`key` must cover everything that the binary depends on, the compiler's version included."""
    path = platformdirs.user_cache_path("nnbench") / kind / hashlib.sha256(key).hexdigest()
    with suppress(OSError):
        entry = path.read_bytes()
        # Drivers do not validate binaries, so a torn entry must never reach one.
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    binary = make()
    with suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(path, hashlib.sha256(binary).digest() + binary)
    return binary
