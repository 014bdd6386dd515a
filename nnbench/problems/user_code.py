"""A Python file that the user named as code: runs it, and reports its faults by line."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, ParamSpec, TypeVar

from nnbench.support import document
from nnbench.support.errors import InputError

_P = ParamSpec("_P")
_T = TypeVar("_T")


class CodeFault(InputError):
    """An exception in the user's code, which is its `__cause__`."""


class Code(NamedTuple):
    """It travels whole, so that a worker or a cluster's host runs what the client read."""

    file: str
    source: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:12]

    @classmethod
    def read(cls, file: str) -> "Code":
        return cls(file, document.read_bytes(Path(file)))

    @classmethod
    def of(cls, defined: type) -> "Code | None":
        """Returns the file that defines a class, or None for one from an installed package."""
        code: Code | None = getattr(sys.modules.get(defined.__module__), "__nnbench_code__", None)
        return code


@cache
def module_of(code: Code) -> ModuleType:
    module = ModuleType(f"nnbench_user_{code.digest}_{len(sys.modules)}")
    vars(module).update(__file__=code.file, __nnbench_code__=code)
    sys.modules[module.__name__] = module  # where pydantic and dataclasses look up annotations
    # Triton and tracebacks read a function's source, and the file may be on another host.
    linecache.cache[code.file] = 0, None, code.source.decode(errors="replace").splitlines(keepends=True), code.file
    try:
        exec(compile(code.source, code.file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise CodeFault(describe(error, code.file)) from error
    return module


def describe(error: BaseException, file: str) -> str:
    """Describes an error, with the last line of `file` that led to it."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    text, *more = str(error).strip().split("\n")
    if more and text.endswith(":"):  # a compiler quotes the source, and ends with the reason
        text += " " + more[-1].strip()
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, text = [error.lineno], error.msg
    return f"{file}{f':{lines[-1]}' if lines and lines[-1] else ''}: {type(error).__name__}: {text}".removesuffix(": ")


def guarded(function: Callable[_P, _T], file: str) -> Callable[_P, _T]:
    @wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        try:
            return function(*arguments, **keywords)
        except (CodeFault, MemoryError):
            raise
        except Exception as error:
            raise CodeFault(describe(error, file)) from error

    return call
