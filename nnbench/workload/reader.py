"""Reads a workload file into entries: cases as written, before sweeps and overrides."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from nnbench.problems.base import Problem
from nnbench.problems.coverage import Coverage, Omission
from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Catalogue, Op
from nnbench.support import document, schema
from nnbench.support.document import YamlNode
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import File, Schema, Texts
from nnbench.workload.faults import reported_at

MAX_CASES = 100_000
CASE_KEYS = ("name", "op", "count", "tensors", "sweep")

_OP_KEY = re.compile(rb"op[\"']?:")
_COMMENT = re.compile(rb"#.*")


class Value(NamedTuple):
    """A parameter's value, still untyped, and where it was set."""

    raw: Any
    place: str


class SweepAxis(NamedTuple):
    keys: tuple[str, ...]
    points: list[tuple[Value, ...]]


@dataclass
class Entry:
    name: str
    op: type[Problem]
    place: str
    values: dict[str, Value]
    axes: list[SweepAxis] = field(default_factory=list)
    count: int = 1
    tensors: Value | None = None
    coverage: Coverage | None = None
    network: bool = False

    @property
    def size(self) -> int:
        return math.prod(len(axis.points) for axis in self.axes)


@dataclass
class Workload:
    name: str
    description: str
    entries: list[Entry]
    left_out: list[str] = field(default_factory=list)
    """These lines tell the user what an imported source holds that the entries leave out or only approximate."""
    omissions: list[Omission] | None = None
    """It is None unless the workload stands for a model."""
    model: Model | None = None
    """It is the model itself. One that a YAML file names has no `feeds` until it is read."""
    step: LanguageStep | None = None

    def require_entries(self, place: object) -> None:
        """A model with no layers that nnbench knows can still be run whole, but not listed or imported."""
        if not self.entries:
            reasons = "".join(f"; {line}" for line in self.left_out[:5])
            raise InputError(f"{place}: holds nothing that nnbench can run{reasons}")


class _ModelFile(Schema):
    file: File
    dim: Texts = ()
    inputs: File = ""


def too_many_cases(place: str) -> InputError:
    return InputError(f"{place}: more than the limit of {MAX_CASES:,} cases; sweep fewer values, or split the run")


def read_yaml(path: Path, ops: Catalogue) -> Workload:
    data = document.read_bytes(path)
    # Parsing 20 MB takes several seconds, so a file that plainly has too many cases is refused unparsed.
    if data.count(b"op") > MAX_CASES and len(_OP_KEY.findall(_COMMENT.sub(b"", data))) > MAX_CASES:
        raise too_many_cases(str(path))
    root = document.parse(data, str(path))
    top = root.fields("a workload", ("description", "network", "defaults", "cases", "left_out", "model"))
    nodes = top["cases"].items("cases") if "cases" in top else []
    if not nodes:
        raise root.error("no cases; add `cases:` and a list such as `- {op: matmul, m: 64, n: 64, k: 64}`")
    defaults = top["defaults"].fields("defaults", ops.parameters) if "defaults" in top else {}
    shared = {
        op: {key: _value(node) for key, node in defaults.items() if key in op.model_fields} for op in ops.values()
    }
    entries = [_entry(node, index, ops, shared, path.parent) for index, node in enumerate(nodes, 1)]
    if "network" in top:
        with reported_at(f"{top['network'].place}: network"):
            network = schema.boolean(top["network"].plain())
        entries = [replace(each, network=network) for each in entries]
    workload = Workload(path.stem, _text(top["description"], "description") if "description" in top else "", entries)
    if listed := top.get("left_out"):
        workload.omissions = [each.validate(Omission, "what is left out") for each in listed.items("left_out")]
        if sum(each.share for each in workload.omissions) > 1.01:  # each is rounded
            raise listed.error("the shares in left_out add up to more than 1; import the model again")
    if "model" in top:
        named = top["model"].validate(_ModelFile, "the model")
        document.require_regular(path.parent / named.file, top["model"].place)
        given = named.inputs and str(path.parent / named.inputs)
        workload.model = Model(file=str(path.parent / named.file), dim=named.dim, given=given)
    return workload


def _entry(
    node: YamlNode, index: int, ops: Catalogue, defaults: dict[type[Op], dict[str, Value]], folder: Path
) -> Entry:
    fields = node.fields("a case")
    if "op" not in fields:
        node.fields("a case", (*CASE_KEYS, *ops.parameters))  # a misspelt `op` is the likelier fault
        raise node.error(f"the case has no op; add `op:` and one of {', '.join(ops)}")
    op = ops.find(_text(fields["op"], "op"), fields["op"].place)
    name = _text(fields["name"], "name") if "name" in fields else f"{op.name}-{index}"
    entry = Entry(name, op, node.place, dict(defaults[op]))
    parameters = op.model_fields
    for key, item in fields.items():
        if key in parameters:
            entry.values[key] = _value(item)
        elif key not in CASE_KEYS:
            raise item.error(f"unknown key {shown(key)} for {op.name}; {suggest(key, [*parameters, *CASE_KEYS])}")
    if "count" in fields:
        with reported_at(f"{fields['count'].place}: count"):
            entry.count = schema.integer(fields["count"].plain(), 1)
    if "tensors" in fields:
        entry.tensors = Value(folder / _text(fields["tensors"], "tensors"), fields["tensors"].place)
    if "sweep" in fields:
        entry.axes = _axes(fields["sweep"], op, set(fields))
    return entry


def _axes(sweep: YamlNode, op: type[Op], taken: set[str]) -> list[SweepAxis]:
    axes = []
    for joined, node in sweep.fields("sweep").items():
        keys = tuple(key.strip("_") for key in re.split("[,;]", joined))
        for key in keys:
            if key not in op.model_fields:
                raise node.error(f"{op.name} has no parameter {shown(key)}; {suggest(key, op.model_fields)}")
            if key in taken:
                raise node.error(f"{key} is set twice in this case; keep one")
            taken.add(key)
        points = node.items(joined) if isinstance(node.value, list) else [node]
        if not points:
            raise node.error(f"the sweep over {joined} has no values; list some, or remove it")
        axes.append(SweepAxis(keys, [_point(point, keys) for point in points]))
    return axes


def _point(node: YamlNode, keys: tuple[str, ...]) -> tuple[Value, ...]:
    if len(keys) == 1:
        return (_value(node),)
    if not isinstance(node.value, list) or len(node.value) != len(keys):
        raise node.error(f"each point of {','.join(keys)} must be a list of {len(keys)} values, in a list of points")
    return tuple(map(_value, node.value))


def _value(node: YamlNode) -> Value:
    return Value(node.plain(), node.place)


def _text(node: YamlNode, key: str) -> str:
    with reported_at(f"{node.place}: {key}"):
        return schema.text(node.value)
