"""What `compare`, `ab` and `history` found, in each form that they can write."""

import json
import math
import shutil
from typing import Any

import pandas as pd

from nnbench.analysis import history
from nnbench.analysis.changes import Changes
from nnbench.analysis.compare import unfinished_in
from nnbench.analysis.gate import Gate, blind
from nnbench.analysis.history import History
from nnbench.analysis.ranking import Ranking, table
from nnbench.cli.render.changes import blindness, change_blocks
from nnbench.cli.render.gate import gate_lines
from nnbench.cli.render.history import history_blocks
from nnbench.cli.render.output import as_markdown, as_text
from nnbench.cli.render.ranking import ranking_blocks
from nnbench.results.csv_file import derived_csv

Found = list[Ranking] | Changes | History


def written(found: Found, form: str, gate: Gate | None = None) -> str:
    if form == "csv":
        return derived_csv(_rows(found))
    if form == "json":
        return json.dumps(_facts(found, gate or Gate()) | {"rows": _records(_rows(found))}, indent=1) + "\n"
    markdown = form == "markdown"
    if isinstance(found, list):
        width = None if markdown else shutil.get_terminal_size((1000, 0)).columns
        blocks = [block for ranking in found for block in ranking_blocks(ranking, width)]
    else:
        blocks = change_blocks(found, markdown) if isinstance(found, Changes) else history_blocks(found)
        if gate and markdown:  # it is read apart from the log, where the gate has its say
            blocks = [*(gate_lines(_judged(found), gate) or ["The gate passes."]), *blocks]
    return (as_markdown if markdown else as_text)(blocks) + "\n"


def warnings_of(found: Found) -> list[str]:
    if isinstance(found, History):
        return [*found.runs.notes, *found.runs.unfinished]
    return [*(blindness(found) if isinstance(found, Changes) else ()), *unfinished_in(found)]


def _rows(found: Found) -> pd.DataFrame:
    if isinstance(found, History):
        return found.changes[history.COLUMNS]
    return table(found) if isinstance(found, list) else found.rows


def _facts(found: Found, gate: Gate) -> dict[str, Any]:
    facts: dict[str, Any] = {"warnings": warnings_of(found)}
    if isinstance(found, list):
        return facts
    failures = gate_lines(_judged(found), gate) if gate else []
    facts |= {"threshold": found.threshold, "passed": not failures if gate else None, "failures": failures}
    if isinstance(found, History):
        return facts | {"runs": list(found.runs.paths)}
    facts |= {"paired": found.method == "ab", "too_noisy": int(blind(found).sum()), "differences": found.differences}
    return facts | {"verdicts": found.rows["verdict"].value_counts().to_dict()}


def _judged(found: Changes | History) -> Changes:
    return found.standing if isinstance(found, History) else found


def _records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    """JSON has no NaN and no infinity."""

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return float(f"{value:.6g}") if math.isfinite(value) else None
        return None if value is pd.NA or value == "" else value

    return [{key: plain(value) for key, value in row.items()} for row in rows.to_dict("records")]
