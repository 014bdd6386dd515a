"""Finds the files that a Python source is made of, without running it."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import invalidate_caches, machinery
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_CODE_FILE = re.compile(r"[\w./\\-]+\.(py|c|cc|cpp|cu|cuh|cl|h|hpp|ptx|cubin|so|dll|dylib)")
_INCLUDE = re.compile(rb'#\s*include\s*"([\w./-]+)"')
_INSTALLED = {"site-packages", "dist-packages"}


class Dependency(NamedTuple):
    name: str
    """It is its path from the folder that it is imported from."""
    path: str
    """It is empty for an installed package."""
    digest: str

    def has_changed(self) -> bool:
        return bool(self.path) and _digest(Path(self.path)) != self.digest


def is_installed(file: str) -> bool:
    """Tells whether the file belongs to Python, to an installed package or to nnbench, and not to the user."""
    own = Path(os.__file__).parent, Path(__file__).parents[2]
    return bool(_INSTALLED & set(Path(file).parts)) or any(map(Path(file).is_relative_to, own))


def dependencies(
    file: str, source: bytes, package: str = "", modules: Iterable[ModuleType] = ()
) -> tuple[Dependency, ...]:
    """Returns the modules that the source imports, the code files that it names, any further `modules`, and theirs."""
    invalidate_caches()  # a module may be newer than the listing of its folder
    start = Path(file).absolute()
    name, roots = Path(*package.split("."), start.name), [*sys.path, str(start.parent)]
    waiting = [] if is_installed(file) else list(_named_by(start, name, source, roots))
    for module in modules:
        path = Path(str(module.__file__)).absolute()
        waiting.append((path, Path(*(module.__package__ or "").split("."), path.name)))
    found: dict[Path, Dependency] = {}
    while waiting:
        path, name = waiting.pop()
        if path in found or (path == start and not is_installed(file)):
            continue
        if not is_installed(str(path)):
            found[path] = Dependency(name.as_posix(), str(path), _digest(path))
            waiting += _named_by(path, name, _read(path), [*roots, str(path.parents[len(name.parts) - 1])])
        elif _INSTALLED & set(path.parts) and (top := name.parts[0]) != "nnbench":
            found[path] = Dependency(top, "", _package_digest(path.parents[len(name.parts) - 1], top))
    return tuple(sorted(set(found.values())))


def contents(found: Sequence[Dependency]) -> str:
    """Says what the files hold, in a way that is the same wherever they lie."""
    return "".join(f"{each.name} {each.digest}\n" for each in found)


def _named_by(path: Path, name: Path, source: bytes, roots: list[str]) -> Iterator[tuple[Path, Path]]:
    is_python = path.suffix == ".py" or not _CODE_FILE.fullmatch(path.name)
    modules, files = _mentions(source, ".".join(name.parent.parts)) if is_python else ((), ())
    for module in modules:
        yield from _module_files(module, roots)
    for each in (*files, *(found.decode() for found in _INCLUDE.findall(source))):
        places = (folder / each for folder in (path.parent, Path.cwd()))
        if other := next(filter(os.path.isfile, places), None):
            inside = Path(os.path.normpath(name.parent / each))
            yield other.resolve(), Path(other.name) if inside.is_absolute() or ".." in inside.parts else inside


@lru_cache(maxsize=4096)
def _mentions(source: bytes, package: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the modules that the source may import, and its texts that look like the names of code files."""
    modules, files, nodes = [package], list[str](), list[ast.AST]()
    with suppress(SyntaxError, ValueError):  # running it will say so
        nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:
        match node:
            case ast.Import(names=names):
                modules += [each.name for each in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                above = package.split(".")[: package.count(".") + 2 - level] if level else []
                modules += [".".join(filter(None, [*above, module, each.name])) for each in names]
            case ast.Call(func=called, args=[ast.Constant(value=str(module)), *_]):
                modules += [module] * ast.unparse(called).endswith(("import_module", "__import__"))
            case ast.Constant(value=str(text)) if len(text) < 256 and _CODE_FILE.fullmatch(text):
                files.append(text)
    return tuple(dict.fromkeys(filter(None, modules))), tuple(files)


def _module_files(module: str, folders: list[str]) -> Iterator[tuple[Path, Path]]:
    """Yields the files of the packages above the module, and then its own, as far as they exist."""
    parts = module.split(".")
    for depth, part in enumerate(parts):
        spec = machinery.PathFinder.find_spec(part, folders)
        if not spec and not depth:  # a package that was installed for editing may have a finder of its own
            spec = next(filter(None, (each.find_spec(part, None) for each in sys.meta_path)), None)
        if spec and spec.has_location and spec.origin:
            origin = Path(spec.origin).absolute()
            yield origin, Path(*parts[: depth + bool(spec.submodule_search_locations)], origin.name)
        if not spec or not spec.submodule_search_locations or (spec.origin and is_installed(spec.origin)):
            return
        folders = [os.path.join(each, part) for each in folders] if not spec.origin else [str(origin.parent)]


@cache
def _package_digest(site: Path, top: str) -> str:
    """An installer lists every file of a package with its hash, so those lists stand for the files."""
    line, digest = re.compile(rb"^%s[/,][^\n]*?sha\d+=[^\n]*" % re.escape(top.encode()), re.M), hashlib.sha256()
    for record in sorted(site.glob(f"{top}-*.dist-info/RECORD")) or sorted(site.glob("*.dist-info/RECORD")):
        digest.update(b"".join(line.findall(_read(record))))
    return digest.hexdigest()


def _digest(path: Path) -> str:
    return hashlib.sha256(_read(path)).hexdigest()


def _read(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""
