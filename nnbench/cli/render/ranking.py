"""Puts one run's rankings into words and tables."""

import math

import pandas as pd

from nnbench.analysis.labels import case_labels
from nnbench.analysis.load import unfinished
from nnbench.analysis.ranking import Ranking
from nnbench.analysis.totals import is_layer
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.text import counted, duration
from nnbench.ops.coverage import ENOUGH, percent

_LEAST_NAME_WIDTH = 24
_CELL_WIDTH = 17


def times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def ranking_blocks(ranking: Ranking, width: int | None) -> list[Block]:
    """With a `width`, in as many tables as it takes to fit."""
    cases, totals = ranking.cases, ranking.totals
    targets = sorted(ranking.rows["target"].unique(), key=lambda target: target != ranking.baseline)
    shown = ranking.rows[ranking.rows["number"] < MOST_ROWS]
    cells = {
        (number, target): status if math.isnan(time) else _cell(time, speedup, fastest and len(targets) > 1)
        for number, target, status, time, speedup, fastest in zip(
            *(shown[key].tolist() for key in ("number", "target", "status", "median_us", "speedup", "fastest")),
            strict=True,
        )
    }
    listed = cases[:MOST_ROWS]
    names = [[label, str(count)] for label, count in zip(case_labels(listed), listed["count"], strict=True)]
    if not totals.empty:
        names += [[total_name(ranking), ""], ["geometric mean", ""]]
        for target, total in totals.iterrows():
            won = target == ranking.total_winner and len(totals) > 1
            cells[len(listed), target] = _cell(total["median_us"], total["speedup"], won)
            cells[len(listed) + 1, target] = times(total["geomean"]) + " "
    step = max(1, (width - _LEAST_NAME_WIDTH) // _CELL_WIDTH) if width else len(targets)
    blocks: list[Block] = []
    for page in (targets[start : start + step] for start in range(0, len(targets), step)):
        rows = [[*name, *(cells.get((number, target), "") for target in page)] for number, name in enumerate(names)]
        blocks.append(Table([ranking.workload, "n", *(f"{each} " for each in page)], rows, range(1, len(page) + 2)))
    if len(cases) > MOST_ROWS:
        blocks.append(f"The first {MOST_ROWS} of {len(cases):,} cases are shown; -o FILE.csv has them all.")
    if shown["speedup"].notna().any():
        blocks.append(f"Median times, and speed-ups over {ranking.baseline}; * fastest. Totals weigh each case by n.")
    return [*blocks, answer(ranking), *remarks(ranking)]


def _cell(time: float, speedup: float, fastest: bool) -> str:
    return f"{duration(time)} {times(speedup):>6}".rstrip() + ("*" if fastest else " ")


def answer(ranking: Ranking) -> str:
    if lines := unfinished(ranking.rows):
        return f"No backend is named fastest, since {lines[0]}."
    if ranking.deciding.empty:
        rows = ranking.rows
        return f"Nothing was timed; {(rows['status'] == 'ok').sum():,} of {counted(len(rows), 'row')} passed the check."
    if ranking.too_partial and ranking.models.empty:
        why = f"cover under {percent(ENOUGH)} of the model" if ranking.coverage < ENOUGH else "lack a heavy layer"
        return f"No backend is named fastest, since the totals {why}."
    if ranking.winner is None:
        return "No backend is fastest: each of those in the totals has a failed row."
    total, cases = ranking.deciding.to_dict("index")[ranking.winner], ranking.layers["counted"]
    text = f"Fastest correct: {ranking.winner}, {duration(total['median_us'])}"
    if not ranking.models.empty:
        text += " for the whole model"
    elif not cases.all():
        text += f" for {cases.sum():,} of {len(cases):,} cases"
    if ranking.models.empty and ranking.coverage >= 0:
        text += " as a sum of layers"
    if ranking.winner != ranking.baseline and pd.notna(total["speedup"]):
        text += f", {times(total['speedup'])} the speed of {ranking.baseline}"
    return f"{text}." + (f" Not clearly ahead of {listing(ranking.level)}." if ranking.level else "")


def total_name(ranking: Ranking) -> str:
    return f"sum of layers ({percent(ranking.coverage)})" if ranking.coverage >= 0 else "total"


def about_the_model(ranking: Ranking) -> list[str]:
    """How much of an imported model the totals stand for, and its real latency beside each."""
    lines, totals = [], ranking.totals["median_us"].to_dict()
    if ranking.coverage >= 0 and totals:
        omitted = "; ".join(filter(None, ranking.rows["left_out"].unique()))
        lines.append(
            f"The sums of layers cover an estimated {percent(ranking.coverage)} of the model's work."
            + (omitted and f" These have no case: {omitted}.")
        )
    for target, real in ranking.models["median_us"].items():
        beside = f", and its layers sum to {duration(totals[target])}" if target in totals else ""
        lines.append(f"On {target} the whole model takes {duration(real)}{beside}.")
    return lines


def remarks(ranking: Ranking) -> list[str]:
    """What the totals leave out, and what choosing for each layer would give."""
    rows, cases, totals, lines = ranking.rows, ranking.layers, ranking.totals, about_the_model(ranking)
    for host, total in ranking.best.items():
        there = rows[(rows["hosts"] == host) & rows["counted"] & rows["median_us"].notna()]
        if there["target"].nunique() > 1:
            where = f" on {host}" if rows["hosts"].nunique() > 1 else ""
            gain = f", {times(ranking.baseline_us / total)} the speed of {ranking.baseline}"
            known = ranking.baseline in totals.index
            lines.append(f"With the best backend for each layer{where}: {duration(total)}{gain if known else ''}.")
    if not totals.empty and len(left := cases[~cases["counted"]]):
        lines.append(
            f"Totals cover the {len(cases) - len(left):,} of {len(cases):,} cases that each backend in them timed. "
            f"Left out: {listing(case_labels(left))}."
        )
    for target, own in rows.groupby("target", sort=False):
        failed = own["status"][~own["status"].isin(("ok", "unsupported"))].value_counts()
        if len(failed):
            statuses = ", ".join(f"{count:,} {status}" for status, count in failed.items())
            lines.append(f"{target} cannot win: {statuses}.")
        doubted = own[(own["status"] == "ok") & (own["result_warnings"] != "")]
        for warnings, alike in doubted.groupby("result_warnings"):
            lines.append(
                f"{target} has the warning {' and '.join(str(warnings).split())} on {listing(case_labels(alike))}."
            )
        if not totals.empty and target not in totals.index:
            own = own[is_layer(own)]
            mean = math.exp(own["speedup"].map(math.log).mean())
            gain = "" if math.isnan(mean) else f", at {times(mean)} the speed of {ranking.baseline} (geometric mean)"
            lines.append(f"{target} has no total: it timed {own['median_us'].count():,} of {len(cases):,} cases{gain}.")
    if not totals.empty and ranking.baseline not in totals.index:
        lines.append(f"There are no speed-ups, since {ranking.baseline} timed none of these cases.")
    for key in ("cache", "timer"):
        timed = rows[rows["median_us"].notna() & (rows[key] != "")]
        if timed[key].nunique() > 1:
            kinds = [f"{kind} ({listing(list(part.unique()))})" for kind, part in timed.groupby(key)["target"]]
            lines.append(f"The {key} differs: {'; '.join(kinds)}.")
    return lines
