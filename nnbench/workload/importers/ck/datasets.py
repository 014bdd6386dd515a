"""ck-nntest's datasets: folders whose `.cm/meta.json` lists shapes, each a JSON file of `CK_*` values."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnbench.options import flag
from nnbench.problems.ops import Conv, Dense, Depthwise, Lstm, Matmul, Op, Pool, Reshape, Resize, Softmax
from nnbench.support import document
from nnbench.support.errors import InputError, Unsupported
from nnbench.workload.compat import ck
from nnbench.workload.importers.mapping.findings import Findings, build

_META = Path(".cm", "meta.json")
_RNNT_PRE = {"steps": 128, "input_size": 240, "hidden_size": 1024, "layers": 2}
_OPS: dict[str, tuple[type[Op], dict[str, Any]]] = {
    "avgpool": (Pool, {"mode": "avg", "count_pad": True}),
    "conv": (Conv, {}),
    "depthwiseconv": (Depthwise, {"kernel": 3}),
    "fullyconnected": (Dense, {}),
    "gemm": (Matmul, {}),
    "lstm": (Lstm, _RNNT_PRE),
    "reshape": (Reshape, {}),
    "resizebilinear": (Resize, {}),
    "softmax": (Softmax, {}),
}
"""A dataset's tag gives the op, and what ck-nntest's program takes where a shape is silent."""


def read(root: Path) -> Findings:
    datasets = dict(_datasets(root))
    if not datasets:
        raise InputError(
            f"{root}: holds no ck-nntest dataset, which is a folder with a {_META} that lists dataset_files; "
            "copy the hidden .cm folder too, or name one file"
        )
    findings = Findings(root, f"The ck-nntest shapes of {root.resolve().name}")
    for folder, meta in datasets.items():
        _dataset(findings, folder, meta, several=list(datasets) != [root])
    return findings


def _datasets(root: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    for folder, inner, _ in os.walk(root, onerror=refuse):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        # A CK repository describes its programs and modules in the same way.
        if os.path.exists(path := folder / _META) and "dataset_files" in (meta := _json(path)):
            yield Path(folder), meta


def _dataset(findings: Findings, folder: Path, meta: dict[str, Any], several: bool) -> None:
    files, tags = (_texts(meta, key, folder / _META) for key in ("dataset_files", "tags"))
    title = folder.resolve().name.removeprefix("tensor-")
    words = (tag.lower().removeprefix("tensor-") for tag in tags)
    if not (kind := next((word for word in words if word in _OPS), None)):
        findings.note("left out", "dataset", title, f"its tags name none of {', '.join(_OPS)}")
        return
    for file in dict.fromkeys(files):
        path, name = folder / f"{file}.json", (f"{title}/" if several else "") + file.removeprefix("shape-")
        if os.path.exists(path):
            _shape(findings, path, name, *_OPS[kind])
        else:
            findings.note("left out", f"shape of {title}", file, f"{_META} lists it, but its .json file is missing")


def _shape(findings: Findings, path: Path, name: str, kind: type[Op], defaults: dict[str, Any]) -> None:
    variables = {key.strip().upper(): str(value).strip() for key, value in _json(path).items()}
    try:
        values = {key: text for key, (_, text) in ck.read(kind, variables).items()}
        op = build(kind, defaults | values)
    except Unsupported as error:
        findings.note("left out", "shape", name, str(error))
        return
    except (InputError, ValueError) as error:
        key = str(error).split()[0].rstrip(":")
        variable = next((f" (as {name})" for name, target in ck.variables(kind).items() if target == key), "")
        raise InputError(f"{path}: {error}{variable}") from None
    findings.add(name, op, str(path))
    if kind is Lstm and not values.keys() >= _RNNT_PRE.keys():
        findings.note("assumed", "shape", name, "sizes that it does not give are those of RNN-T's pre stack")
    stated = dict(zip(ck.OUT_SHAPE, op.output().shape[1:], strict=False))
    for key, text in variables.items():
        if not key.startswith(ck.PREFIX):  # not quoted, since a dataset may name any JSON file as a shape
            findings.note("left out", "key", name, f"its name does not start with {ck.PREFIX}")
        elif key in ck.OPTIONS:
            findings.note("left out", key, name, f"it is an option of the run, {flag(ck.OPTIONS[key])}")
        elif key not in (*ck.variables(kind), *ck.LABELS) and text != str(stated.get(key)):
            findings.note("left out", key, name, f"it sets no parameter of {kind.name}")


def _json(path: Path) -> dict[str, Any]:
    document.require_regular(path)
    try:
        content = json.loads(document.read_bytes(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}; mend it, or copy it again") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}; save it as UTF-8, or copy it again") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object in braces; mend it, or copy it again")
    return content


def _texts(meta: dict[str, Any], key: str, path: Path) -> list[str]:
    texts = meta.get(key, [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{path}: {key} must be a list of names; mend it, or copy it again")
    return texts
