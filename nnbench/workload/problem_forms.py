"""Tells the files of a suite of problems from workloads, by their first lines. They hold code, which is not run."""

import re
from pathlib import Path
from typing import Literal

from nnbench.support import document
from nnbench.support.errors import InputError

Form = Literal["python", "definition", "workloads", "solution", "task"]
_FORMS: list[tuple[Form, tuple[str, ...], bytes]] = [
    ("workloads", (".jsonl",), rb'"axes"\s*:\s*\{'),
    ("solution", (".json",), rb'"entry_point"\s*:|"sources"\s*:\s*\[\s*\{'),
    ("definition", (".json",), rb'"axes"\s*:\s*\{'),
    ("task", (".yml", ".yaml"), rb"@SUBMISSION@"),
]
_FIXES: dict[Form, str] = {
    "python": "if it is a problem, give it as --problem {}",
    "definition": "give this definition as --problem {}",
    "task": "give this task as --problem {}",
    "solution": "give this solution as --candidate {}, and its definition as --problem",
    "workloads": "these are the sizes of a definition, so give that as --problem",
}


def form_of(path: Path) -> Form | None:
    if (suffix := path.suffix.lower()) == ".py":
        return "python"
    return next((form for form, ends, mark in _FORMS if suffix in ends and re.search(mark, document.head(path))), None)


def refuse_problem(path: Path) -> None:
    inside = (path / name for name in ("definition.json", "task.yml"))
    form = next(filter(None, map(form_of, (path, *inside))), "definition" if (path / "definitions").is_dir() else None)
    if form:
        raise InputError(f"{path}: a workload is never run as code; {_FIXES[form].format(path)}")
