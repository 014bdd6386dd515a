"""The files that a row leaves where the user asked for them: its tensors, and its kernels' sources."""

import hashlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from nnbench.backends.registry import user_languages
from nnbench.kernels.launch import Launch
from nnbench.options import FOLDERS, Options, flag
from nnbench.problems.case import Case
from nnbench.results.journal import storing
from nnbench.runner.targets import BUILTIN, Target
from nnbench.support import atomic
from nnbench.support.errors import os_errors
from nnbench.support.file_names import file_name
from nnbench.tensors.tensor import Arrays, portable


class RowFiles:
    def __init__(self, options: Options, case: Case, target: Target, targets: Sequence[Target]) -> None:
        self._options, self._backend, self._numbers = options, target.device.backend, count(1)
        self._stem = f"{case.id}.{_target_name(target, targets)}"

    def save_tensors(self, tensors: Arrays, kind: str = "") -> None:
        if self._options.save_tensors:
            path = Path(self._options.save_tensors, f"{self._stem}{kind}.npz")
            with storing(path), atomic.replacing(path) as file:
                np.savez(file, **portable(tensors))  # type: ignore[arg-type]

    def emit_source(self, launch: Launch) -> None:
        if self._options.emit_source and launch.source:
            language = user_languages().get(self._backend)
            suffix = language.suffix if language else ".txt"
            name = f"{self._stem}.{next(self._numbers)}-{file_name(launch.entry)}{suffix}"
            with storing(path := Path(self._options.emit_source, name)):
                atomic.write(path, launch.source.encode())


def _target_name(target: Target, targets: Sequence[Target]) -> str:
    """The backend, and whatever more it takes to tell this target's files from the others'."""
    device = target.device
    parts = [device.backend]
    if any(other.device.backend == device.backend and other.device != device for other in targets):
        parts.append(str(device.index))
    if (name := target.implementation) != BUILTIN:
        parts.append(
            name if file_name(name) == name else f"{file_name(name)}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
        )
    return ".".join(parts)


def make_folders(options: Options) -> None:
    for key in FOLDERS:
        if folder := getattr(options, key):
            with os_errors(f"{flag(key)} {folder}: cannot make the folder"):
                Path(folder).mkdir(parents=True, exist_ok=True)
