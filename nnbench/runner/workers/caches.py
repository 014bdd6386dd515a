"""Keeps a driver's cache of compiled kernels from stopping a run, when it is read-only, full or damaged."""

import os
import shutil
import tempfile
from collections.abc import Callable
from typing import TypeVar

Outcome = TypeVar("Outcome")
Note = Callable[[str], None]

_MOVING = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH")
_LEAST_ROOM = 2**24
_private: list[tempfile.TemporaryDirectory[str]] = []
"""The folder that workers use in place of the user's caches, if they do. It lasts as long as this process."""


def variables() -> dict[str, str]:
    """Returns the variables for a worker that is about to start."""
    return dict.fromkeys(_MOVING, _private[0].name) if _private else {}


def avoid_if_unwritable(note: Note) -> None:
    """PoCL hides its device if it cannot write its cache."""
    for folder in _folders() if not _private else ():
        try:
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            reason = "it is full" if shutil.disk_usage(folder).free < _LEAST_ROOM else ""
        except OSError as error:
            reason = str(error.strerror)
        if reason:
            _use_private_cache()
            note(f"The cache folder {folder} cannot be written ({reason}), so kernels are compiled afresh.")
            return


def retry_without_cache(
    first: Outcome, again: Callable[[], Outcome], failed: Callable[[Outcome], bool], note: Note
) -> Outcome:
    """`again` repeats in new workers what gave `first`. A cache is blamed only if the failure comes back with it."""
    if _private or not failed(first):
        return first
    _use_private_cache()
    try:
        without = again()
    finally:
        folder = _private.pop()
    if failed(without) or not failed(again()):
        folder.cleanup()
        return first
    _private.append(folder)
    note(f"A driver's cache in {' or '.join(_folders())} is damaged, so kernels are compiled afresh. Empty it.")
    return without


def _use_private_cache() -> None:
    _private.append(tempfile.TemporaryDirectory(prefix="nnbench-", ignore_cleanup_errors=True))


def _folders() -> list[str]:
    usual = [os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")] if os.name == "posix" else []
    return [*usual, *filter(None, [os.environ.get("POCL_CACHE_DIR")])]
