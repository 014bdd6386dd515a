"""A run's table, which sets the targets side by side on each case and in total."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nnbench.analysis.labels import labelled
from nnbench.analysis.load import load
from nnbench.analysis.ranking import Ranking, rankings
from nnbench.analysis.totals import target_names
from nnbench.analysis.warnings import shown_warnings
from nnbench.cli.render import ranking as words
from nnbench.cli.render.models import energy_text
from nnbench.cli.render.output import Block
from nnbench.cli.render.text import marked_duration, printable
from nnbench.problems.case import Case
from nnbench.results.records import PASSING

Row = dict[Any, Any]
Cells = dict[str, Row]
_Line = tuple[str, str, dict[str, Text]]
"""A title, a count if it is a case's line, and each target's cell."""

_LEAST_NAME_WIDTH = 22
_UNSTEADY = ("noisy", "drift", "contended")
_FEW_CASES = 8
_FEW_CASES_OF_ONE_OP = 30


@dataclass(frozen=True)
class Workload:
    ranking: Ranking
    rows: list[Row]
    """The ranking's rows, each with its case's `title` and its target's `place`, which names a host in full."""


def workloads_of(frame: pd.DataFrame, cases: Sequence[Case]) -> list[Workload]:
    titles = {(case.workload, case.name, case.id): printable(case.label) for case in cases}
    workloads = []
    for ranking in rankings(labelled(load(frame)), None) if len(frame) else ():
        own = ranking.rows.assign(place=target_names(ranking.rows), warnings=shown_warnings(ranking.rows))
        rows = own.astype(object).where(own.notna(), None).to_dict("records")
        for row in rows:
            row["title"] = titles[row["workload"], row["case"], row["case_id"]]
        workloads.append(Workload(ranking, rows))
    return workloads


def is_small(workloads: list[Workload]) -> bool:
    """Whether the rows themselves are the answer, as they are for a few cases or a sweep of one op."""
    ops = [op for each in workloads for op in each.ranking.cases["op"]]
    return len(ops) <= (_FEW_CASES if len(set(ops)) > 1 else _FEW_CASES_OF_ONE_OP)


def show_blocks(console: Console, blocks: Sequence[Block]) -> None:
    for block in blocks:
        if isinstance(block, str):
            console.print(printable(block))
            continue
        table = _table()
        for at, heading in enumerate(block.header):
            figure = at in block.right_aligned
            table.add_column(heading, justify="right" if figure else "left", no_wrap=figure, overflow="fold")
        for row in block.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table)
    console.print()


def _table() -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)


def show_table(console: Console, workload: Workload, every_row: bool) -> None:
    """Without `every_row`, the fastest target comes first, and its rows are counted by status and not listed."""
    ranking, cases = workload.ranking, dict[int, Cells]()
    for row in workload.rows:
        cases.setdefault(row["number"], {})[row["target"]] = row
    targets = [target for cells in sorted(cases.values(), key=len, reverse=True) for target in cells]
    if every_row:
        listed = [(_any(cells)["title"], str(_any(cells)["count"]), _cells(cells)) for cells in cases.values()]
        lines = listed + _totals(ranking)
    else:
        targets = [*ranking.leader.totals.index, *targets]
        lines = _totals(ranking) + _energies(ranking) + _statuses(workload.rows)
    for page in _pages(list(dict.fromkeys(targets)), [cells for _, _, cells in lines], console.width):
        table = _table()
        table.add_column(Text(printable(ranking.workload)), overflow="fold")
        if every_row:
            table.add_column("n", justify="right", no_wrap=True)
        for target, width in page.items():
            table.add_column(Text(printable(target)), justify="right", overflow="fold", width=width)
        for at, (title, count, cells) in enumerate(lines):
            if every_row and at == len(cases):
                table.add_row()
            if every_row or cells.keys() & page.keys():
                texts = (cells.get(target, Text()) for target in page)
                table.add_row(Text(title), *[count] * every_row, *texts, style="bold" * (every_row and not count))
        console.print(table)
        console.print()


def _totals(ranking: Ranking) -> list[_Line]:
    lines = []
    for part in words.totalled(ranking):
        totals = {str(name): _marked(each, name == part.starred) for name, each in part.totals.to_dict("index").items()}
        lines.append((printable(words.total_name(part)), "", totals))
    return lines


def _energies(ranking: Ranking) -> list[_Line]:
    lines = []
    for part in words.totalled(ranking):
        rows = part.rows[part.rows["counted"] & part.rows["target"].isin(part.totals.index)]
        sums = (rows["energy_j"] * rows["count"]).groupby(rows["target"]).agg(lambda own: own.sum(skipna=False))
        cells = {str(target): _padded(energy_text(joules)) for target, joules in sums.dropna().items()}
        lines.append((printable(f"energy {part.setting}".rstrip()), "", cells))
    return lines


def _statuses(rows: list[Row]) -> list[_Line]:
    counts: dict[str, Counter[str]] = {"ok": Counter()}
    for row in rows:
        status = "fragile" if row["status"] == "ok" and not row["correct"] else row["status"]
        counts.setdefault(status, Counter())[row["target"]] += 1
    return [
        (f"rows {status}", "", {target: _padded(f"{n:,}", _style(status)) for target, n in own.items()})
        for status, own in counts.items()
    ]


def legend(ranking: Ranking, every_row: bool) -> str:
    """Explains the marks that the table has, and what its totals cover."""
    rows, parts = ranking.rows, [part for part in ranking.parts if len(part.totals)]
    listed = rows if every_row else rows[:0]
    marks = {
        "These are median times.": parts,
        words.STAR: listed["clearly_fastest"].any() or any(part.starred for part in parts),
        "~ marks an unsteady one.": listed["warnings"].str.contains("|".join(_UNSTEADY)).any(),
        "! marks a result that is in doubt.": listed["result_warnings"][listed["status"] == "ok"].any(),
        words.UNCHECKED: words.has_unchecked_time(ranking),
        words.WEIGHTS: parts and (rows["count"] > 1).any(),
    }
    lines = [text for text, shown in marks.items() if shown]
    lines += words.for_each_setting(ranking, lambda part: _covered(part) + words.about_the_model(part))
    if not every_row:
        lines += words.for_each_setting(ranking, _partly_timed)
    return " ".join(lines + words.differing(rows, "cache") + words.excluded_settings(ranking))


def _partly_timed(ranking: Ranking) -> list[str]:
    """A target with too few times for a total would otherwise show none, as a kernel for one of a network's ops."""
    rows, totals = ranking.rows, ranking.totals
    timed = rows["target"][rows["median_us"].notna()].unique() if len(totals) else ()
    return [line for target in timed for line in words.no_total(ranking, target, ranking.leading_target)]


def _covered(ranking: Ranking) -> list[str]:
    layers, covered = len(ranking.layers), ranking.cases["counted"].sum()
    return [f"Totals are over the {covered} of {layers} cases that each of them timed."] * int(0 < covered < layers)


def _any(cells: Cells) -> Row:
    return next(iter(cells.values()))


def _cells(cells: Cells) -> dict[str, Text]:
    texts = {}
    for target, row in cells.items():
        doubt = Text("!" if row["status"] == "ok" and row["result_warnings"] else "", "bold yellow")
        if row["median_us"]:
            unsteady = any(warning in _UNSTEADY for warning in (row["warnings"] or "").split())
            text = Text("~" if unsteady else "") + _marked(row, row["clearly_fastest"])
        else:
            text = Text(row["status"], _style(row["status"]))
        texts[target] = Text.assemble(doubt, text)
    return texts


def _style(status: str) -> str:
    return "" if status in PASSING else "bold red"


def _marked(row: Row, fastest: bool) -> Text:
    time = marked_duration(row["median_us"], row["status"])
    return Text(time + "*", "bold green") if fastest else _padded(time)


def _padded(text: str, style: str = "") -> Text:
    """Leaves room for a star, with a no-break space since rich would trim another."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(text + "\xa0".encode(encoding, "ignore").decode(encoding), style)


def _pages(targets: list[str], body: list[dict[str, Text]], columns: int) -> list[dict[str, int]]:
    """Targets and their widths, in as many tables as it takes to fit the terminal."""
    pages: list[dict[str, int]] = [{}]
    for target in targets:
        width = max(8, min(14, max(map(len, target.split()))), *(len(cells.get(target, "")) for cells in body))
        if pages[-1] and _LEAST_NAME_WIDTH + sum(each + 2 for each in (*pages[-1].values(), width)) > columns:
            pages.append({})
        pages[-1][target] = width
    return pages
