"""Finds a runtime among the files that `--device-library` names, and keeps it on the device."""

import zipfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nnbench.backends.remote.devices.folder import DeviceFolder
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import architecture_of
from nnbench.support.errors import Unavailable

_ARCHIVES = (".aar", ".whl", ".zip")
_MOST_DEPTH = 5
_Files = list[Traversable]


class DeviceLibrary(NamedTuple):
    folder: str
    name: str
    companions: tuple[str, ...]

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def build(self) -> str:
        """It tells one build from another in a row's `driver`."""
        return f"build {PurePosixPath(self.folder).name[:8]}"


class Wanted(NamedTuple):
    pattern: str
    companions: tuple[str, ...]
    """The files beside it that match these patterns go with it."""
    source: str
    """It says where to get it."""


def push(agent: Agent, paths: Sequence[str], wanted: Wanted) -> DeviceLibrary:
    """Raises Unavailable."""
    main, beside = find(paths, wanted, agent.platform.architecture)
    others = {x.name: x for x in beside if any(fnmatchcase(x.name, each) for each in wanted.companions)}
    return DeviceLibrary(DeviceFolder(agent).keep({main.name: main} | others), main.name, tuple(others))


def find(paths: Sequence[str], wanted: Wanted, architecture: str) -> tuple[Traversable, _Files]:
    """Returns the library, and the files beside it."""
    try:
        found = [
            (main, _architecture(main), files)
            for path in dict.fromkeys(paths)
            for named, files in _places(Path(path))
            if (main := next((each for each in named if fnmatchcase(each.name, wanted.pattern)), None))
        ]
    except (OSError, zipfile.BadZipFile) as error:
        raise Unavailable(f"a --device-library cannot be read: {error}") from None
    # IREE's wheel has a second set of tools, which are built for tracing.
    fitting = [(x, files) for x, built_for, files in found if built_for == architecture and "_tracy" not in str(x)]
    if fitting[1:]:
        raise Unavailable(
            f"there are several builds; give --device-library one of {', '.join(str(x) for x, _ in fitting)}"
        )
    if not fitting:
        lacking = f"{found[0][0]} is not built for {architecture}" if found else "its library has not been named"
        raise Unavailable(f"{lacking}; give --device-library {wanted.source}")
    return fitting[0]


def _places(path: Path) -> Iterator[tuple[_Files, _Files]]:
    """Yields the files that may be the library, with all the files of their folder."""
    if path.is_file() and path.suffix.lower() not in _ARCHIVES:
        yield [path], [each for each in sorted(path.parent.iterdir()) if each.is_file()]
    else:
        yield from ((files, files) for files in _folders(path, _MOST_DEPTH))


def _folders(place: Traversable, depth: int) -> Iterator[_Files]:
    if isinstance(place, Path) and place.suffix.lower() in _ARCHIVES and place.is_file():
        place, depth = zipfile.Path(place), _MOST_DEPTH
    if depth and place.is_dir():
        entries = sorted(place.iterdir(), key=lambda each: each.name)
        yield [each for each in entries if each.is_file()]
        for each in entries:
            yield from _folders(each, depth - 1)


def _architecture(file: Traversable) -> str | None:
    with file.open("rb") as source:
        return architecture_of(source.read(20))
