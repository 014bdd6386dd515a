"""Puts each model itself before its layers, wherever it can be run."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from nnbench.backends.registry import runtimes_of
from nnbench.options import Options
from nnbench.problems.models.model import Model
from nnbench.support.errors import InputError
from nnbench.workload import importers
from nnbench.workload.expand import overrides_that_alter, selects
from nnbench.workload.importers.dims import Dims
from nnbench.workload.overrides import Overrides
from nnbench.workload.reader import Entry, Value, Workload

CASE_NAME = "whole model"
_KINDS = "an ONNX, .tflite, .pt2, GGUF or Hugging Face model"


def asking_option(options: Options) -> str:
    """Returns a flag that was given and that needs the model to run, which is otherwise only a default."""
    by_name = "--whole-model" * (options.whole_model and "whole_model" in options.model_fields_set)
    return by_name or "--compare-to" * bool(options.compare_to)


def with_models(
    workloads: list[Workload], options: Options, overrides: Overrides, backends: Collection[str]
) -> list[Workload]:
    asked = asking_option(options)
    if options.compare_to and not options.whole_model:
        raise InputError("--compare-to needs the model itself; remove --no-whole-model")
    if (asked or options.model_inputs) and not any(each.model for each in workloads):
        raise InputError(f"{asked or '--model-inputs'} needs {_KINDS}, or a workload that was imported from one")
    return [_with_model(each, options, overrides, backends) if each.model else each for each in workloads]


def _with_model(workload: Workload, options: Options, overrides: Overrides, backends: Collection[str]) -> Workload:
    model, asked = workload.model, asking_option(options)
    assert model
    wanted = options.whole_model and (asked or not options.only or any(selects(x, CASE_NAME) for x in options.only))
    if wanted and not model.feeds and Path(model.file).exists():  # a workload only names it
        read = importers.read(Path(model.file), Dims(model.dim, options.model_inputs or model.given))
        if not read.model:
            raise InputError(f"{model.file}: not a model that a runtime can load; name {_KINDS}")
        workload = replace(workload, model=(model := read.model), step=read.step)
    obstacle = _obstacle(workload, model, options, overrides, backends) if wanted else ""
    if obstacle and asked:
        raise InputError(f"{asked}: the model itself cannot run, since {obstacle}")
    if obstacle or not wanted:
        notes = [f"The model itself does not run, since {obstacle}."] * bool(obstacle)
        replace(workload, left_out=notes + workload.left_out).require_entries(model.file)
        return replace(workload, left_out=workload.left_out + notes)
    if model.guessed:
        arrays = ", ".join(f"{name}=..." for name in model.guessed)
        raise InputError(
            f"{model.file}: its work depends on the values of {', '.join(model.guessed)}, which nnbench would have to "
            f"guess; save real ones with numpy.savez('inputs.npz', {arrays}) and add --model-inputs inputs.npz, or "
            "time only its layers with --no-whole-model"
        )
    other = _compared(model, options.compare_to) if options.compare_to else None
    return replace(workload, entries=[whole_entry(model, other=other), *workload.entries])


def whole_entry(model: Model, **changed: object) -> Entry:
    values = vars(model) | {"digest": _digest(model)} | changed
    return Entry(CASE_NAME, Model, model.file, {key: Value(x, model.file) for key, x in values.items()}, network=True)


def _obstacle(
    workload: Workload, model: Model, options: Options, overrides: Overrides, backends: Collection[str]
) -> str:
    if options.cluster:
        return "its file does not travel; run nnbench on that machine, without --cluster"
    if not Path(model.file).exists():
        return f"{model.file} is missing; restore it"
    if not (able := runtimes_of(model.format, options.remote)):
        return "no backend can load it on a remote device; run nnbench on that machine, without --remote"
    if set(able).isdisjoint(backends):
        return f"no backend in this run can load it; add -b {able[0]}"
    changes = [x for each in workload.entries for x in overrides_that_alter(each, overrides.for_op(each.op), model)]
    if (dtype := overrides.for_op(Model).get("dtype")) and not model.takes_any_dtype:
        changes.append(dtype.source)
    return f"{changes[0]} makes other layers than the model's; remove it, or use --dim" if changes else ""


def _compared(model: Model, source: str) -> Model:
    if not (path := Path(source)).exists():
        raise InputError(f"--compare-to {source}: there is no such file; name {_KINDS}")
    importers.require_model(path, "--compare-to")
    if not (other := importers.read(path, Dims(model.dim)).model):
        raise InputError(f"--compare-to {source}: not a model that a runtime can load; name {_KINDS}")
    by_name = {each.name for each in model.feeds} == {each.name for each in other.feeds}
    ours, theirs = ([x.shape for x in (sorted(each.feeds) if by_name else each.feeds)] for each in (model, other))
    if ours != theirs:
        raise InputError(f"--compare-to {source}: its inputs are {theirs}, and the model's {ours}; give one like it")
    return other


def _digest(model: Model) -> str:
    """Separate weights may be many gigabytes, and so get a quicker hash."""
    digest = hashlib.sha256()
    for path in dict.fromkeys(filter(None, (model.file, model.given, *model.weight_files))):
        method: Any = xxhash.xxh3_128 if path in model.weight_files else "sha256"
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, method).digest())
    return digest.hexdigest()
