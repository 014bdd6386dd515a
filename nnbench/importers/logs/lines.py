"""What the readers of logs share. Each line is one call, so equal lines make one case with a count."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from nnbench import document
from nnbench.errors import Unsupported
from nnbench.importers.mapping.findings import Findings, build
from nnbench.importers.mapping.forms import Form
from nnbench.ops.dtypes import DTYPES, usual_name


def read_calls(path: Path, library: str, call: re.Pattern[str], parse: Callable[[str], Form]) -> Findings:
    """The two groups of `call` are a call's kind and all that describes it, which `parse` is given."""
    findings = Findings(path, f"The {library} calls of {path.name}")
    counts, first = Counter[tuple[str, str]](), dict[tuple[str, str], int]()
    for number, line in enumerate(document.read_text(path).splitlines(), 1):
        if found := call.search(line):
            counts[key := (found["kind"], found["call"])] += 1
            first.setdefault(key, number)
    for (kind, text), count in counts.items():
        line = f"line {first[kind, text]}"
        try:
            op = build((form := parse(text)).op, form.values)
        except (Unsupported, ValueError) as error:
            findings.note("left out", kind, line, str(error))
            continue
        findings.add(op.name, op, f"{path}:{first[kind, text]}", count, merge=True)
        for verdict, reason in form.notes:
            findings.note(verdict, kind, line, reason)
    return findings


def give_type(form: Form, spelling: str) -> None:
    if (name := usual_name(spelling)) not in DTYPES:
        raise Unsupported(f"nnbench has no {name} {form.op.name}")
    form.values["dtype"] = name
