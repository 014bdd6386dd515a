"""Puts the changes between two runs into words and tables."""

import math
from typing import Any

import pandas as pd

from nnbench.analysis.changes import Changes
from nnbench.analysis.gate import too_noisy
from nnbench.analysis.verdicts import VERDICTS
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.ranking import UNCHECKED
from nnbench.cli.render.text import counted, marked_duration
from nnbench.problems.coverage import percent
from nnbench.stats.ratios import CONFIDENCE

NOISE_ADVICE = {
    "compare": "stop other work, add --rounds to both runs, or use `nnbench ab`",
    "ab": "stop other work, or raise --budget",
    "history": "stop other work, and add --rounds or more runs",
}
_HEADER = ["case", "backend", "before", "after", "ratio", "interval", "verdict"]
_MOST_NOTES = 20
LONGEST_NOTE = 200
_SCREENFUL = 30
_MOST_SHOWN = 9.0
"""A tenfold slowdown. Larger figures only say that there were too few rounds."""


def change_blocks(changes: Changes, markdown: bool) -> list[Block]:
    """The answer comes first. In a terminal it comes last too, if the tables have pushed it out of sight."""
    rows = changes.rows
    rows = rows.assign(rank=rows["verdict"].map(VERDICTS.index), size=-(rows["ratio"].map(math.log).abs()))
    pressing = (rows["scope"] == "total") | (rows["rank"] < VERDICTS.index("unsure"))
    pressing |= ~rows["after_status"].isin(("ok", "unsupported", ""))
    several = rows["workload"].nunique() > 1
    news = rows[pressing].sort_values(["rank", "size"])[:MOST_ROWS]
    rest = rows[~pressing].sort_values("rank", kind="stable")[: MOST_ROWS - len(news)]
    tables = [
        Table(_HEADER, [_cells(row, several) for row in part.to_dict("records")], range(2, 6), folded)
        for part, folded in ((news, ""), (rest, f"{counted(len(rest), 'row')} with no clear change"))
        if len(part)
    ]
    notes = [*_notes(rows.sort_values("rank", kind="stable"), several), *remarks(changes)]
    if len(rows) > MOST_ROWS:
        notes.insert(0, f"The {MOST_ROWS} most pressing of {len(rows):,} rows are shown; -o FILE.csv has them all.")
    verdict = answer(changes)
    if markdown or len(rows) <= _SCREENFUL:
        return [*verdict, *tables, *notes]
    return [*verdict, *reversed(tables), *notes, "", *verdict]


def answer(changes: Changes) -> list[str]:
    return [*noise_warnings(changes), *(f"{line}." for line in changes.unfinished), _summary(changes)]


def noise_warnings(changes: Changes) -> list[str]:
    if (rows := changes.rows[too_noisy(changes)]).empty:
        return []
    cases = rows[rows["scope"] == "case"]
    least = (cases if len(cases) else rows)["detectable"].astype(float).fillna(math.inf).median() - 1
    where = f"{len(cases):,} of {counted(changes.matched, 'row')}" if len(cases) else counted(len(rows), "total")
    size = f"it would typically take {least:.0%} to show" if least < _MOST_SHOWN else "hardly any slowdown would show"
    fix = f"{NOISE_ADVICE[changes.method][0].upper()}{NOISE_ADVICE[changes.method][1:]}."
    return [f"This comparison could not have seen a slowdown of {changes.threshold:g}% in {where}, where {size}. {fix}"]


def remarks(changes: Changes) -> list[str]:
    differing = [f"{key} differs: {listing(values, 3)}" for key, values in changes.differences.items()]
    rows = changes.rows
    if keys := list(dict.fromkeys(" ".join(rows["incomparable"]).split())):
        differing.append(f"Rows that differ in {' or '.join(keys)} are no evidence for a gate, whatever their verdict.")
    unchecked = any(rows[f"{side}_us"][rows[f"{side}_status"] == "unchecked"].any() for side in ("before", "after"))
    return [*differing, *[UNCHECKED] * unchecked, *_sensitivity(changes)]


def row_name(row: dict[Any, Any], stable: bool = False) -> str:
    """A `stable` name leaves out what a total covers, which may change from run to run."""
    if row["scope"] != "total":
        return f"{row['case']} {row['point']}".strip()
    if stable:
        return "total" + "".join(row["point"].partition(" with ")[1:])
    if row["coverage"] >= 0:
        return f"total of {row['point']} ({percent(row['coverage'])} of the model)"
    return f"total of {row['point']}" + " (unknown coverage)" * (row["work_unknown"] is True)


def _name(row: dict[Any, Any], several: bool) -> str:
    return f"{row['workload']}: {row_name(row)}" if several else row_name(row)


def _cells(row: dict[Any, Any], several: bool) -> list[str]:
    sides = [
        status if math.isnan(time) else marked_duration(time, status)
        for time, status in ((row[f"{side}_us"], row[f"{side}_status"]) for side in ("before", "after"))
    ]
    ratio = "" if math.isnan(row["ratio"]) else f"{row['ratio']:.3f}"
    interval = "" if math.isnan(row["ratio_low"]) else f"{row['ratio_low']:.3f} to {row['ratio_high']:.3f}"
    return [_name(row, several), row["target"], *sides, ratio, interval, row["verdict"]]


def _notes(rows: pd.DataFrame, several: bool) -> list[str]:
    groups = rows[rows["note"] != ""].groupby(["verdict", "note"], sort=False)
    lines = []
    for _, ((verdict, note), alike) in zip(range(_MOST_NOTES), groups, strict=False):
        first = alike[:1].to_dict("records")[0]
        which = f"{_name(first, several)} on {first['target']}" if len(alike) == 1 else counted(len(alike), "row")
        lines.append(f"{verdict} ({which}): {str(note)[:LONGEST_NOTE]}")
    if groups.ngroups > _MOST_NOTES:
        lines.append(f"And {groups.ngroups - _MOST_NOTES:,} more notes, which -o FILE.csv has.")
    return lines


def _sensitivity(changes: Changes) -> list[str]:
    tested = changes.rows[changes.rows["detectable"].notna()]
    if tested.empty:
        return ["No slowdown could have been detected: no pair was timed in several rounds."] if changes.matched else []
    lines = [
        f"Ratios are of time, after over before; the threshold is {changes.threshold:g}%. "
        f"Each end of the intervals holds at {CONFIDENCE:.0%} for all rows at once."
    ]
    for _, (target, own) in zip(range(_MOST_NOTES), tested.groupby("target", sort=False), strict=False):
        least = own.groupby("scope")["detectable"].median()
        drift, limit = own["drift"].median(), own["drift_limit"].median()
        sizes = [f"of {_size(least['case'])} in a typical case"] if "case" in least else []
        if "total" in least:
            sizes.append(f"of {_size(least['total'] / max(drift, 1) * limit)} in the whole run")
        line = f"{target}: could detect a slowdown {', and '.join(sizes)}"
        if abs(drift - 1) >= 0.01:
            line += f"; the {drift - 1:+.0%} that its device's rows share may be drift"
        lines.append(f"{line}.")
    return lines


def _size(ratio: float) -> str:
    return f"{ratio - 1:.0%}" if ratio - 1 < _MOST_SHOWN else f"over {_MOST_SHOWN:.0%}"


def _summary(changes: Changes) -> str:
    if not changes.matched:
        return "Nothing matched: the files share no case on one backend, device and implementation."
    parts = []
    for scope, noun in (("case", "row"), ("total", "total")):
        if len(verdicts := changes.rows["verdict"][changes.rows["scope"] == scope]):
            parts.append(f"{counted(len(verdicts), noun)}: {verdict_counts(verdicts)}.")
    return " ".join(parts)


def verdict_counts(verdicts: "pd.Series[str]") -> str:
    counts = verdicts.value_counts()
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if verdict in counts)
