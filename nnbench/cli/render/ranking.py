"""Puts one run's standings into words and tables."""

import math

import pandas as pd

from nnbench.analysis.labels import case_labels
from nnbench.analysis.ranking import Standing
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.text import counted, duration

_LEAST_NAME_WIDTH = 24
_CELL_WIDTH = 17


def times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def standing_blocks(standing: Standing, width: int | None) -> list[Block]:
    """With a `width`, in as many tables as it takes to fit."""
    cases, totals = standing.cases, standing.totals
    targets = sorted(standing.rows["target"].unique(), key=lambda target: target != standing.baseline)
    shown = standing.rows[standing.rows["number"] < MOST_ROWS]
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
        names += [["total", ""], ["geometric mean", ""]]
        for target, total in totals.iterrows():
            won = target == standing.winner and len(totals) > 1
            cells[len(listed), target] = _cell(total["median_us"], total["speedup"], won)
            cells[len(listed) + 1, target] = times(total["geomean"]) + " "
    step = max(1, (width - _LEAST_NAME_WIDTH) // _CELL_WIDTH) if width else len(targets)
    blocks: list[Block] = []
    for page in (targets[start : start + step] for start in range(0, len(targets), step)):
        rows = [[*name, *(cells.get((number, target), "") for target in page)] for number, name in enumerate(names)]
        blocks.append(Table([standing.workload, "n", *(f"{each} " for each in page)], rows, range(1, len(page) + 2)))
    if len(cases) > MOST_ROWS:
        blocks.append(f"The first {MOST_ROWS} of {len(cases):,} cases are shown; -o FILE.csv has them all.")
    if shown["speedup"].notna().any():
        blocks.append(f"Median times, and speed-ups over {standing.baseline}; * fastest. Totals weigh each case by n.")
    return [*blocks, answer(standing), *remarks(standing)]


def _cell(time: float, speedup: float, fastest: bool) -> str:
    return f"{duration(time)} {times(speedup):>6}".rstrip() + ("*" if fastest else " ")


def answer(standing: Standing) -> str:
    if standing.totals.empty:
        rows = standing.rows
        return f"Nothing was timed; {(rows['status'] == 'ok').sum():,} of {counted(len(rows), 'row')} passed the check."
    if standing.winner is None:
        return "No backend is fastest: each of those in the totals has a failed row."
    total, cases = standing.totals.to_dict("index")[standing.winner], standing.cases["counted"]
    text = f"Fastest correct: {standing.winner}, {duration(total['median_us'])}"
    if not cases.all():
        text += f" for {cases.sum():,} of {len(cases):,} cases"
    if standing.winner != standing.baseline and pd.notna(total["speedup"]):
        text += f", {times(total['speedup'])} the speed of {standing.baseline}"
    return f"{text}." + (f" Not clearly ahead of {listing(standing.level)}." if standing.level else "")


def remarks(standing: Standing) -> list[str]:
    """What the totals leave out, and what choosing for each layer would give."""
    rows, cases, totals, lines = standing.rows, standing.cases, standing.totals, []
    for host, total in standing.best.items():
        there = rows[(rows["host"] == host) & rows["counted"] & rows["median_us"].notna()]
        if there["target"].nunique() > 1:
            where = f" on {host}" if rows["host"].nunique() > 1 else ""
            gain = f", {times(standing.baseline_us / total)} the speed of {standing.baseline}"
            known = standing.baseline in totals.index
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
        if not totals.empty and target not in totals.index:
            mean = math.exp(own["speedup"].map(math.log).mean())
            gain = "" if math.isnan(mean) else f", at {times(mean)} the speed of {standing.baseline} (geometric mean)"
            lines.append(f"{target} has no total: it timed {own['median_us'].count():,} of {len(cases):,} cases{gain}.")
    if not totals.empty and standing.baseline not in totals.index:
        lines.append(f"There are no speed-ups, since {standing.baseline} timed none of these cases.")
    for key in ("cache", "timer"):
        timed = rows[rows["median_us"].notna() & (rows[key] != "")]
        if timed[key].nunique() > 1:
            kinds = [f"{kind} ({listing(list(part.unique()))})" for kind, part in timed.groupby(key)["target"]]
            lines.append(f"The {key} differs: {'; '.join(kinds)}.")
    return lines
