"""Chooses the reader for what the user names as a workload."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from nnbench.problems.ops import OPS, Catalogue
from nnbench.support import bundled, document
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload import importers
from nnbench.workload.importers.dims import Dims, require_used, swept
from nnbench.workload.importers.transformer.layers import NeedsTokens
from nnbench.workload.problem_forms import refuse_problem
from nnbench.workload.reader import Entry, Value, Workload, read_yaml

_PROMPT = 128
"""Without `--dim sequence`, a language model reads a prompt of this many tokens, and decodes one after it."""


def read_workload(source: str, dims: Iterable[str] = (), ops: Catalogue = OPS) -> Workload:
    """`source` is a file, a bundled workload, an op or a folder. `dims` size a model's inputs, each as `NAME=N`."""
    sizes = Dims(dims)
    with document.collector_paused():
        workload = _read(source, sizes, ops)
    require_used(sizes.given, sizes.known)
    workload.require_entries(source)
    return workload


def read_workloads(
    sources: Sequence[str], dims: Iterable[str] = (), ops: Catalogue = OPS, inputs: str = ""
) -> list[Workload]:
    """Each of `dims` must be a dimension of some source. Each point of their sweep is a workload of its own."""
    points, workloads, known = swept(dims), list[Workload](), dict[str, None]()
    with document.collector_paused():
        for source in sources:
            try:
                read = _at_each(source, points, ops, inputs)
            except NeedsTokens:
                steps = {"sequence": _PROMPT, "past": 0}, {"sequence": 1, "past": _PROMPT}
                read = _at_each(source, [step | point for point in points for step in steps], ops, inputs)
            for sizes, workload in read:
                varied = (name for name in sizes.given if len({each.given[name] for each, _ in read}) > 1)
                stem = _distinct(workload, source, sources)
                name = " ".join([stem, *(f"{name}={sizes.given[name]}" for name in varied)])
                workloads.append(replace(workload, name=name))
                known |= sizes.known
    require_used(points[0], known)
    return workloads


def _distinct(workload: Workload, source: str, sources: Sequence[str]) -> str:
    """Models are often all named `model.onnx`, and two of them must not add up to one total."""
    path = Path(os.path.abspath(source))
    shared = workload.name == path.stem and sum(Path(each).stem == path.stem for each in sources) > 1
    return f"{path.parent.name}-{path.name}" if shared and workload.omissions is not None else workload.name


def _at_each(source: str, points: list[dict[str, int]], ops: Catalogue, inputs: str) -> list[tuple[Dims, Workload]]:
    """Points that differ only in dimensions which the source lacks are one."""
    read: list[tuple[Dims, Workload]] = []
    for point in points:
        if not any(all(point[name] == old.given[name] for name in old.known if name in point) for old, _ in read):
            read.append((sizes := Dims(point, inputs), _read(source, sizes, ops)))
    return read


def _read(source: str, dims: Dims, ops: Catalogue) -> Workload:
    if path := bundled.named("workloads", source):
        workload = read_yaml(path, ops)
    elif op := ops.get(source.lower()):
        values = {key: Value(raw, f"the example {op.name}") for key, raw in op.example.items()}
        workload = Workload(op.name, op.summary(), [Entry(op.name, op, op.name, values)])
    else:
        return _read_file(source, dims, ops)
    workload.left_out[:0] = bundled.passed_over(source, f"the {'bundled workload' if path else 'op'} {source}")
    return workload


def _read_file(source: str, dims: Dims, ops: Catalogue) -> Workload:
    if not os.path.exists(source):
        hint = suggest(source, [*bundled.files("workloads"), *ops], "`nnbench list` and `nnbench ops` show the names")
        raise InputError(f"{shown(source, 200)} is not a file, a bundled workload or an op; {hint}")
    refuse_problem(path := Path(source))
    if importers.recognises(path):
        return importers.read(path, dims).workload()
    if path.suffix.lower() in (".csv", ".tsv"):
        from nnbench.workload.table import read_table  # which takes pandas, and a dry run need not wait for that

        return read_table(path, ops)
    workload = read_yaml(path, ops)
    if workload.model:
        importers.require_model(Path(workload.model.file), f"{path}: model")
    return workload
