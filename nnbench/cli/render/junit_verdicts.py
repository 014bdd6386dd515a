"""The verdicts on changes between runs, as JUnit's tests."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nnbench.analysis.changes import Changes
from nnbench.analysis.gate import ON_REGRESSION, Gate
from nnbench.analysis.history import History
from nnbench.cli.render.changes import row_name
from nnbench.cli.render.gate import cause
from nnbench.cli.render.history import change_sentence
from nnbench.cli.render.junit import Outcome, Test, message_of


def of_verdicts(found: Changes | History, gate: Gate) -> Iterator[Test]:
    """A test fails if its row fails the gate. One that passes only for want of a verdict or a result is skipped."""
    gate, changes = gate or ON_REGRESSION, found.standing if isinstance(found, History) else found
    sentences = defaultdict[Any, list[str]](list)
    for change in found.changes.to_dict("records") if isinstance(found, History) else ():
        sentences[change["series"]].append(change_sentence(change))
    for (at, row), reason in zip(changes.rows.to_dict("index").items(), gate.reasons(changes), strict=True):
        proven = row["verdict"] != "unsure" and (row["after_status"] == "ok" or row["scope"] == "total")
        outcome: Outcome = "failure" if reason else "passed" if proven else "skipped"
        ratio = f" at {row['ratio']:.3f} times the time" if row["ratio"] > 0 else ""
        why = (
            cause(reason, row["incomparable"], gate.sensitivity(changes)) if reason not in ("", row["verdict"]) else ""
        )
        details = "; ".join(filter(None, [why, " ".join(sentences[at]) or row["note"]]))
        name = row_name(row, stable=True)
        yield Test(row["workload"], row["target"], name, outcome, message_of(row["verdict"] + ratio, details))
    if faults := gate.faults(changes):
        yield Test("nnbench", "nnbench", "the runs can be compared", "error", "; ".join(faults))
