"""The cache of what is derived from a PyTorch model: its ONNX file, and the keys and values of a prompt."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import platformdirs

_KEPT_SECONDS = 86_400
"""An export is as large as its model, so one that is older than this goes when the next is made."""
_EXPORTERS = ("nnbench", "torch", "transformers", "onnxscript")


def path(key: list[object], name: str) -> Path:
    for package in _EXPORTERS:
        with suppress(metadata.PackageNotFoundError):
            key = [*key, metadata.version(package)]
    folder = hashlib.sha256(str([name, *key]).encode()).hexdigest()[:24]
    return platformdirs.user_cache_path("nnbench") / "exports" / folder / name


def exists(file: Path) -> bool:
    """One that is found counts as new again."""
    with suppress(OSError):
        if file.exists():
            file.parent.touch()
    return file.exists()


@contextmanager
def making(file: Path) -> Iterator[Path]:
    """Yields where to write it. It appears with its weights or not at all."""
    (root := file.parents[1]).mkdir(parents=True, exist_ok=True)
    for old in root.iterdir():
        if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        (folder := Path(scratch, "export")).mkdir()
        yield folder / file.name
        if not file.exists():  # another run may have been quicker
            folder.rename(file.parent)
