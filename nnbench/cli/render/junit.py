"""JUnit's XML, which CI servers show as tests."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from nnbench.analysis.labels import case_labels, labelled
from nnbench.analysis.load import load
from nnbench.analysis.totals import target_names
from nnbench.cli.render.output import check_output, write_output
from nnbench.cli.render.text import duration, printable
from nnbench.tools.conform.cases import spell_width

Outcome = Literal["passed", "failure", "error", "skipped"]
_TOTALS: dict[Outcome, str] = {"failure": "failures", "error": "errors", "skipped": "skipped"}


class Test(NamedTuple):
    suite: str
    group: str
    name: str
    outcome: Outcome
    message: str = ""


def check(path: str | None) -> None:
    if path:
        check_output(Path(path), [], [".xml"])


def write(path: str | None, command: str, tests: Iterable[Test]) -> None:
    if path:
        write_output(Path(path), _xml(command, tests))


def of_results(frame: pd.DataFrame, strict: bool) -> Iterator[Test]:
    yield from of_rows(labelled(load(frame)), strict) if len(frame) else ()


def of_rows(rows: pd.DataFrame, strict: bool = True) -> Iterator[Test]:
    for name, target, row in zip(case_labels(rows), target_names(rows), rows.to_dict("records"), strict=True):
        outcome = row["status"]
        if row["median_us"] > 0:
            outcome = f"{outcome}, " * (outcome != "ok") + duration(row["median_us"])
        message = message_of(outcome, row["message"])
        yield Test(row["workload"], target, name, _outcome_of(row["status"], strict), message)


def of_conversions(frame: pd.DataFrame) -> Iterator[Test]:
    for row in frame.fillna({"message": ""}).to_dict("records"):
        name = f"{row['case']} width={spell_width(row['vector_width'])}"
        device = f"{row['backend']}:{row['device_index']}"
        yield Test("conform", device, name, _outcome_of(row["status"]), message_of(row["status"], row["message"]))


def message_of(outcome: str, message: str) -> str:
    return f"{outcome}: {message}" if message else outcome


def _outcome_of(status: str, strict: bool = True) -> Outcome:
    known: dict[str, Outcome] = {"ok": "passed", "wrong": "failure", "unsupported": "skipped"}
    return "skipped" if status == "unchecked" and not strict else known.get(status, "error")


def _xml(command: str, tests: Iterable[Test]) -> str:
    """XML cannot hold a control character, even as an entity, so each is spelt out."""
    suites: dict[str, list[Test]] = {}
    for test in tests:
        suites.setdefault(test.suite, []).append(test)
    root = ElementTree.Element("testsuites", _tally(f"nnbench {command}", [t for own in suites.values() for t in own]))
    for name, own in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _tally(name, own))
        for test in own:
            case = ElementTree.SubElement(suite, "testcase", classname=printable(test.group), name=printable(test.name))
            message = printable(test.message)
            if test.outcome != "passed":
                ElementTree.SubElement(case, test.outcome, message=message).text = message
            elif message:
                ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _tally(name: str, tests: list[Test]) -> dict[str, str]:
    counts = Counter(test.outcome for test in tests)
    totals = {total: str(counts[outcome]) for outcome, total in _TOTALS.items()}
    return {"name": printable(name), "tests": str(len(tests))} | totals
