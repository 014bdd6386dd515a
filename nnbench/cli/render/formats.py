"""What `compare`, `ab` and `history` found, in each form that they can write."""

import json
import shutil
import sys
from typing import Any

import click
import pandas as pd

from nnbench.analysis import history
from nnbench.analysis.changes import Changes
from nnbench.analysis.compare import unfinished_in
from nnbench.analysis.gate import Gate, too_noisy
from nnbench.analysis.history import History
from nnbench.analysis.page_data import json_values
from nnbench.analysis.ranking import Ranking, table
from nnbench.cli.render import junit, junit_verdicts
from nnbench.cli.render.changes import change_blocks, noise_warnings
from nnbench.cli.render.gate import gate_lines
from nnbench.cli.render.history import history_blocks
from nnbench.cli.render.output import as_markdown, as_text
from nnbench.cli.render.ranking import ranking_blocks
from nnbench.cli.render.text import printable, say, warn
from nnbench.results.csv_file import derived_csv

Found = list[Ranking] | Changes | History


def show(found: Found, form: str, gate: Gate) -> None:
    if form in ("csv", "json"):  # the forms for people hold the warnings themselves
        warn(*_warnings(found))
    text = written(found, form, gate)
    if form == "csv" and sys.stdout.isatty():
        text = "\n".join(map(printable, text.split("\r\n")))
    # A CSV is in UTF-8 wherever it goes. Without `color`, click would cut what looks like one out of a name.
    click.echo(text.encode() if form == "csv" and not sys.stdout.isatty() else text, nl=False, color=True)


def conclude(command: str, found: Found, gate: Gate, junit_file: str | None) -> None:
    """Writes JUnit's file if one is wanted, and exits with 1 if the gate fails."""
    if isinstance(found, list):
        junit.write(junit_file, command, (test for each in found for test in junit.of_rows(each.rows)))
        return
    junit.write(junit_file, command, junit_verdicts.of_verdicts(found, gate))
    if gate and (lines := gate_lines(_judged(found), gate)):
        say(*lines, err=True)
        sys.exit(1)
    if gate.judges_time and _judged(found).rows["ratio"].isna().all():
        warn("no row was timed on both sides, so the gate has judged only the results")


def written(found: Found, form: str, gate: Gate) -> str:
    if form == "csv":
        return derived_csv(_rows(found))
    if form == "json":
        return json.dumps(_facts(found, gate) | {"rows": _records(_rows(found))}, indent=1) + "\n"
    markdown = form == "markdown"
    if isinstance(found, list):
        width = None if markdown else shutil.get_terminal_size((1000, 0)).columns
        blocks = [block for ranking in found for block in ranking_blocks(ranking, width)]
    else:
        blocks = change_blocks(found, markdown) if isinstance(found, Changes) else history_blocks(found)
        if gate and markdown:  # it is read apart from the log, where the gate has its say
            blocks = [*(gate_lines(_judged(found), gate) or ["The gate passes."]), *blocks]
    return (as_markdown if markdown else as_text)(blocks) + "\n"


def _warnings(found: Found) -> list[str]:
    if isinstance(found, History):
        return [*found.runs.notes, *found.runs.unfinished]
    return [*(noise_warnings(found) if isinstance(found, Changes) else ()), *unfinished_in(found)]


def _rows(found: Found) -> pd.DataFrame:
    if isinstance(found, History):
        return found.changes[history.COLUMNS]
    return table(found) if isinstance(found, list) else found.rows


def _facts(found: Found, gate: Gate) -> dict[str, Any]:
    facts: dict[str, Any] = {"warnings": _warnings(found)}
    if isinstance(found, list):
        return facts
    failures = gate_lines(_judged(found), gate) if gate else []
    facts |= {"threshold": found.threshold, "passed": not failures if gate else None, "failures": failures}
    if isinstance(found, History):
        return facts | {"runs": list(found.runs.paths)}
    facts |= {
        "paired": found.method == "ab",
        "too_noisy": int(too_noisy(found).sum()),
        "differences": found.differences,
    }
    return facts | {"verdicts": found.rows["verdict"].value_counts().to_dict()}


def _judged(found: Changes | History) -> Changes:
    return found.standing if isinstance(found, History) else found


def _records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    cells = zip(*(json_values(rows[key].infer_objects()) for key in rows), strict=True)
    return [{key: None if cell == "" else cell for key, cell in zip(rows, row, strict=True)} for row in cells]
