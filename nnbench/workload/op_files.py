"""Finds the user's own ops, in `--op-file` and in other packages."""

import inspect
import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata

from pydantic import ValidationError

from nnbench.options import Options
from nnbench.problems.ops import BUILT_IN, RESERVED_NAMES, Catalogue
from nnbench.problems.ops.user_op import UserOp, parser
from nnbench.problems.user_code import Code, describe, module_of
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS
from nnbench.support import schema
from nnbench.support.columns import REAL, TEXT, WHOLE, column_type
from nnbench.support.errors import InputError, shown
from nnbench.workload.reader import CASE_KEYS

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED = {*Options.model_fields, *BEFORE_PARAMETERS, *AFTER_PARAMETERS, *CASE_KEYS}
_KINDS = "int, float, bool, a tuple of int, or a Literal of words"


def catalogue(files: Sequence[str]) -> tuple[Catalogue, list[str]]:
    """Returns every op, and a line for each package's op that is left out. A file's op replaces a package's."""
    installed, notes = _installed()
    named: dict[str, type[UserOp]] = {}
    for file in dict.fromkeys(files):
        for op in _defined_in(file):
            if (first := named.setdefault(op.name, op)) is not op and Code.of(first)[1:] != Code.of(op)[1:]:  # type: ignore[index]
                raise InputError(f"{file}: {first.file()} also defines an op named {op.name}; rename one")
    return Catalogue([*BUILT_IN, *(installed | named).values()]), notes


def _defined_in(file: str) -> list[type[UserOp]]:
    module = module_of(Code.read(file))
    classes = (each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__)
    ops = [each for each in dict.fromkeys(classes) if issubclass(each, UserOp)]
    # One that others build on need not be whole.
    ops = [op for op in ops if not (inspect.isabstract(op) and op.__subclasses__())]
    if not ops:
        raise InputError(f"{file}: defines no op; add a subclass of nnbench.plugin.UserOp")
    if len({op.name for op in ops}) < len(ops):
        raise InputError(f"{file}: two ops have the same name; rename one")
    return [_checked(op) for op in ops]


@cache
def _installed() -> tuple[dict[str, type[UserOp]], list[str]]:
    """A broken package must not stop the runs that do not need it."""
    ops, notes = dict[str, type[UserOp]](), []
    for point in sorted(metadata.entry_points(group="nnbench.ops"), key=lambda point: point.name):
        try:
            if not (isinstance(op := point.load(), type) and issubclass(op, UserOp)):
                raise InputError(f"{point.value} is no subclass of nnbench.plugin.UserOp")
            ops.setdefault(op.name, _checked(op))
        except Exception as error:
            reason = error if isinstance(error, InputError) else describe(error, point.value)
            notes.append(f"warning: the installed op {shown(point.name)} is left out: {reason}")
    return ops, notes


def _checked(op: type[UserOp]) -> type[UserOp]:
    if fault := _fault_of(op) or next(filter(None, (_parameter_fault(op, key) for key in op.own_parameters())), ""):
        raise InputError(f"{op.file()}: {op.__name__}: {fault}")
    try:
        op.model_validate(
            {key: each.default for key, each in op.model_fields.items() if not each.is_required()} | op.example
        )
    except ValidationError as error:
        first = error.errors()[0]
        fix = f"give {first['loc'][0]} a default" if first["type"] == "missing" else schema.explain(first, op)[0]
        raise InputError(f"{op.file()}: {op.__name__} needs defaults that make a valid case: {fix}") from None
    floats = {key: (each.default,) for key, each in op.model_fields.items() if type(each.default) is float}
    op.choices = floats | op.choices  # nothing says which other values are legal
    return op


def _fault_of(op: type[UserOp]) -> str:
    if missing := sorted(op.__abstractmethods__):
        return f"it has no method {missing[0]}; add it"
    if not isinstance(op.name, str) or not _NAME.fullmatch(op.name):
        return f"its name {shown(op.name)} must be made of lower-case letters, digits and _"
    if op.name in ("model", "pytorch", *RESERVED_NAMES):
        return f"nnbench has an op named {op.name}; give this one another `name`"
    return ""


def _parameter_fault(op: type[UserOp], key: str) -> str:
    annotation = op.model_fields[key].annotation
    if not _NAME.fullmatch(key):
        return f"the parameter {shown(key)} must be named with lower-case letters, digits and _"
    if key in _RESERVED or key in dir(UserOp) or key.endswith(("_zero_point", "_range", "_dtype")):
        return f"{key} has another meaning in nnbench; rename the parameter"
    if not parser(annotation):
        return f"the parameter {key} must be annotated as {_KINDS}"
    others = (each.model_fields[key].annotation for each in BUILT_IN if key in each.model_fields)
    kind, column = column_type(annotation), column_type(next(others, annotation))
    if column not in (kind, TEXT) and (kind, column) != (WHOLE, REAL):
        return f"the results' column {key} holds another type of value; rename the parameter"
    return ""
