"""Pickles a user's function for a worker.

What a module defines goes by its name, and the worker imports the module. What a script, a notebook or another
function defines goes by value.
"""

import inspect
import io
import linecache
import pickle
import sys
from importlib import import_module, machinery, util
from types import ModuleType
from typing import Any

import cloudpickle


def dumps(value: object) -> bytes:
    _Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and _only_by_path(value):
            return _module, (value.__name__, value.__file__)
        if not callable(value):
            return super().reducer_override(value)
        module = sys.modules.get(str(getattr(value, "__module__", "")))
        name = getattr(value, "__name__", None)
        if module and module.__name__ != "__main__" and isinstance(name, str) and vars(module).get(name) is value:
            # pickle itself finds only functions and classes by name, and only in a module on the path.
            if _only_by_path(module) or not (inspect.isroutine(value) or inspect.isclass(value)):
                return getattr, (module, name)
        elif _kind(value) in ("triton.JITFunction", "triton.InterpretedFunction"):  # each holds locks and compiled code
            file = value.fn.__code__.co_filename
            return _triton_jit, (value.fn, file, linecache.getlines(file))
        elif inspect.isfunction(value) and value.__code__.co_name == "compile_wrapper":  # from torch.compile
            held = inspect.getclosurevars(value).nonlocals
            return _torch_compile, (held["fn"], *held["self"].__reduce__())
        return super().reducer_override(value)


def _kind(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _only_by_path(module: ModuleType) -> bool:
    """As with a C++ extension that was just built, or a test that pytest loaded."""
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
