"""Opens the members of a `.pt2` archive within limits. It needs no PyTorch, and opens no pickle."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from nnbench.support import document
from nnbench.support.errors import InputError

DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"}
DTYPES |= {12: "bool", 13: "bfloat16", 29: "float8_e4m3"}
_GRAPHS = ("/models/model.json", "serialized_exported_program.json")
_MAX_BYTES, _MAX_MARKS = 100_000_000, 5_000_000
"""These limit a graph's size, and its commas and opening brackets, each of which may become an object in memory."""
_MAX_RATIO, _SMALL = 20, 5_000_000
"""Unless it is small, what is read may have this many times the file's size. PyTorch does not compress it at all."""
_CHUNK = 2**20


class Pt2Archive:
    """Its members are named from the folder that holds them all."""

    def __init__(self, path: Path, packed: zipfile.ZipFile) -> None:
        self._path, self._packed = path, packed
        self._allowance = max(_SMALL, _MAX_RATIO * path.stat().st_size)
        self._names = set(packed.namelist())
        graph = next((each for each in packed.namelist() if each.endswith(_GRAPHS)), None)
        if not graph:
            raise InputError(f"{path}: holds no exported program; save one with torch.export.save")
        self._folder = graph.removesuffix("models/model.json") if graph.endswith(_GRAPHS[0]) else ""
        self._graph = graph.removeprefix(self._folder)

    def __contains__(self, name: str) -> bool:
        return self._folder + name in self._names

    def size(self, name: str) -> int:
        return self._packed.getinfo(self._folder + name).file_size

    def program(self) -> Any:
        return self.parsed(self._graph, "graph")["graph_module"]

    def parsed(self, name: str, what: str) -> Any:
        if (size := self.size(name)) > _MAX_BYTES:
            raise InputError(f"{self._path}: its {what} is over the limit of {_MAX_BYTES // 10**6} MB; export a part")
        with self._member(name, what) as file:
            data = file.read(size)  # which may be less than it really holds
        if sum(map(data.count, b",[{")) > _MAX_MARKS:
            raise InputError(f"{self._path}: its {what} is over the limit of {_MAX_MARKS:,} values; export a part")
        return json.loads(data)

    def require_room(self, name: str, what: str) -> None:
        """All members share one allowance, since many of them can point to the same packed bytes."""
        if self.size(name) > self._allowance:
            raise InputError(
                f"{self._path}: its {what} unpacks to over {_MAX_RATIO} times the file's size; "
                "save it uncompressed, as torch.export.save does"
            )

    def read_into(self, name: str, what: str, memory: memoryview) -> None:
        """Reads a piece at a time, so that there is never a second copy of the member."""
        with self._member(name, what) as file:
            for start in range(0, len(memory), _CHUNK):
                size = min(_CHUNK, len(memory) - start)
                if len(piece := file.read(size)) < size:
                    raise EOFError
                memory[start : start + size] = piece

    @contextmanager
    def _member(self, name: str, what: str) -> Iterator[IO[bytes]]:
        self.require_room(name, what)
        self._allowance -= self.size(name)
        with _unzipping(self._path), document.open_member(self._packed, self._folder + name) as file:
            yield file


@contextmanager
def opened(path: Path) -> Iterator[Pt2Archive]:
    with _unzipping(path):
        packed = zipfile.ZipFile(path)
    with packed:
        yield Pt2Archive(path, packed)


@contextmanager
def _unzipping(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise InputError(f"{path}: not a .pt2 archive, or one that was cut short; save or copy it again") from None
