"""Tells one build of a user's program from the next."""

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import contents, dependencies

_CODE = (".py", ".sh", ".js", ".jar", ".pl", ".rb", ".so", ".dll", ".dylib", ".exe", ".bat", ".ps1")


def build_digest(arguments: Sequence[str]) -> str:
    """Hashes the executable, and each argument that is code too, such as an interpreter's script and its modules."""
    digest = hashlib.sha256()
    for each in arguments:
        if os.path.isfile(each) and (each.lower().endswith(_CODE) or os.access(each, os.X_OK)):
            with suppress(OSError), open(each, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                if each.endswith(".py"):
                    digest.update(contents(dependencies(each, Path(each).read_bytes())).encode())
    return digest.hexdigest()[:12]


def libraries_digest(executable: str, assignments: Sequence[str]) -> str:
    """Hashes the size and time of each library that `ldd` finds for it, with those variables set."""
    environ, found = os.environ | dict(each.split("=", 1) for each in assignments), []
    with suppress(OSError):
        listed = subprocess.run(["ldd", "--", executable], env=environ, capture_output=True, check=False).stdout
        found = [(each.st_size, each.st_mtime_ns) for each in map(os.stat, re.findall(rb"=> (.+) \(0x", listed))]
    return digest_of(found) if found else ""
