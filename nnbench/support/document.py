"""Reads input files within limits, and YAML as text that remembers its line, for the schemas to give it types."""

import gc
import os
import stat
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from nnbench.support import schema
from nnbench.support.errors import InputError, os_errors, shown, suggest

MAX_BYTES = 20_000_000
MAX_DEPTH = 20
MAX_ITEMS = 100_000
MAX_ALIASED_VALUES = 2_000_000

Model = TypeVar("Model", bound=BaseModel)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(slots=True)
class YamlNode:
    value: "str | list[YamlNode] | dict[str, YamlNode]"
    file: str
    line: int
    quoted: bool = False

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def empty(self) -> bool:
        return self.value == ""

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def plain(self) -> Any:
        """Of a list's empty members, only those in quotes were meant."""
        if isinstance(self.value, list):
            return [item.plain() for item in self.value if item.quoted or not item.empty]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value

    def items(self, what: str) -> "list[YamlNode]":
        if not isinstance(self.value, list):
            raise self.error(f"{what} must be a list, with `- ` before each member")
        return [item for item in self.value if not item.empty]

    def fields(self, what: str, known: Iterable[str] | None = None) -> "dict[str, YamlNode]":
        """A mapping's values by key, whatever the keys' letter case. A key with no value is left out."""
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of `key: value` pairs, got {shown(self.plain())}")
        fields: dict[str, YamlNode] = {}
        for typed, item in self.value.items():
            key = schema.word(typed)
            if key in fields:
                raise item.error(f"duplicate key {shown(typed)}, first on line {fields[key].line}; keep one")
            if known is not None and key not in known:
                raise item.error(f"unknown key {shown(typed)} in {what}; {suggest(key, known)}")
            fields[key] = item
        return {key: item for key, item in fields.items() if not item.empty}

    def validate(self, model: type[Model], what: str) -> Model:
        fields = self.fields(what, [field.alias or key for key, field in model.model_fields.items()])
        try:
            return model.model_validate({key: item.plain() for key, item in fields.items()})
        except ValidationError as error:
            message, keys = schema.explain(error.errors()[0], model)
            raise next((fields[key] for key in keys if key in fields), self).error(message) from None


def require_regular(path: Path, place: str = "") -> None:
    """Refuses a pipe, a device or a folder without opening it, since a read might never return or never end.

    `place` is where the path was named. A file that is missing is left for its reader to report.
    """
    try:
        kind = stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return
    if kind != stat.S_IFREG:
        what = {stat.S_IFIFO: "pipe", stat.S_IFDIR: "folder", stat.S_IFSOCK: "socket"}.get(kind, "device")
        raise InputError(f"{place and f'{place}: '}{path}: is a {what}; save the data in a regular file, and name that")


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Opens a member of an archive so that `read(n)` unpacks only n bytes, which bzip2 and LZMA do not allow."""
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile("a member is neither stored nor deflated")
    return archive.open(name)


def head(path: Path) -> bytes:
    """Enough of a file to tell its kind. It is empty for one that cannot be read, and for a pipe."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(2**16)
    return b""


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not text at byte {error.start} ({error.reason}); save it as UTF-8") from None


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    """A pipe or a device has no size, so it is refused once it has given more than `most` bytes."""
    with os_errors(f"{path}: cannot be read"), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= most and len(data := file.read(most + 1)) <= most:
            return data
    raise InputError(f"{path}: larger than the limit of {most // 10**6} MB; split it")


def load(path: Path) -> YamlNode:
    return parse(read_bytes(path), str(path))


def parse(data: bytes, file: str) -> YamlNode:
    try:
        return _TreeBuilder(data, file).document()
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        context = f" ({error.context}, from line {marks[-1]})" if error.context else ""
        raise InputError(
            f"{file}:{marks[0]}: not valid YAML: {error.problem}{context}; check brackets and quotes, "
            "indent with spaces, and start a title or comment with #"
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{file}: not text at byte {error.position} ({error.reason}); save it as UTF-8") from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """A big file makes millions of objects and no cycles; scanning them would triple the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _TreeBuilder:
    """Builds nodes from the parser's events, so that depth and aliases are limited as they arrive."""

    def __init__(self, data: bytes, file: str) -> None:
        self._next = _Loader(data).get_event
        self._file = file
        self._anchors: dict[str, tuple[YamlNode, int, int]] = {}
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def document(self) -> YamlNode:
        roots = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and not (root := self._node(event, 0)).empty:
                roots.append(root)
            if len(roots) > 1:
                raise roots[1].error("a second YAML document starts here; remove the `---` or split the file")
        if not roots:
            raise InputError(f"{self._file}: the file is empty")
        return roots[0]

    def _node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        if type(event) is yaml.ScalarEvent and not event.anchor:  # nearly every event, so worth a short cut
            self._values += 1
            return YamlNode(event.value, self._file, line, bool(event.style))
        node = YamlNode("", self._file, line)
        kind, before, deepest = type(event), self._values, self._deepest
        self._values += 1
        self._deepest = depth
        if kind is yaml.ScalarEvent:
            node.value = event.value
        elif kind is yaml.AliasEvent:
            self._expand(node, event.anchor, depth)
        elif depth >= MAX_DEPTH:
            raise node.error(f"nested more than the limit of {MAX_DEPTH} levels deep; flatten it")
        elif kind is yaml.SequenceStartEvent:
            node.value = items = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                items.append(self._node(item, depth + 1))
                if len(items) > MAX_ITEMS:
                    raise node.error(f"a list longer than the limit of {MAX_ITEMS:,} cases or values; split it")
        else:
            node.value = self._mapping(depth + 1)
        if event.anchor and kind is not yaml.AliasEvent:
            self._anchors[event.anchor] = node, self._values - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _expand(self, node: YamlNode, anchor: str, depth: int) -> None:
        if anchor not in self._anchors:
            raise node.error(f"*{anchor} refers to no earlier, finished &{anchor}; quote it if it is text")
        target, size, height = self._anchors[anchor]
        self._values += size
        self._aliased += size
        self._deepest = depth + height
        if self._aliased > MAX_ALIASED_VALUES:
            raise node.error(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values; use a sweep")
        if self._deepest > MAX_DEPTH:
            raise node.error(f"aliases nest more than the limit of {MAX_DEPTH} levels deep; flatten them")
        node.value = target.value

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, depth)
            if not isinstance(key.value, str):
                raise key.error("a key must be text; write axes that move together as `m,n,k:`")
            if key.value in own:
                raise key.error(f"duplicate key {shown(key.value)}, first on line {own[key.value].line}; keep one")
            own[key.value] = value = self._node(self._next(), depth)
            value.line = key.line
        if merged := own.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise source.error("`<<` merges mappings only")
                own = source.value | own
        return own
