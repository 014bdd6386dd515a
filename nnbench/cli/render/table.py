"""What the end of a run shows: the answer, the costliest layers, cases against targets, and what went wrong."""

import sys
from collections import Counter
from collections.abc import Sequence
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
from nnbench.analysis.warnings import RESULT_ADVICE, shown_warnings
from nnbench.cli.render import ranking as words
from nnbench.cli.render.models import model_blocks, token_blocks
from nnbench.cli.render.output import Block, listing
from nnbench.cli.render.text import counted, marked_duration, printable
from nnbench.measure.summary import ADVICE
from nnbench.problems.case import Case
from nnbench.results.records import COMPLETED, PASSING

Row = dict[Any, Any]
Cells = dict[str, Row]

_LEAST_NAME_WIDTH = 22
_UNSTEADY = ("noisy", "drift", "contended")
_MOST_REASONS = 20


def show_tables(console: Console, frame: pd.DataFrame, cases: Sequence[Case], final: bool) -> list[Row]:
    """Prints a table for each workload, and returns the rows that they show."""
    titles = {(case.workload, case.name, case.id): printable(case.label) for case in cases}
    rows: list[Row] = []
    found = rankings(labelled(load(frame)), None) if len(frame) else []
    for ranking in found:
        own = ranking.rows.assign(place=target_names(ranking.rows), warnings=shown_warnings(ranking.rows))
        cases_cells: dict[int, Cells] = {}
        for row in own.astype(object).where(own.notna(), None).to_dict("records"):
            row["title"] = titles[row["workload"], row["case"], row["case_id"]]
            cases_cells.setdefault(row["number"], {})[row["target"]] = row
            rows.append(row)
        if final:
            _lead(console, ranking, several=frame["workload"].nunique() > 1)
        _show_workload(console, ranking, list(cases_cells.values()))
        if final:
            _explain(console, ranking)
    _show_blocks(console, token_blocks(found) if final else ())
    return rows


def show_results(frame: pd.DataFrame, cases: Sequence[Case]) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    rows = show_tables(console, frame, cases, final=True)
    _show_warnings(console, rows)
    _show_reasons(console, "Notes", [row for row in rows if row["status"] == "ok" and row["message"]])
    _show_reasons(console, "Unsupported", [row for row in rows if row["status"] == "unsupported"])
    _show_reasons(console, "Unchecked", [row for row in rows if row["status"] == "unchecked"])
    _show_reasons(console, "Failed", [row for row in rows if row["status"] not in (*PASSING, *COMPLETED)])
    statuses = Counter(row["status"] for row in rows).most_common()
    doubts = Counter(name for row in rows if row["status"] == "ok" for name in row["result_warnings"].split())
    tally = ", ".join(f"{n:,} {status}" for status, n in statuses)
    warned = ", ".join(f"{n:,} {name}" for name, n in doubts.items())
    console.print(f"{counted(len(rows), 'row')}: {tally}" + (f"; of those that are ok, {warned}" if warned else ""))


def _lead(console: Console, ranking: Ranking, several: bool) -> None:
    console.print(printable(f"{ranking.workload}: " * several + words.answer(ranking)), style="bold")
    _show_blocks(console, [*model_blocks(ranking), *words.costliest_blocks(ranking)])


def _show_blocks(console: Console, blocks: Sequence[Block]) -> None:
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


def _show_workload(console: Console, ranking: Ranking, cases: list[Cells]) -> None:
    targets = list(dict.fromkeys(target for cells in sorted(cases, key=len, reverse=True) for target in cells))
    body = [(_any(cells)["title"], str(_any(cells)["count"]), _cells(cells)) for cells in cases]
    for part in words.totalled(ranking):
        totals = {str(name): _marked(each, name == part.starred) for name, each in part.totals.to_dict("index").items()}
        body.append((printable(words.total_name(part)), "", totals))
    for page in _pages(targets, [cells for _, _, cells in body], console.width):
        table = _table()
        table.add_column(Text(printable(ranking.workload)), overflow="fold")
        table.add_column("n", justify="right", no_wrap=True)
        for target, width in page.items():
            table.add_column(Text(printable(target)), justify="right", overflow="fold", width=width)
        for at, (title, count, cells) in enumerate(body):
            if at == len(cases):
                table.add_row()
            texts = (cells.get(target, Text()) for target in page)
            table.add_row(Text(title), count, *texts, style="" if count else "bold")
        console.print(table)
        console.print()


def _explain(console: Console, ranking: Ranking) -> None:
    rows, parts = ranking.rows, [part for part in ranking.parts if len(part.totals)]
    marks = {
        "These are median times.": parts,
        words.STAR: rows["clearly_fastest"].any() or any(part.starred for part in parts),
        "~ marks an unsteady one.": rows["warnings"].str.contains("|".join(_UNSTEADY)).any(),
        "! marks a result that is in doubt.": rows["result_warnings"][rows["status"] == "ok"].any(),
        words.UNCHECKED: words.has_unchecked_time(ranking),
        words.WEIGHTS: parts and (rows["count"] > 1).any(),
    }
    lines = [text for text, shown in marks.items() if shown]
    lines += words.for_each_setting(ranking, lambda part: _covered(part) + words.about_the_model(part))
    lines += words.differing(rows, "cache")
    if lines:
        console.print(printable(" ".join(lines + words.excluded_settings(ranking))))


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
            text = Text(row["status"], "" if row["status"] in PASSING else "bold red")
        texts[target] = Text.assemble(doubt, text)
    return texts


def _marked(row: Row, fastest: bool) -> Text:
    time = marked_duration(row["median_us"], row["status"])
    # The space that keeps the others in line is a no-break one, or rich would trim it.
    pad = "\xa0".encode(sys.stdout.encoding or "utf-8", "ignore").decode(sys.stdout.encoding or "utf-8")
    return Text(time + "*", "bold green") if fastest else Text(time + pad)


def _pages(targets: list[str], body: list[dict[str, Text]], columns: int) -> list[dict[str, int]]:
    """Targets and their widths, in as many tables as it takes to fit the terminal."""
    pages: list[dict[str, int]] = [{}]
    for target in targets:
        width = max(8, min(14, max(map(len, target.split()))), *(len(cells.get(target, "")) for cells in body))
        if pages[-1] and _LEAST_NAME_WIDTH + sum(each + 2 for each in (*pages[-1].values(), width)) > columns:
            pages.append({})
        pages[-1][target] = width
    return pages


def _show_warnings(console: Console, rows: list[Row]) -> None:
    errors = Console(stderr=True, highlight=False, markup=False, emoji=False, width=console.width)
    for warning, advice in (RESULT_ADVICE | ADVICE).items():
        if places := [row["place"] for row in rows if warning in (row["warnings"] or "").split()]:
            where = printable(listing(list(dict.fromkeys(places)), 3))
            errors.print(f"{warning} ({counted(len(places), 'row')} on {where}): {advice}")


def _show_reasons(console: Console, title: str, rows: list[Row]) -> None:
    alike: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        alike.setdefault((printable(row["place"]), row["status"], row["message"]), []).append(row)
    if alike:
        console.print(f"{title}:")
    for (target, status, message), group in list(alike.items())[:_MOST_REASONS]:
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        said = printable(message if status == "ok" else f"{status}: {message}")
        console.print(f"  {group[0]['title']}{more} on {target}: {said}", soft_wrap=True)
    if len(alike) > _MOST_REASONS:
        console.print(f"  and {len(alike) - _MOST_REASONS} more, in the CSV's message column")
