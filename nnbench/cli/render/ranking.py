"""Puts one run's rankings into words and tables."""

import math
from collections.abc import Callable
from itertools import takewhile

import pandas as pd

from nnbench.analysis.labels import case_labels
from nnbench.analysis.load import unfinished
from nnbench.analysis.ranking import Ranking
from nnbench.analysis.shapes import shapes_of
from nnbench.analysis.totals import is_layer
from nnbench.cli.render.models import model_blocks
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.text import counted, duration, figure, marked_duration
from nnbench.problems.coverage import ENOUGH, percent
from nnbench.results.records import COMPLETED

_LEAST_NAME_WIDTH = 24
_CELL_WIDTH = 17
COSTLIEST = 5
STAR = "* marks one that is clearly the fastest."
UNCHECKED = "? marks an unchecked time: no check could tell a right result from a wrong one."
WEIGHTS = "A total counts each case n times."


def times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def ranking_blocks(ranking: Ranking, width: int | None) -> list[Block]:
    """With a `width`, the targets are spread over as many tables as it takes to fit."""
    cases = ranking.cases
    targets = sorted(ranking.rows["target"].unique(), key=lambda target: target != ranking.baseline)
    shown = ranking.rows[ranking.rows["number"] < MOST_ROWS]
    cells = {
        (number, target): status if math.isnan(time) else _cell(time, status, speedup, starred)
        for number, target, status, time, speedup, starred in zip(
            *(shown[key].tolist() for key in ("number", "target", "status", "median_us", "speedup", "clearly_fastest")),
            strict=True,
        )
    }
    listed = cases[:MOST_ROWS]
    names = [[label, str(count)] for label, count in zip(case_labels(listed), listed["count"], strict=True)]
    for part in totalled(ranking):
        for target, total in part.totals.iterrows():
            starred = target == part.starred
            cells[len(names), target] = _cell(total["median_us"], total["status"], total["speedup"], starred)
            cells[len(names) + 1, target] = times(total["geomean"]) + " "
        names += [[total_name(part), ""], ["geometric mean", ""]]
    step = max(1, (width - _LEAST_NAME_WIDTH) // _CELL_WIDTH) if width else len(targets)
    blocks: list[Block] = ["", answer(ranking), *model_blocks(ranking), *costliest_blocks(ranking)]
    for page in (targets[start : start + step] for start in range(0, len(targets), step)):
        rows = [[*name, *(cells.get((number, target), "") for target in page)] for number, name in enumerate(names)]
        blocks.append(Table([ranking.workload, "n", *(f"{each} " for each in page)], rows, range(1, len(page) + 2)))
    if len(cases) > MOST_ROWS:
        blocks.append(f"The first {MOST_ROWS} of {len(cases):,} cases are shown; -o FILE.csv has them all.")
    if shown["speedup"].notna().any():
        blocks.append(f"These are median times, and speed-ups over {ranking.baseline}. {STAR} {WEIGHTS}")
    return [*blocks, *remarks(ranking)]


def _cell(time: float, status: str, speedup: float, starred: bool) -> str:
    return f"{marked_duration(time, status)} {times(speedup):>6}".rstrip() + ("*" if starred else " ")


def totalled(ranking: Ranking) -> list[Ranking]:
    """The parts whose totals are worth a line. A setting of one case would only repeat that case's."""
    return [part for part in ranking.parts if len(part.totals) and not (part.setting and len(part.cases) == 1)]


def costliest_blocks(ranking: Ranking, most: int = COSTLIEST) -> list[Block]:
    part = ranking.leader
    if not most or len(rows := part.costliest) < 2:
        return []
    top, target = rows[:most], rows["target"].iloc[0]
    names = [
        " ".join(word for word in name.split(" ") if word not in part.setting.split()) for name in case_labels(top)
    ]
    columns = names, top["op"], shapes_of(top), top["count"], top["median_us"], top["status"], top["share"]
    lines = [
        [name, op, shape, str(count), marked_duration(time, status), f"{share:.0%}"]
        for name, op, shape, count, time, status, share in zip(*columns, strict=True)
    ]
    heading = f"The costliest layers on {target}{part.setting and f' with {part.setting}'}:"
    return ["", heading, Table(["layer", "op", "shape", "n", "time", "share"], lines, range(3, 6))]


def answer(whole: Ranking) -> str:
    ranking, rows = whole.leader, whole.rows
    if lines := unfinished(rows):
        return f"No backend is named fastest, since {lines[0]}."
    if all(part.ranked_times.empty for part in whole.parts):
        return f"Nothing was timed; {rows['correct'].sum():,} of {counted(len(rows), 'row')} passed the check."
    if ranking.only_estimated:
        return f"No backend is named fastest, since none ran the model itself.{_estimate(ranking)}"
    if ranking.winner is None:
        among = "in the totals" if ranking.models.empty else "that ran the model"
        return f"No backend is fastest: each of those {among} has a row that failed, or is unchecked or fragile."
    total, cases = ranking.ranked_times.to_dict("index")[ranking.winner], ranking.layers["counted"]
    text = f"Fastest correct: {ranking.winner}{ranking.setting and f' with {ranking.setting}'}, "
    text += duration(total["median_us"])
    if not ranking.models.empty:
        text += " for the whole model"
    elif not cases.all():
        text += f" for {cases.sum():,} of {len(cases):,} cases"
    if whole.baseline_chosen and ranking.winner != ranking.baseline and pd.notna(total["speedup"]):
        text += f", {times(total['speedup'])} the speed of {ranking.baseline}"
    elif ranking.runner_up:
        name, time = ranking.runner_up
        text += f", {times(time / total['median_us'])} the speed of the runner-up, {name}"
    text += "." + (f" Not clearly ahead of {listing(ranking.tied, 3)}." if ranking.tied else "")
    if ranking.models.empty:
        return text
    text += f" The model ran on {listing(list(ranking.models.index), len(ranking.models))}."
    barred = list(takewhile(lambda each: each != ranking.winner, ranking.models.index))
    return text + (f" A row that is not correct rules out {listing(barred)}." if barred else "")


def _estimate(ranking: Ranking) -> str:
    if ranking.coverage_unknown or ranking.coverage < ENOUGH:
        share = "an unknown share" if ranking.coverage_unknown else f"under {percent(ENOUGH)}"
        return f" The sums of layers cover {share} of the model."
    if ranking.correct.empty:
        return ""
    target, least = ranking.correct.index[0], ranking.correct["median_us"].iloc[0]
    tokens = (ranking.rows["step_batch"] * ranking.rows["step_tokens"]).max()
    rate = f", or {figure(tokens / least * 1e6)} tokens/s" if tokens > 0 else ""
    return f" As an estimate, its layers sum to {duration(least)} on {target}{rate}."


def total_name(ranking: Ranking) -> str:
    name = f"sum of layers ({percent(ranking.coverage)})" if ranking.coverage >= 0 else "total"
    name = "sum of layers (unknown coverage)" if ranking.coverage_unknown else name
    return f"{name} {ranking.setting}".rstrip()


def total_scope(ranking: Ranking) -> str:
    layers = ranking.layers
    own = layers[layers["counted"]]
    cases = f"{len(own):,} of " * (len(own) < len(layers)) + counted(len(layers), "case")
    return cases + (f", run {own['count'].sum():,} times in all" if own["count"].sum() > len(own) else "")


def total_types(ranking: Ranking) -> str:
    return listing([each for each in ranking.layers["dtype"][ranking.layers["counted"]].unique() if each])


def for_each_setting(ranking: Ranking, say: Callable[[Ranking], list[str]]) -> list[str]:
    """What holds for every setting is said once."""
    said = [(part.setting, say(part)) for part in ranking.parts]
    common = [line for line in said[0][1] if all(line in lines for _, lines in said)]
    return common + [f"{setting}: {line}" for setting, lines in said for line in lines if line not in common]


def excluded_settings(ranking: Ranking) -> list[str]:
    comparable = {part.setting for part in ranking.comparable}
    others = [part.setting for part in ranking.settings if part.winner and part.setting not in comparable]
    return [f"These settings cover other layers, and so cannot win: {listing(others)}."] if others else []


def about_the_model(ranking: Ranking) -> list[str]:
    """How much of an imported model the totals stand for."""
    lines, omitted = [], "; ".join(filter(None, ranking.rows["left_out"].unique()))
    totals = not ranking.totals.empty
    if ranking.coverage_unknown and totals:
        lines.append(f"The sums of layers cover an unknown share of the model's work{omitted and f': {omitted}'}.")
    elif ranking.coverage >= 0 and totals:
        lines.append(
            f"The sums of layers are estimates, which cover about {percent(ranking.coverage)} of the model's work."
            + (omitted and f" These have no case: {omitted}.")
        )
    return lines


def remarks(ranking: Ranking) -> list[str]:
    return [
        *[UNCHECKED] * has_unchecked_time(ranking),
        *for_each_setting(ranking, _remarks),
        *excluded_settings(ranking),
    ]


def has_unchecked_time(ranking: Ranking) -> bool:
    return bool(ranking.rows["median_us"][ranking.rows["status"] == "unchecked"].notna().any())


def _remarks(ranking: Ranking) -> list[str]:
    """What the totals leave out, and what choosing for each layer would give."""
    rows, cases, totals, lines = ranking.rows, ranking.layers, ranking.totals, about_the_model(ranking)
    for host, total in ranking.best.items():
        there = rows[(rows["hosts"] == host) & rows["counted"] & rows["correct"]]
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
        failed = own["status"][~own["correct"] & (own["status"] != "unsupported")]
        failed = failed.replace("ok", "fragile").value_counts()
        if len(failed):
            statuses = ", ".join(f"{count:,} {status}" for status, count in failed.items())
            lines.append(f"{target} cannot win: {statuses}.")
        doubted = own[own["status"].isin(COMPLETED) & (own["result_warnings"] != "")]
        for warnings, alike in doubted.groupby("result_warnings"):
            lines.append(
                f"{target} has the warning {' and '.join(str(warnings).split())} on {listing(case_labels(alike))}."
            )
        lines += no_total(ranking, str(target), ranking.baseline)
    if not totals.empty and ranking.baseline not in totals.index:
        lines.append(f"There are no speed-ups, since {ranking.baseline} timed none of these cases.")
    return lines + differing(rows, "cache") + differing(rows, "timer")


def no_total(ranking: Ranking, target: str, rival: str) -> list[str]:
    """Says how a target that has no total fares against the rival, on the cases that both timed."""
    layers = ranking.rows[is_layer(ranking.rows)]
    own, other = (layers[layers["target"] == each].set_index("number")["median_us"] for each in (target, rival))
    if ranking.totals.empty or target in ranking.totals.index or own.empty:
        return []
    mean = math.exp((other / own).map(math.log).mean())
    gain = "" if math.isnan(mean) else f", at {times(mean)} the speed of {rival} (geometric mean)"
    return [f"{target} has no total: it timed {own.count():,} of {len(ranking.layers):,} cases{gain}."]


def differing(rows: pd.DataFrame, key: str) -> list[str]:
    timed = rows[rows["median_us"].notna() & (rows[key] != "")]
    kinds = [f"{kind} ({listing(list(part.unique()))})" for kind, part in timed.groupby(key)["target"]]
    return [f"The {key} differs: {'; '.join(kinds)}."] * (len(kinds) > 1)
