"""The report's page. The answer is plain HTML; the charts and the table are drawn by the scripts beside this file."""

import math
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from nnbench.analysis import page_data
from nnbench.analysis.gate import ON_REGRESSION, Gate
from nnbench.analysis.labels import case_labels
from nnbench.analysis.ranking import Ranking, rankings
from nnbench.analysis.report import Report
from nnbench.analysis.shapes import shapes_of
from nnbench.analysis.warnings import RESULT_ADVICE, noise_note, shown_warnings
from nnbench.cli.render import changes as change_words
from nnbench.cli.render import history as history_words
from nnbench.cli.render import ranking as words
from nnbench.cli.render.gate import gate_lines
from nnbench.cli.render.models import model_blocks
from nnbench.cli.render.output import listing
from nnbench.cli.render.text import counted, marked_duration
from nnbench.measure.summary import ADVICE
from nnbench.results.records import PASSING
from nnbench.version import __version__

_MOST_FAILURES = 50
_MOST_REMARKS = 6
_COLOURS = ("#3b78f0", "#ea7a17", "#0f9d74", "#9353d3", "#c9a100", "#d6478f", "#17a2c4", "#a8734f", "#7c8aa0")


def render(report: Report, baseline: str | None, gate: Gate | None = None) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"duration": marked_duration, "times": words.times, "counted": counted, "whole": _whole}
    pages.filters |= {"winner_first": page_data.winner_first, "why_no_total": page_data.why_no_total}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    rows, changes, history = report.rows, report.changes, report.history
    every = pd.concat([*report.sides, rows], ignore_index=True).drop_duplicates(["source", "line"])
    workloads, (runs, targets) = rankings(rows, baseline), page_data.provenance(every, rows)
    colours = dict(zip(rows["target"].unique(), cycle(_COLOURS)))
    warned = shown_warnings(rows).str.split().explode().value_counts()
    judged = history.standing if history else changes
    names = list(map(change_words.row_name, changes.rows.to_dict("records"))) if changes else []
    data = {
        "workloads": list(map(page_data.chart_data, workloads)),
        "colours": list(colours.items()),
        "palette": _COLOURS,
        "phases": list(page_data.PHASES),
        "verdicts": changes and page_data.verdict_data(changes, every, names),
        "history": history and page_data.timeline_data(history),
    }
    return pages.get_template("page.html").render(
        title=listing([each.workload for each in workloads], 3),
        devices=listing(rows.drop_duplicates("device")["device"].tolist(), 3),
        statuses=rows["status"].value_counts().to_dict(),
        sides=[listing(side["source"].unique().tolist(), 3) for side in report.sides],
        changes=changes and (change_words.answer(changes), change_words.remarks(changes)),
        history=history and (history_words.summary(history), history_words.remarks(history)),
        gate=judged and gate_lines(judged, gate or ON_REGRESSION),
        notes=list(report.notes),
        workloads=workloads,
        words=words,
        model_blocks=model_blocks,
        noise_note=noise_note,
        remarks=_remarks,
        colours=colours,
        failures=_failures(rows),
        most_failures=_MOST_FAILURES,
        warnings=[(name, count, (RESULT_ADVICE | ADVICE).get(str(name), "")) for name, count in warned.items()],
        above_roofline=(rows["roofline_share"] >= 1.005).any(),
        runs=runs,
        targets=targets,
        readings=page_data.readings(rows),
        version=__version__,
        data=data,
        plotly=get_plotlyjs(),
    )


def _remarks(ranking: Ranking) -> tuple[list[str], list[str]]:
    """Returns the remarks to show, and those to fold away. A sweep can have several for each of its settings."""
    lines, settings = words.remarks(ranking), tuple(f"{part.setting}: " for part in ranking.settings)
    folded = [line for line in lines if line.startswith(settings)] if len(lines) > _MOST_REMARKS else []
    return [line for line in lines if line not in folded], folded


def _failures(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    failed = rows[~rows["status"].isin(PASSING)]
    named = failed.assign(case=case_labels(failed), shape=shapes_of(failed))
    return named[["workload", "case", "op", "shape", "dtype", "target", "status", "message"]].to_dict("records")


def _whole(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.0f}"
