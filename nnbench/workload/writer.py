"""Writes values as the YAML that a workload's reader takes back."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from nnbench.problems.case import Case
from nnbench.support import schema

_PLAIN = re.compile(r"[A-Za-z_][\w./+=-]*(?: [\w./+=-]+)*", re.ASCII)


def workload_text(description: str, cases: Iterable[Case], **more: str) -> str:
    """`more` goes into each case."""
    lines = (mapping({"name": case.name, "op": case.op.name} | case.op.identity() | more) for case in cases)
    return f"description: {scalar(description)}\ncases:\n" + "".join(f"  - {line}\n" for line in lines)


def mapping(values: dict[str, Any]) -> str:
    return "{" + ", ".join(f"{key}: {scalar(value)}" for key, value in values.items()) + "}"


def scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(scalar, value))}]"
    if not isinstance(value, str) or _PLAIN.fullmatch(value) or re.fullmatch(r"[1-9]\d*(x\d+)+", value):
        return schema.spell(value)
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**30).strip()
