"""Where a user's program runs, and the files that pass to it and back."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nnbench.support import host


class ProgramExit(NamedTuple):
    status: int
    """It is the exit status, or minus the signal that killed the program."""
    seconds: float
    errors: bytes
    peak_bytes: int | None = None


class LocalFolder:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments, self._temporary = arguments, tempfile.TemporaryDirectory(prefix="nnbench-")
        self.path = self._temporary.name

    def write(self, name: str, data: bytes) -> None:
        Path(self.path, name).write_bytes(data)

    def size(self, name: str) -> int | None:
        return path.stat().st_size if (path := Path(self.path, name)).exists() else None

    def read(self, name: str, size: int) -> bytes:
        with Path(self.path, name).open("rb") as file:
            return file.read(size)

    def remove(self, name: str) -> None:
        Path(self.path, name).unlink(missing_ok=True)

    def execute(self, variables: Mapping[str, str]) -> ProgramExit:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NNBENCH_")}
        start = time.perf_counter()
        done = subprocess.run(
            self._arguments,
            env={**inherited, **variables},
            stderr=subprocess.PIPE,
            preexec_fn=host.die_with_parent if sys.platform == "linux" else None,
            check=False,
        )
        return ProgramExit(done.returncode, time.perf_counter() - start, done.stderr)

    def close(self) -> None:
        self._temporary.cleanup()
