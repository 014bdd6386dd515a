"""Puts a history's changes into words and tables."""

import math
from typing import Any

from nnbench.analysis.history import History
from nnbench.analysis.labels import case_labels
from nnbench.cli.render.changes import LONGEST_NOTE, verdict_counts
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.text import counted, duration

_HEADER = ["case", "backend", "before", "after", "ratio", "verdict"]


def history_blocks(history: History) -> list[Block]:
    """The changes are under the run that first had them, the latest first."""
    changes, several = history.changes, history.series["workload"].nunique() > 1
    names = case_labels(changes)
    if several:
        names = [f"{workload}: {name}" for workload, name in zip(changes["workload"], names, strict=True)]
    shown = changes.assign(name=names).sort_values("run", ascending=False, kind="stable")[:MOST_ROWS]
    blocks: list[Block] = list(summary(history))
    for _, own in shown.groupby("run", sort=False):
        rows = own.to_dict("records")
        causes = list(dict.fromkeys(part for row in rows for part in row["differences"].split("; ") if part))
        when = f" ({rows[0]['started'][:10]})" if rows[0]["started"] else ""
        listed = listing(causes, 6, "; ")
        what = f"What changed then: {listed}." if causes else "Nothing that nnbench records changed then."
        heading = f"First in {rows[0]['first_run']}{when}. {what}"
        blocks += ["", heading, Table(_HEADER, list(map(_cells, rows)), range(2, 5))]
        notes = own[own["note"] != ""].groupby(["verdict", "note"], sort=False)["name"]
        for (verdict, note), alike in notes:
            blocks.append(f"{verdict} ({listing(list(alike), 3)}): {str(note)[:LONGEST_NOTE]}")
    if len(changes) > MOST_ROWS:
        blocks.append(f"The latest {MOST_ROWS} of {len(changes):,} changes are shown; -o FILE.csv has them all.")
    if count := history.passing_failures:
        blocks.append(f"{counted(count, 'failure')} lasted for one run only; -o FILE.html shows where.")
    return [*blocks, *remarks(history)]


def _cells(row: dict[Any, Any]) -> list[str]:
    timed = not math.isnan(row["ratio"])
    figures = [duration(row["before_us"]), duration(row["after_us"]), f"{row['ratio']:.3f}"] if timed else [""] * 3
    return [row["name"], row["target"], *figures, verdict(row)]


def verdict(change: dict[Any, Any]) -> str:
    return str(change["verdict"]) + ("" if change["stands"] else ", since undone")


def change_sentence(change: dict[Any, Any]) -> str:
    ratio = "" if math.isnan(change["ratio"]) else f", at {change['ratio']:.3f} times the time"
    details = "; ".join(filter(None, [change["note"], change["differences"]]))
    return f"From {change['first_run']}: {verdict(change)}{ratio}" + (f" ({details})." if details else ".")


def summary(history: History) -> list[str]:
    changes, removed = history.changes, history.regressions["verdict"] == "removed"
    standing = len(set(history.regressions["series"]) - set(history.regressions["series"][removed]))
    size = f"{counted(len(history.runs.paths), 'run')} of {counted(len(history.series), 'row')}"
    tally = verdict_counts(changes["verdict"])
    text = f"{size} have {counted(len(changes), 'change')}: {tally}." if tally else f"{size} have no lasting change."
    if standing:
        text += f" {counted(standing, 'row')} {'is' if standing == 1 else 'are'} still slower or broken."
    return [*(f"{line}." for line in history.runs.unfinished), text]


def remarks(history: History) -> list[str]:
    series, lines = history.series, list(history.runs.notes)
    if series["noise"].isna().all():
        return [*lines, "No lasting change in time could have been found, since no row was timed in three runs."]
    for target, own in series[series["noise"].notna()].groupby("target", sort=False):
        noise, least = own["noise"].median(), own["detectable"].median() - 1
        found = f"so a change of {least:.0%} would be found within four" if least < 9 else "and has too few to judge by"
        lines.append(f"{target}: a typical row varies by {noise:.1%} between runs, {found}.")
    return lines
