"""Workloads from other tools' files: models, ck-nntest datasets, benchdnn problems, logs and traces."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnbench.problems.models import gguf_header
from nnbench.support import document
from nnbench.support.errors import InputError
from nnbench.workload.faults import reading
from nnbench.workload.importers import writer
from nnbench.workload.importers.benchdnn import batch as benchdnn
from nnbench.workload.importers.ck import datasets as ck
from nnbench.workload.importers.dims import Dims, require_used
from nnbench.workload.importers.logs import reader as logs
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.torch import reader as pt2
from nnbench.workload.importers.torch.module import exported
from nnbench.workload.importers.torch.trace import file as trace_file
from nnbench.workload.importers.torch.trace import reader as trace
from nnbench.workload.importers.transformer import gguf, hugging_face
from nnbench.workload.reader import Workload
from nnbench.workload.tensors import require_feeds

if TYPE_CHECKING:
    import torch

_Reader = Callable[[Path, Dims], Findings]
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
"""It matches a model's first field, which is its version, and the tag of another."""
_WORKLOAD = re.compile(rb"""(?:^(?:\xef\xbb\xbf)? *|[{,] *)["']?cases["']? *:\s*[-\[#&]""", re.I | re.M)


def import_workload(
    source: "str | os.PathLike[str] | torch.nn.Module | torch.export.ExportedProgram",
    output: str | os.PathLike[str],
    *,
    example_inputs: tuple[Any, ...] | None = None,
    dims: Mapping[str, int] | Iterable[str] = (),
    model_inputs: str | os.PathLike[str] = "",
    force: bool = False,
) -> list[str]:
    """Writes a model, trace, log, ck-nntest folder or benchdnn file as a workload, as `nnbench import` does.

    `dims` sizes a model's dynamic dimensions: `{"batch": 1}`. A PyTorch module is traced on `example_inputs`,
    and an ONNX model whose shapes depend on its inputs' values on the `.npz` in `model_inputs`.
    Returns the lines that say what was left out or approximated. Bad input raises InputError, and then nothing is
    written.
    """
    texts = [f"{name}={size}" for name, size in dims.items()] if isinstance(dims, Mapping) else dims
    target = Path(os.path.expanduser(output))
    if isinstance(source, str | os.PathLike):
        return convert(
            Path(os.path.expanduser(source)), target, texts, force, os.path.expanduser(model_inputs)
        ).left_out
    with exported(source, example_inputs) as path:
        return convert(path, target, texts, force, keeps_model=False).left_out


def convert(
    source: Path, output: Path, dims: Iterable[str], force: bool, inputs: str = "", keeps_model: bool = True
) -> Workload:
    sizes = Dims(dims, inputs)
    writer.check_output(output, source, force)
    with document.collector_paused():
        findings = read(source, sizes)
    require_used(sizes.given, sizes.known)
    (workload := findings.workload()).require_entries(source)
    findings.model = findings.model if keeps_model else None
    writer.write(findings, output)
    return workload


def recognises(path: Path) -> bool:
    """Tells whether a file is for an importer rather than a workload."""
    if path.suffix.lower() in (".yaml", ".yml", ".csv", ".tsv") or not path.is_file():  # a pipe can be read only once
        return path.is_dir()
    return _reader(path) is not None


def require_model(path: Path, place: str) -> None:
    """Refuses a file of another kind that a workload names as its model, which no reader may then quote."""
    head = b"" if path.is_dir() else document.head(path)
    if head.strip() and not (_model_reader(path, head) or _is_config(path, head)):
        fix = "name an ONNX, .tflite, .pt2 or GGUF file, or a config.json"
        raise InputError(f"{place}: {path}: not a model that a runtime can load; {fix}")


def read(path: Path, dims: Dims) -> Findings:
    if not (reader := _reader(path)):
        raise InputError(
            f"{path}: not a source that can be imported; give an ONNX, .tflite, .pt2, GGUF or Hugging Face model; "
            "a PyTorch profiler trace; "
            "a benchdnn problem file or a log of oneDNN, MIOpen or test-backend-ops saved as UTF-8; "
            "or a folder of ck-nntest datasets"
        )
    findings = reader(path, dims)
    if not (findings.model or findings.cases):
        findings.workload().require_entries(path)
    if findings.model and dims.inputs:
        require_feeds(Path(dims.inputs), findings.model.feeds)
        findings.model = findings.model.model_copy(update={"given": dims.inputs})
    if name := dims.assumed:
        findings.note("assumed", "batch", name, f"it is 1; for another, add --dim {shlex.quote(f'{name}=N')}")
    return findings


def _reader(path: Path) -> _Reader | None:
    if os.path.isdir(path):
        if os.path.exists(path / "config.json"):
            document.require_regular(path / "config.json")
            return lambda path, dims: hugging_face.read(path / "config.json", dims)
        trace_file.refuse_folder(path)
        return lambda path, _: ck.read(path)
    document.require_regular(path)
    with reading(path), path.open("rb") as file:
        head = file.read(2**16)
    if not head.strip():
        raise InputError(f"{path}: the file is empty")
    if model := _model_reader(path, head):
        return model
    if trace_file.recognises(path, head):
        return lambda path, _: trace.read(path)
    if _WORKLOAD.search(head):
        return None
    if logs.recognises(path):  # first, since a program may print anything, even its config
        return lambda path, _: logs.read(path)
    if _is_config(path, head):
        return hugging_face.read
    return (lambda path, _: benchdnn.read(path)) if benchdnn.recognises(head) else None


def _is_config(path: Path, head: bytes) -> bool:
    return bool(hugging_face.SIGN.search(head) and not head.count(0)) or path.name.lower() == "config.json"


def _model_reader(path: Path, head: bytes) -> _Reader | None:
    if path.suffix.lower() == ".pt2":
        return pt2.read
    if head.startswith(gguf_header.MAGIC) or path.suffix.lower() == ".gguf":
        return gguf.read
    if head[4:8] == b"TFL3" or path.suffix.lower() == ".tflite":
        return partial(_read_model, "litert", "ai-edge-litert")
    return partial(_read_model, "onnx", "onnx") if _ONNX_START.match(head) or path.suffix.lower() == ".onnx" else None


def _read_model(format: str, package: str, path: Path, dims: Dims) -> Findings:
    """The reader needs an optional package, whose extra is named after the format."""
    try:
        reader: _Reader = import_module(f"{__name__}.{format}.reader").read
    except ImportError as error:
        fix = f"install nnbench's {format} extra, or: pip install {package}"
        raise InputError(f"{path}: reading it needs {package} ({error}); {fix}") from None
    return reader(path, dims)
