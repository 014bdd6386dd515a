"""Tells one build of a user's program from the next."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

_CODE = (".py", ".sh", ".js", ".jar", ".pl", ".rb", ".so", ".dll", ".dylib", ".exe", ".bat", ".ps1")


def build_digest(arguments: Sequence[str]) -> str:
    """Of the executable, and of each argument that is code too, such as an interpreter's script."""
    digest = hashlib.sha256()
    for each in arguments:
        if os.path.isfile(each) and (each.lower().endswith(_CODE) or os.access(each, os.X_OK)):
            with suppress(OSError), open(each, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
