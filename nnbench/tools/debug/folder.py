"""The folder that `debug` and `fuzz` write."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from nnbench.support import atomic
from nnbench.support.errors import InputError, StorageError, writing

_PROGRAM = ("repro.c", "repro.py", "model.onnx", "model.vmfb", "model.tflite", "model.pt")
_OWN = ("README.md", "cases.yaml", "case.yaml", "tensors.npz", "sources", "data", *_PROGRAM)


class DebugFolder:
    def __init__(self, name: str, force: bool, inputs: Iterable[str] = ()) -> None:
        """Nothing is made or removed before the first write."""
        if not name:
            raise InputError("name a folder for what is found, with -o DIR")
        self.path = Path(name)
        with writing(name):
            if self.path.exists() and not self.path.is_dir():
                raise InputError(f"{name} is a file; name a folder with -o")
            taken = next((each for each in _OWN if (self.path / each).exists()), None)
        for each in inputs if taken else ():
            if any(os.path.realpath(each) == os.path.realpath(self.path / own) for own in _OWN):
                raise InputError(f"{each} is an input, and would be replaced; choose another -o")
        if taken and not force:
            raise InputError(f"{self.path / taken} exists; choose another -o, or add --force to replace it")

    def write(self, files: Mapping[str, bytes], replacing: bool = False) -> None:
        """With `replacing`, an earlier failure's files go first, so that none passes for part of this one."""
        with writing(self.path, StorageError):
            for stale in self._earlier() if replacing else ():
                stale.unlink()
            for name, data in files.items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                atomic.write(self.path / name, data)

    def _earlier(self) -> list[Path]:
        """Only files with names that nnbench gives, since the folder may be one of the user's own."""
        patterns = ("case.yaml", *_PROGRAM, "sources/[0-9]*-*.*", "sources/[0-9]*-*/**/*", "data/[0-9]-*.bin")
        ours = (self.path / "case.yaml").exists()
        return [each for pattern in patterns for each in self.path.glob(pattern) if each.is_file()] if ours else []
