"""The verdicts on changes between runs, as JUnit's tests."""

from collections.abc import Iterator
from typing import Any

from nnbench.analysis.changes import Changes
from nnbench.analysis.gate import Gate
from nnbench.analysis.history import History
from nnbench.analysis.labels import case_labels
from nnbench.analysis.verdicts import REGRESSIONS
from nnbench.cli.render.changes import row_name
from nnbench.cli.render.history import change_sentence
from nnbench.cli.render.junit import Outcome, Test, message_of


def of_changes(changes: Changes, gate: Gate) -> Iterator[Test]:
    """With no gate, a regression is a failure. An unsure row is skipped, since it has not been shown to pass."""
    failing = gate.failing or REGRESSIONS
    for row, coarse in zip(changes.rows.to_dict("records"), gate.too_coarse(changes.rows), strict=True):
        outcome: Outcome = "skipped" if row["verdict"] in ("unsure", "removed") else "passed"
        ratio = f" at {row['ratio']:.3f} times the time" if row["ratio"] > 0 else ""
        hidden = f"a slowdown of {gate.sensitivity:g}% could hide in it" if coarse else ""
        message = message_of(row["verdict"] + ratio, "; ".join(filter(None, [hidden, row["note"]])))
        failed = coarse or row["verdict"] in failing
        yield Test(
            row["workload"], row["target"], row_name(row, steady=True), "failure" if failed else outcome, message
        )
    yield from _faults([*changes.unfinished, *["nothing matched"] * (not changes.matched)])


def of_history(history: History) -> Iterator[Test]:
    said: dict[Any, list[str]] = {}
    for change in history.changes.to_dict("records"):
        said.setdefault(change["series"], []).append(change_sentence(change))
    failed, rows = set(history.regressions["series"]), history.series
    for number, (name, row) in enumerate(zip(case_labels(rows), rows.to_dict("records"), strict=True)):
        outcome: Outcome = "failure" if number in failed else "passed"
        yield Test(row["workload"], row["target"], name, outcome, " ".join(said.get(number, [])))
    yield from _faults(history.runs.unfinished)


def _faults(lines: list[str]) -> Iterator[Test]:
    if lines:
        yield Test("nnbench", "nnbench", "the runs can be compared", "error", "; ".join(lines))
