"""Reads a `--kernel-file`."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nnbench import document, schema
from nnbench.document import Node
from nnbench.errors import shown
from nnbench.kernels.core.language import Language
from nnbench.ops import OPS, suggest_op
from nnbench.ops.arithmetic import STRICT, MathName
from nnbench.ops.dtypes import FLOAT32, TypeName
from nnbench.schema import Schema, Text, Texts

MAX_SETTINGS = 100_000
TUNED_OPTIONS = "options"
"""Under `tune`, this name lists compiler options, and not the values of a macro."""


def _identifier(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name := schema.text(value)):
        raise ValueError(f"{shown(name)} is not a name in C; use letters, digits and _")
    return name


def _setting(value: object) -> int | float:
    return schema.integer(value, -(2**31)) if re.fullmatch(r"[+-]?\d+", str(value)) else schema.number(value)


def _values(listed: object, name: str) -> tuple[int | float | str, ...]:
    return tuple(dict.fromkeys(map(schema.text if name == TUNED_OPTIONS else _setting, schema.listed(listed))))


def _space(tune: object) -> object:
    return {name: _values(listed, name) for name, listed in tune.items()} if isinstance(tune, dict) else tune


Identifier = Annotated[str, BeforeValidator(_identifier)]


class Step(Schema):
    """One launch. In a list of launches, the file's own keys are each launch's defaults."""

    source: Text = ""
    entry: Identifier = "main"
    items: Texts = Field((), alias="global")
    local: Texts = ()
    buffers: Texts = ()
    options: Text = ""


class Header(Schema):
    name: Text = ""
    description: Text = ""
    backend: Text
    op: Text
    when: Text = ""
    dtypes: Annotated[tuple[TypeName, ...], BeforeValidator(schema.listed)] = (FLOAT32,)
    math: MathName = Field(STRICT, repr=False)
    """Out of the repr, since users have stored digests of that."""
    tune: Annotated[dict[Identifier, tuple[int | float | str, ...]], BeforeValidator(_space)] = Field(
        default_factory=dict
    )
    constraints: Texts = ()
    scratch: dict[Identifier, Text] = Field(default_factory=dict)


_STEP_KEYS = tuple(field.alias or key for key, field in Step.model_fields.items())
_KEYS = (*Header.model_fields, *_STEP_KEYS, "launches", "prepare")


@dataclass(frozen=True)
class UserLaunch:
    step: Step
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
    """Where each key of the file is."""

    @property
    def name(self) -> str:
        return self.header.name

    def content(self) -> str:
        """What the kernel is, wherever its files lie."""
        launches = [[(x.step, x.code) for x in group] for group in (self.prepare, self.launches)]
        return repr((self.header, launches)) + self.header.math.removeprefix(STRICT)


def read_kernel_file(path: Path, languages: Mapping[str, Language]) -> UserKernel:
    """`languages` has the language of each backend that takes kernels."""
    root = document.load(path)
    fields = root.fields("a kernel file", _KEYS)
    header = _part(root, fields, Header.model_fields).validate(Header, "a kernel file")
    op, name = schema.word(header.op), header.name or path.stem
    if not (language := languages.get(backend := schema.word(header.backend))):
        raise fields["backend"].error(f"backend: {shown(header.backend)} is not one of {', '.join(languages)}")
    if op not in OPS:
        raise fields["op"].error(f"unknown op {shown(header.op)}; {suggest_op(op)}")
    if name == "builtin":
        raise fields.get("name", root).error("the name builtin is nnbench's own; choose another")
    if not 0 < math.prod(map(len, header.tune.values())) <= MAX_SETTINGS:
        raise fields["tune"].error(f"tune must list from 1 to {MAX_SETTINGS:,} combinations of values")
    for options in header.tune.get(TUNED_OPTIONS, ()):
        _options(str(options), language, fields["tune"])

    def launch(node: Node, own: dict[str, Node]) -> UserLaunch:
        return _launch(_part(node, fields | own, _STEP_KEYS), header.backend, language, path.parent)

    def listed(key: str) -> tuple[UserLaunch, ...]:
        nodes = fields[key].items(key) if key in fields else []
        return tuple(launch(node, node.fields("a launch", _STEP_KEYS)) for node in nodes)

    header = header.model_copy(update={"backend": backend, "op": op, "name": name})
    places = {key: node.place for key, node in fields.items()}
    return UserKernel(header, language, listed("prepare"), listed("launches") or (launch(root, {}),), places)


def _part(at: Node, fields: dict[str, Node], keys: Any) -> Node:
    return Node({key: node for key, node in fields.items() if key in keys}, at.file, at.line)


def _launch(node: Node, backend: str, language: Language, folder: Path) -> UserLaunch:
    fields = node.fields("a launch")
    for key in ("source", "global", "local" if language.shader else "entry"):
        if key not in fields:
            raise node.error(f"{key} is missing; a launch on {backend} needs it")
    step = node.validate(Step, "a launch")
    if not 1 <= len(step.items) <= 3:
        raise fields["global"].error("global must list one to three sizes")
    if "local" in fields and len(step.local) != len(step.items):
        raise fields["local"].error("local must list as many sizes as global")
    options = _options(step.options, language, fields.get("options", node))
    source = folder / step.source
    try:
        code = source.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise fields["source"].error(f"cannot read {source}: {reason}; the path is relative to this file") from None
    return UserLaunch(step, code, options, {key: item.place for key, item in fields.items()})


def _options(text: str, language: Language, at: Node) -> tuple[str, ...]:
    try:
        options = tuple(shlex.split(text))
    except ValueError as error:
        raise at.error(f"options: {error}") from None
    if language.shader and not all(re.fullmatch(r"-D[A-Za-z_]\w*(=[^\n\\]*)?", option) for option in options):
        raise at.error("a shader takes only -DNAME and -DNAME=VALUE as options")
    return options
