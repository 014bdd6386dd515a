"""The report's page. The answer is plain HTML; the charts and the table are drawn by the scripts beside this file."""

import math
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from nnbench.analysis.labels import case_labels
from nnbench.analysis.ranking import rankings
from nnbench.analysis.report import PHASES, chart_data, provenance
from nnbench.cli.render import ranking as words
from nnbench.cli.render.output import listing
from nnbench.cli.render.text import counted, duration
from nnbench.measure.summary import ADVICE, RESULT_ADVICE
from nnbench.results.records import PASSING
from nnbench.version import __version__

_MOST_FAILURES = 50
_COLOURS = ("#2563eb", "#ea7a17", "#0f9d74", "#9353d3", "#c9a100", "#d6478f", "#17a2c4", "#8a5a3c", "#64748b")


def render(rows: pd.DataFrame, baseline: str | None) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"duration": duration, "times": words.times, "counted": counted, "whole": _whole}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    workloads, (runs, targets) = rankings(rows, baseline), provenance(rows)
    colours = {target: _COLOURS[index % len(_COLOURS)] for index, target in enumerate(rows["target"].unique())}
    warned = rows["warnings"].str.split().explode().value_counts()
    return pages.get_template("page.html").render(
        title=listing([each.workload for each in workloads], 3),
        devices=listing(rows.drop_duplicates("device")["device"].tolist(), 3),
        statuses=rows["status"].value_counts().to_dict(),
        workloads=workloads,
        words=words,
        colours=colours,
        failures=_failures(rows),
        most_failures=_MOST_FAILURES,
        warnings=[(name, count, (RESULT_ADVICE | ADVICE).get(str(name), "")) for name, count in warned.items()],
        runs=runs,
        targets=targets,
        version=__version__,
        data={"workloads": list(map(chart_data, workloads)), "colours": list(colours.items()), "phases": list(PHASES)},
        plotly=get_plotlyjs(),
    )


def _failures(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    failed = rows[~rows["status"].isin(PASSING)]
    return failed[["workload", "target", "status", "message"]].assign(case=case_labels(failed)).to_dict("records")


def _whole(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.0f}"
