"""Chooses the reader for what the user names as a workload."""

import os
from collections.abc import Iterable
from pathlib import Path

from nnbench.problems.ops import OPS, Catalogue
from nnbench.support import bundled, document
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload import importers
from nnbench.workload.importers.dims import Dims
from nnbench.workload.reader import Entry, Value, Workload, read_yaml


def read_workload(source: str, dims: Iterable[str] = (), ops: Catalogue = OPS) -> Workload:
    """`source` is a file, a bundled workload, an op or a folder. `dims` size a model's inputs, each as `NAME=N`."""
    return read_workloads([source], dims, ops)[0]


def read_workloads(sources: Iterable[str], dims: Iterable[str] = (), ops: Catalogue = OPS) -> list[Workload]:
    """Each of `dims` must be a dimension of at least one source."""
    sizes = Dims(dims)
    with document.collector_paused():
        workloads = [_read(source, sizes, ops) for source in sources]
    sizes.require_used()
    return workloads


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
    if importers.recognises(path := Path(source)):
        return importers.read(path, dims).workload()
    if path.suffix.lower() in (".csv", ".tsv"):
        from nnbench.workload.table import read_table  # which takes pandas, and a dry run need not wait for that

        return read_table(path, ops)
    workload = read_yaml(path, ops)
    if workload.model:
        importers.require_model(Path(workload.model.file), f"{path}: model")
    return workload
