"""Source files that belong together. They travel as text, and are written out where they are imported or built."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import invalidate_caches
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import ModuleType

import platformdirs

from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import Dependency
from nnbench.support import atomic, document
from nnbench.support.errors import StorageError, shown, writing


def inner_path(path: str) -> str:
    if not (parts := PureWindowsPath(path)).name or parts.anchor or ".." in parts.parts or "\0" in path:
        raise ValueError(f"{shown(path)} is no file inside the sources' folder; give a relative path without ..")
    return parts.as_posix()


@dataclass(frozen=True)
class SourceTree:
    files: tuple[tuple[str, str], ...]
    """It pairs each `inner_path` with its text."""

    @property
    def folder(self) -> Path:
        """Its name is that of no other package or library."""
        return platformdirs.user_cache_path("nnbench") / "sources" / f"sources_{digest_of(self.files)}"

    def dependencies(self) -> tuple[Dependency, ...]:
        return tuple(Dependency(name, "", hashlib.sha256(text.encode()).hexdigest()) for name, text in self.files)

    def write(self) -> Path:
        """A file that is right keeps its date, so that nothing is built twice."""
        folder = self.folder
        with writing(folder, StorageError):
            for name, text in self.files:
                if not (path := folder / name).exists() or document.read_bytes(path) != text.encode():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    atomic.write(path, text.encode())
        return folder

    def make_importable(self) -> Callable[[], None]:
        """They hide other modules of their names, such as another task's `utils`, until the result is called."""
        folder, names = str(self.write()), {PurePosixPath(name).parts[0].removesuffix(".py") for name, _ in self.files}

        def forget() -> dict[str, ModuleType]:
            return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

        def undo() -> None:
            forget()
            sys.modules.update(hidden)
            sys.path.remove(folder)

        hidden = forget()
        sys.path.insert(0, folder)
        invalidate_caches()
        return undo
