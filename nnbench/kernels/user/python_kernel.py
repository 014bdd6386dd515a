"""A function that is passed from Python, with what a kernel file would say about it."""

import inspect
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from pydantic import ValidationError

from nnbench.kernels.language import PYTHON
from nnbench.kernels.user import pickling
from nnbench.kernels.user.dependencies import dependencies
from nnbench.kernels.user.file import FunctionHeader, UserKernel
from nnbench.kernels.user.function import Function
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.ops import Op
from nnbench.problems.user_code import Code
from nnbench.support import schema
from nnbench.support.errors import InputError, shown


@dataclass(frozen=True)
class PythonKernel:
    """A function for `nnbench.run` or `nnbench.check`. Its keywords are those of a kernel file."""

    function: Callable[..., Any]
    _: KW_ONLY
    name: str = ""
    backend: str = ""
    op: str = ""
    when: str = ""
    dtypes: Sequence[object] = ()
    math: str = STRICT
    input_limit: float | None = None
    tune: Mapping[str, Sequence[object]] = field(default_factory=dict)
    constraints: Sequence[str] = ()
    prepare: Callable[..., Any] | None = None


def as_kernel(given: PythonKernel, ops: Sequence[Op], backends: Mapping[str, Sequence[str]]) -> UserKernel:
    """`backends` has those that take functions, likeliest first, each with the modules that such a function uses."""
    if not callable(given.function):
        raise InputError(f"kernel: {shown(given.function)} is not a function; for a YAML file, use kernel_file")
    inner = _written(given.function)
    name = given.name or name_of(inner)
    kinds = list(dict.fromkeys(op.name for op in ops))
    if not given.op and len(kinds) > 1:
        raise InputError(f"{name}: the cases have several ops; name its own with nnbench.PythonKernel({name}, op=...)")
    backend = schema.word(given.backend) or _backend_of(inner, backends)
    if backend not in backends:
        raise InputError(f"{name}: backend: {shown(given.backend)} is not one of {', '.join(backends)}")
    keys = {"name": name, "backend": backend, "op": schema.word(given.op) or kinds[0]}
    dtypes = [schema.spell(each) for each in schema.listed(given.dtypes)] or sorted({str(op.dtype) for op in ops})
    tune = {key: list(each) if isinstance(each, range) else each for key, each in given.tune.items()}
    more = {"when": given.when, "dtypes": dtypes, "math": given.math, "tune": tune, "constraints": given.constraints}
    try:
        header = FunctionHeader.model_validate(keys | more | {"input_limit": given.input_limit})
    except ValidationError as error:
        raise InputError(f"{name}: {schema.explain(error.errors()[0], FunctionHeader)[0]}") from None
    if fault := header.fault():
        raise InputError(f"{name}: {fault[1]}")
    try:
        pickled, modules = pickling.dumps((given.function, given.prepare))
    except InputError:
        raise
    except Exception as error:
        fix = "define it at the top level of a module, or name it in a kernel file"
        raise InputError(f"{name} cannot be sent to a worker process: {error}; {fix}") from error
    file = inner.__code__.co_filename if inspect.isfunction(inner) else f"<{name}>"
    code = Code(file, "".join(linecache.getlines(file)).encode())
    places = {key: f"{name}: {key}" for key in FunctionHeader.model_fields}
    made_of = dependencies(*code, package=getattr(inspect.getmodule(inner), "__package__", None) or "", modules=modules)
    return UserKernel(header, PYTHON, (), (), places, Function(code, name, pickled=pickled, dependencies=made_of))


def name_of(function: Any) -> str:
    inner = _written(function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def _written(function: Any) -> Any:
    """Returns the function that the user wrote, inside any wrappers."""
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def _backend_of(function: Any, backends: Mapping[str, Sequence[str]]) -> str:
    """Chooses by the modules that the function uses, or else by those that its program has imported."""
    used = set(_modules(function))
    found = (name for among in (used, sys.modules) for name, each in backends.items() if any(x in among for x in each))
    return next(found)


def _modules(function: Any) -> Iterator[str]:
    values = [function, *type(function).__mro__]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable of its closure has no value yet
            found = inspect.getclosurevars(function)
            values += [*found.nonlocals.values(), *found.globals.values(), *function.__annotations__.values()]
    for value in values:
        yield type(value).__module__.partition(".")[0]
        yield str(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")).partition(".")[0]
