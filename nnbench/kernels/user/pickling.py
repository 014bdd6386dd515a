"""Pickles a user's function for a worker, as the caller has it now.

The worker imports the function's module, since importing may register ops or load libraries. The caller may have
changed that module since, so whatever the function can reach in the user's code is sent too, and put in its place.
"""

import inspect
import io
import linecache
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module, machinery, util
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import psutil

from nnbench.kernels.user.dependencies import is_installed
from nnbench.support.errors import InputError

_FUNCTION_STATE = ("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__annotations__", "__dict__")


def dumps(functions: tuple[Any, ...]) -> tuple[bytes, list[ModuleType]]:
    """Returns the pickle, and the modules that the functions use."""
    reach = _Reachable({getattr(each, "__module__", None) for each in functions})
    sent = tuple(each if reach.can_send(each) or not _defining(each) else _ByName(each) for each in functions)
    attributes = reach.attributes()
    _Pickler(stream := io.BytesIO(), reach).dump((sent, attributes))
    return stream.getvalue(), [each for each in reach.owners if inspect.ismodule(each) and vars(each).get("__file__")]


def loads(pickled: bytes) -> Any:
    functions, attributes = pickle.loads(pickled)
    for owner, name, value in attributes:
        if vars(owner).get(name, owner) is not value:
            with suppress(AttributeError, TypeError):  # the caller cannot have changed it either
                setattr(owner, name, value)
    return functions


class _Reachable:
    """The modules and classes that the pickled code can reach, and the names by which it can read them."""

    def __init__(self, homes: set[str | None]) -> None:
        """`homes` are the functions' own modules, which count as the user's even if they are installed."""
        self._homes = homes
        self.owners: dict[ModuleType | type, None] = {}
        self.names: set[str] = {"forward"}

    def is_users(self, value: Any) -> bool:
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        file = getattr(sys.modules.get(str(name)), "__file__", None)
        return not is_installed(file) or name in self._homes if file else name == "__main__"

    def add_code(self, function: FunctionType) -> None:
        for code in _nested(function.__code__):
            self.names.update(code.co_names)
        imported = (sys.modules.get(name) for code in _nested(function.__code__) for name in code.co_names)
        self.owners |= dict.fromkeys(each for each in imported if each and self.is_users(each))
        if (home := _home(function)) and _is_importable(function, home):
            self.owners[home] = None

    def can_send(self, value: object) -> bool:
        try:
            _Pickler(io.BytesIO(), self).dump(value)
        except InputError:
            raise
        except Exception:
            return False
        return True

    def attributes(self) -> list[tuple[Any, str, Any]]:
        """Returns what to send. One that cannot be pickled, such as a loaded library, is left as importing makes it."""
        tried: dict[tuple[Any, str], bool] = {}
        while untried := [(x, name) for x in list(self.owners) for name in self._read(x) if (x, name) not in tried]:
            tried |= {(owner, name): self.can_send(vars(owner)[name]) for owner, name in untried}
        return [(owner, name, vars(owner)[name]) for (owner, name), sendable in tried.items() if sendable]

    def _read(self, owner: ModuleType | type) -> Iterator[str]:
        """Yields the attributes that the code may read. Of a library's, only those that the user replaced matter."""
        if getattr(owner, "__name__", "") == "__main__":  # which no worker imports
            return
        for name, value in list(vars(owner).items()):
            if name.startswith("__"):
                yield from [name] * (inspect.isclass(owner) and inspect.isfunction(value))
            elif name in self.names and (self.is_users(owner) or (inspect.isfunction(value) and self.is_users(value))):
                yield name


class _ByName:
    """Stands for a function that holds something which cannot be pickled, and which importing makes again."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_defining(self._function), self._function.__name__)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, reach: _Reachable) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._reach = reach

    def reducer_override(self, value: Any) -> Any:
        reach = self._reach
        if isinstance(value, ModuleType):
            reach.owners[value] = None
            return (
                (_module, (value.__name__, value.__file__)) if _only_by_path(value) else super().reducer_override(value)
            )
        if not callable(value):
            return super().reducer_override(value)
        if inspect.isfunction(value) and not ((home := _home(value)) and not reach.is_users(home)):
            reach.add_code(value)
            if home and _is_importable(value, home):
                return _reduce_function(value, home)
        elif inspect.isclass(value):
            reach.owners |= dict.fromkeys(each for each in value.__mro__ if reach.is_users(each) and _defining(each))
        if module := _defining(value):
            reach.owners[module] = None
            if (inner := _wrapped(value)) and reach.is_users(inner):
                _require_unedited(inner)
                reach.add_code(inner)
            # pickle itself finds only functions and classes by name, and only in a module on the path.
            if _only_by_path(module) or not (inspect.isroutine(value) or inspect.isclass(value)):
                return getattr, (module, value.__name__)
        elif _kind(value) in ("triton.JITFunction", "triton.InterpretedFunction"):  # each holds locks and compiled code
            file = value.fn.__code__.co_filename
            return _triton_jit, (value.fn, file, linecache.getlines(file))
        elif inspect.isfunction(value) and value.__code__.co_name == "compile_wrapper":  # from torch.compile
            held = inspect.getclosurevars(value).nonlocals
            return _torch_compile, (held["fn"], *held["self"].__reduce__())
        elif (inner := _wrapped(value)) and (module := _defining(value, inner)):  # such as Triton's autotuner
            _require_unedited(inner)
            reach.add_code(inner)
            return getattr, (module, inner.__name__)
        return super().reducer_override(value)


def _home(function: FunctionType) -> ModuleType | None:
    """Returns the module whose globals the function has."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if module and vars(module) is function.__globals__ else None


def _is_importable(function: FunctionType, home: ModuleType) -> bool:
    """Tells whether importing makes it. cloudpickle sends any other whole, with copies of the globals it names."""
    return home.__name__ != "__main__" and ("<" not in function.__code__.co_qualname or bool(_defining(function)))


def _defining(value: Any, named: Any = None) -> ModuleType | None:
    """Returns the module that has the value under its own name or that of `named`, if a worker can import it."""
    named = value if named is None else named
    module, name = sys.modules.get(str(getattr(named, "__module__", ""))), getattr(named, "__name__", None)
    return module if module and module.__name__ != "__main__" and vars(module).get(str(name)) is value else None


def _wrapped(value: Any) -> FunctionType | None:
    """Returns the function inside a decorator, such as `functools.cache` or `triton.jit`."""
    members = getattr(value, "__dict__", {})
    inner = None if inspect.isclass(value) else members.get("__wrapped__", members.get("fn"))
    return inner and (_wrapped(inner) or (inner if inspect.isfunction(inner) else None))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _nested(each) if isinstance(each, CodeType) else ()


def _require_unedited(function: FunctionType) -> None:
    """A decorated function is made again from its file, which must therefore still say what the caller runs."""
    file = function.__code__.co_filename
    if os.path.isfile(file) and os.path.getmtime(file) > psutil.Process().create_time():
        with suppress(SyntaxError), open(file, "rb") as source:
            if function.__code__ in _nested(compile(source.read(), file, "exec", dont_inherit=True)):
                return
        raise InputError(f"{file} has been edited since {function.__name__} was imported; reload its module")


def _reduce_function(function: FunctionType, home: ModuleType) -> tuple[Any, ...]:
    """Sends it by value, but with its module's own globals. Its state comes after it, since that may refer to it."""
    state = {name: getattr(function, name) for name in _FUNCTION_STATE}
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    return _function, (function.__code__, home), (state, held), None, None, _set_function_state


def _function(code: CodeType, home: ModuleType) -> FunctionType:
    return FunctionType(code, vars(home), closure=tuple(CellType() for _ in code.co_freevars))


def _set_function_state(function: FunctionType, state: tuple[dict[str, Any], list[Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    for cell, value in zip(function.__closure__ or (), state[1], strict=True):
        cell.cell_contents = value


def _kind(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _only_by_path(module: ModuleType) -> bool:
    """Tells whether no import finds it, as with a C++ extension that was just built, or a test that pytest loaded."""
    top = module.__name__.partition(".")[0]
    finders = (each for each in sys.meta_path if each is machinery.PathFinder or "pytest" not in type(each).__module__)
    return bool(vars(module).get("__file__")) and not any(each.find_spec(top, None) for each in finders)


def _module(name: str, file: str) -> ModuleType:
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _triton_jit(function: Any, file: str, lines: list[str]) -> Any:
    """Triton compiles a function's source, which a notebook keeps only in memory."""
    linecache.cache[file] = 0, None, lines, file
    return import_module("triton").jit(function)


def _torch_compile(function: Any, context: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return context(*arguments, **keywords)(function)
