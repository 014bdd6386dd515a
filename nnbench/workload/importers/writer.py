"""Writes findings as a workload file, one line for each case."""

import os
import textwrap
from pathlib import Path
from typing import Any

from nnbench.support import atomic, document
from nnbench.support.errors import InputError, writing
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.writer import mapping, scalar

_SHARED = ("dtype", "layout", "batch")
_WIDTH = 120


def check_output(output: Path, source: Path, force: bool) -> None:
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{output}: the output is a workload; give it a name that ends in .yaml")
    if os.path.isdir(output):
        raise InputError(f"{output}: is a folder; choose another name")
    if os.path.exists(output) and os.path.exists(source) and output.samefile(source):
        raise InputError(f"{output}: is the source itself; choose another name")
    if os.path.lexists(output) and not force:
        raise InputError(f"{output}: already exists; choose another name, or replace it with --force")


def write(findings: Findings, output: Path) -> None:
    data = _text(findings, output).encode()
    if len(data) > document.MAX_BYTES:
        raise InputError(f"{findings.path}: makes a workload over the limit of {document.MAX_BYTES:,} bytes; split it")
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(output, data)


def _text(findings: Findings, output: Path) -> str:
    remarks = findings.left_out() or ["Nothing was left out or approximated."]
    if findings.folded:
        kinds = ", ".join(f"{kind} x{count}" for kind, count in findings.folded.items())
        remarks.append(f"folded into the cases: {kinds}")
    lines = [f"description: {scalar(findings.description)}"]
    for remark in remarks:
        lines += textwrap.wrap(remark, _WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
    if model := findings.model:
        file, inputs = (each and os.path.relpath(each, output.parent) for each in (model.file, model.given))
        named = {"file": file, "dim": list(model.dim), "inputs": inputs}
        lines.append(f"model: {mapping({key: each for key, each in named.items() if each})}")
    if (omissions := findings.omissions()) is not None:
        lines.append("left_out:" if omissions else "left_out: []")
        lines += [f"  - {mapping(each.model_dump(exclude_defaults=True))}" for each in omissions]
    if defaults := _defaults(findings):
        lines.append(f"defaults: {mapping(defaults)}")
    lines.append("cases:")
    for case in findings.cases:
        own = {key: value for key, value in case.values().items() if key not in defaults}
        count = {"count": case.count} if case.count > 1 else {}
        lines.append(f"  - {mapping({'name': case.name, 'op': case.op.name} | own | count)}")
    return "\n".join(lines) + "\n"


def _defaults(findings: Findings) -> dict[str, Any]:
    """Returns what all cases that have the parameter agree on."""
    seen = {key: {getattr(case.op, key) for case in findings.cases if key in vars(case.op)} for key in _SHARED}
    return {key: values.pop() for key, values in seen.items() if len(values) == 1 and None not in values}
