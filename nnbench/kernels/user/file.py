"""Reads a `--kernel-file`."""

import hashlib
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nnbench.kernels.language import PYTHON, Language
from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import contents, dependencies
from nnbench.kernels.user.function import Function
from nnbench.kernels.user.includes import option_values, search_path, with_headers
from nnbench.problems.arithmetic import STRICT, MathName
from nnbench.problems.ops import OPS, Catalogue
from nnbench.problems.user_code import Code
from nnbench.support import document, schema
from nnbench.support.document import YamlNode
from nnbench.support.errors import InputError, shown
from nnbench.support.schema import Schema, Text, Texts
from nnbench.tensors.dtypes import FLOAT32, TypeName
from nnbench.workload.faults import reported_at

MAX_SETTINGS = 100_000
TUNED_OPTIONS = "options"
"""Under `tune`, this name lists compiler options, and not the values of a macro."""


def _identifier(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name := schema.text(value)):
        raise ValueError(f"{shown(name)} is not a name in C; use letters, digits and _")
    return name


def _setting(value: object) -> int | float:
    return schema.integer(value, -(2**31)) if re.fullmatch(r"[+-]?\d+", str(value)) else schema.number(value)


def _argument(value: object) -> object:
    """A function's tuning value may also be a truth value or a word."""
    if (truth := schema.word(value)) in ("true", "false"):
        return truth == "true"
    try:
        return _setting(value)
    except ValueError:
        return schema.text(value)


def _space(tune: object, *, of_function: bool = False) -> object:
    def values(name: str, listed: object) -> tuple[object, ...]:
        parse = _argument if of_function else schema.text if name == TUNED_OPTIONS else _setting
        return tuple(dict.fromkeys(map(parse, schema.listed(listed))))

    return {name: values(name, listed) for name, listed in tune.items()} if isinstance(tune, dict) else tune


Identifier = Annotated[str, BeforeValidator(_identifier)]
_Space = dict[Identifier, tuple[bool | int | float | str, ...]]


class LaunchKeys(Schema):
    """One launch. In a list of launches, the file's own keys are each launch's defaults."""

    source: Text = ""
    entry: Identifier = "main"
    items: Texts = Field((), alias="global")
    local: Texts = ()
    buffers: Texts = ()
    options: Text = ""
    shared_bytes: Text = ""


class Header(Schema):
    name: Text = ""
    description: Text = ""
    backend: Text
    op: Text
    when: Text = ""
    dtypes: Annotated[tuple[TypeName, ...], BeforeValidator(schema.listed)] = (FLOAT32,)
    math: MathName = STRICT
    input_limit: Annotated[float | None, schema.optional(lambda value: schema.number(value, 1))] = None
    strided: schema.Flag = False
    tune: Annotated[_Space, BeforeValidator(_space)] = Field(default_factory=dict)
    constraints: Texts = ()
    scratch: dict[Identifier, Text] = Field(default_factory=dict)

    def fault(self) -> tuple[str, str] | None:
        """Returns a key whose value cannot be used, and why."""
        if self.name == "builtin":
            return "name", "the name builtin is nnbench's own; choose another"
        if not 0 < math.prod(map(len, self.tune.values())) <= MAX_SETTINGS:
            return "tune", f"tune must list from 1 to {MAX_SETTINGS:,} combinations of values"
        return None


class FunctionHeader(Header):
    tune: Annotated[_Space, BeforeValidator(partial(_space, of_function=True))] = Field(default_factory=dict)


class _Entries(Schema):
    source: Text
    entry: Identifier
    prepare: Identifier = ""


_LAUNCH_KEYS = tuple(field.alias or key for key, field in LaunchKeys.model_fields.items())
_KEYS = (*Header.model_fields, *_LAUNCH_KEYS, "launches", "prepare")
_FUNCTION_KEYS = (*(key for key in Header.model_fields if key != "scratch"), *_Entries.model_fields)


@dataclass(frozen=True)
class UserLaunch:
    step: LaunchKeys
    code: str
    options: tuple[str, ...]
    places: dict[str, str]


@dataclass(frozen=True)
class UserKernel:
    header: Header
    language: Language
    prepare: tuple[UserLaunch, ...]
    launches: tuple[UserLaunch, ...]
    places: dict[str, str]
    function: Function | None = None
    """Only a kernel in Python has one, and it has no launches."""
    task: str = ""
    """A candidate for a PyTorch problem is for the case with this `task` alone."""

    @property
    def name(self) -> str:
        return self.header.name

    def digest(self) -> str:
        """Hashes all that the kernel is made of, wherever its files lie."""
        header = self.header.model_dump(exclude_defaults=True, exclude={"description"})
        header["tune"] = list(self.header.tune.items())  # whose order says which values are the default
        if function := self.function:
            code = hashlib.sha256(function.code.source + function.pickled).hexdigest()
            return digest_of([header, function.entry, function.prepare, code, contents(function.dependencies)])
        groups = self.prepare, self.launches
        return digest_of(
            [header, [[(x.step.model_dump(exclude_defaults=True), x.code) for x in each] for each in groups]]
        )


def read_kernel_file(path: Path, languages: Mapping[str, Language], ops: Catalogue = OPS) -> UserKernel:
    """`languages` has the language of each backend that takes kernels."""
    root = document.load(path)
    fields = root.fields("a kernel file", _KEYS)
    if "backend" not in fields:
        raise root.error("backend is missing; add it")
    typed = fields["backend"].plain()
    if not (language := languages.get(backend := schema.word(typed))):
        raise fields["backend"].error(f"backend: {shown(typed)} is not one of {', '.join(languages)}")
    model = FunctionHeader if language is PYTHON else Header
    header = _part(root, fields, Header.model_fields).validate(model, "a kernel file")
    named = {"backend": backend, "op": ops.find(header.op, fields["op"].place).name, "name": header.name or path.stem}
    header, places = header.model_copy(update=named), {key: node.place for key, node in fields.items()}
    if fault := header.fault():
        raise fields.get(fault[0], root).error(fault[1])
    if language is PYTHON:
        entries = _part(root, root.fields("a Python kernel's file", _FUNCTION_KEYS), _Entries.model_fields)
        return UserKernel(header, language, (), (), places, _function(entries, path.parent))
    for options in header.tune.get(TUNED_OPTIONS, ()):
        if search_path(_options(str(options), language, fields["tune"])):
            raise fields["tune"].error("the folders of headers cannot be tuned; move -I to the key `options`")

    def launch(node: YamlNode, own: dict[str, YamlNode]) -> UserLaunch:
        return _launch(_part(node, fields | own, _LAUNCH_KEYS), header.backend, language, path.parent)

    def listed(key: str) -> tuple[UserLaunch, ...]:
        nodes = fields[key].items(key) if key in fields else []
        return tuple(launch(node, node.fields("a launch", _LAUNCH_KEYS)) for node in nodes)

    return UserKernel(header, language, listed("prepare"), listed("launches") or (launch(root, {}),), places)


def _part(at: YamlNode, fields: dict[str, YamlNode], keys: Any) -> YamlNode:
    return YamlNode({key: node for key, node in fields.items() if key in keys}, at.file, at.line)


def _launch(node: YamlNode, backend: str, language: Language, folder: Path) -> UserLaunch:
    fields = node.fields("a launch")
    needed = {"source": True, "global": True, "local": not language.driver_chooses_groups, "entry": not language.shader}
    for key in filter(needed.get, needed):
        if key not in fields:
            raise node.error(f"{key} is missing; a launch on {backend} needs it")
    if "shared_bytes" in fields and not language.dynamic_shared:
        raise fields["shared_bytes"].error(f"{backend} has no dynamic shared memory; declare the array in the source")
    step = node.validate(LaunchKeys, "a launch")
    if not 1 <= len(step.items) <= 3:
        raise fields["global"].error("global must list one to three sizes")
    if "local" in fields and len(step.local) != len(step.items):
        raise fields["local"].error("local must list as many sizes as global")
    options = _options(step.options, language, fields.get("options", node))
    folders = [*(base / each for each in search_path(options) for base in (Path(), folder)), Path()]
    code = with_headers(_source(file := folder / step.source, fields["source"]), file, folders, language.shader)
    return UserLaunch(step, code, options, {key: item.place for key, item in fields.items()})


def _function(node: YamlNode, folder: Path) -> Function:
    entries = node.validate(_Entries, "a kernel file")
    file = folder / entries.source
    code = Code(str(file), _source(file, node.fields("a kernel file")["source"]).encode())
    return Function(code, entries.entry, entries.prepare, dependencies=dependencies(*code))


def _source(file: Path, at: YamlNode) -> str:
    document.require_regular(file, at.place)
    try:
        return document.read_text(file).replace("\r\n", "\n")
    except InputError as error:
        raise at.error(f"{error}; the path is relative to this file") from None


def _options(text: str, language: Language, at: YamlNode) -> tuple[str, ...]:
    with reported_at(f"{at.place}: options"):
        options = tuple(shlex.split(text))
    if language.shader and not all(re.fullmatch(r"-D[A-Za-z_]\w*(=[^\n\\]*)?", option) for option in options):
        raise at.error("a shader takes only -DNAME and -DNAME=VALUE as options")
    if any(option_values(options, "-include", "--pre-include")):
        raise at.error("options: a header that an option names would escape the kernel's hash; #include it instead")
    return options
