"""Adds the cases that `--whole-model` asks for."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnbench.backends.registry import runtimes_of
from nnbench.options import Options
from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.support.errors import InputError
from nnbench.workload import importers
from nnbench.workload.importers.dims import Dims
from nnbench.workload.reader import Entry, Value, Workload
from nnbench.workload.tensors import require_feeds

CASE_NAME = "whole model"


def with_models(workloads: list[Workload], options: Options) -> list[Workload]:
    if not options.whole_model:
        if options.model_inputs:
            raise InputError("--model-inputs is for the model itself; add --whole-model")
        return workloads
    if options.cluster:
        raise InputError("--whole-model reads the model's file, which a cluster's hosts lack; run it on each of them")
    if not any(each.model for each in workloads):
        raise InputError("--whole-model needs an ONNX or .tflite model, or a workload that was imported from one")
    return [
        replace(each, entries=[*each.entries, _entry(each.model, options.model_inputs)]) if each.model else each
        for each in workloads
    ]


def require_runtimes(cases: Sequence[Case], backends: Sequence[str]) -> None:
    for case in (each for each in cases if each.problem.model_format):
        if not set(able := runtimes_of(case.problem.model_format)) & set(backends):
            raise InputError(f"--whole-model: no backend in this run can load {case.workload}; add -b {able[0]}")


def _entry(model: Model, inputs: str) -> Entry:
    path = Path(model.file)
    if not model.feeds:  # a workload only names it
        if not (read := importers.read(path, Dims(model.dim)).model):
            raise InputError(f"{path}: not a model that a runtime can load; name an ONNX or .tflite file")
        model = read
    if inputs:
        require_feeds(Path(inputs), model.feeds)
    digest = hashlib.sha256()
    for each in filter(None, (model.file, inputs)):
        with open(each, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    values = vars(model) | {"given": inputs, "digest": digest.hexdigest()}
    return Entry(CASE_NAME, Model, str(path), {key: Value(raw, str(path)) for key, raw in values.items()})
