"""The table at the end of a run: cases against targets, totals, and what went wrong."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nnbench.cli.render.text import counted, duration, printable
from nnbench.measure.summary import ADVICE
from nnbench.ops.case import Case
from nnbench.results.records import PASSING

Row = dict[Any, Any]
Cells = dict[str, Row]
"""A case's rows, by target."""

_LEAST_NAME_WIDTH = 22
_UNSTEADY = ("noisy", "drift")
_MOST_REASONS = 20


def show_results(frame: pd.DataFrame, cases: Sequence[Case]) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    labels = {(case.workload, case.name, case.id): printable(case.label) for case in cases}
    frame = frame if "host" in frame else frame.assign(host="")
    several = frame.groupby(["host", "backend"])["device_index"].nunique() > 1
    headings = _host_headings(frame)
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    workloads: dict[str, dict[tuple[str, str], Cells]] = {}
    for row in rows:
        device = f":{row['device_index']}" if several[row["host"], row["backend"]] else ""
        kernel = "" if row["implementation"] == "builtin" else f" {printable(row['implementation'])}"
        target = f"{row['backend']}{device}{kernel}"
        row["target"] = f"{headings[row['host']]} {target}" if headings else target
        row["place"] = f"{printable(row['host'])} {target}" if headings else target
        row["label"] = labels[row["workload"], row["case"], row["case_id"]]
        workloads.setdefault(row["workload"], {}).setdefault((row["case"], row["case_id"]), {})[row["target"]] = row
    for workload, by_case in workloads.items():
        _show_workload(console, printable(workload), list(by_case.values()))
    _show_warnings(console, rows)
    _show_reasons(console, "Unsupported", [row for row in rows if row["status"] == "unsupported"])
    _show_reasons(console, "Failed", [row for row in rows if row["status"] not in PASSING])
    statuses = frame["status"].value_counts()
    console.print(f"{counted(len(rows), 'row')}: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}")


def _host_headings(frame: pd.DataFrame) -> dict[str, str]:
    """Nothing for one host. Equal hosts that split the cases share their columns, so that those have totals."""
    if frame["host"].nunique() < 2:
        return {}
    equal: dict[frozenset[tuple[Any, ...]], list[str]] = {}
    for host, rows in frame.groupby("host"):
        threads = rows["threads"].where(rows["device_kind"] != "gpu", 0)
        devices = zip(rows["backend"], rows["device_index"], rows["device"], rows["driver"], threads, strict=True)
        equal.setdefault(frozenset(devices), []).append(str(host))
    headings: dict[str, str] = {}
    for hosts in equal.values():
        split = frame[frame["host"].isin(hosts)].groupby(["workload", "case", "case_id"])["host"].nunique().max() == 1
        shared = "+".join(hosts) if len(hosts) < 3 else f"{hosts[0]}+{len(hosts) - 1}"
        headings |= {host: printable(shared if split else host) for host in hosts}
    return headings


def _show_workload(console: Console, name: str, cases: list[Cells]) -> None:
    targets = list(dict.fromkeys(target for cells in sorted(cases, key=len, reverse=True) for target in cells))
    body = [(_any(cells)["label"], _any(cells)["count"], _cells(cells)) for cells in cases]
    totals, covered = _totals(cases, targets)
    for page in _pages(targets, [cells for _, _, cells in body], console.width):
        table = Table(
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            show_edge=False,
            collapse_padding=True,
            show_footer=bool(totals),
        )
        table.add_column(Text(name), Text("total"), overflow="fold")
        table.add_column("n", justify="right", no_wrap=True)
        for target, width in page.items():
            footer = _marked(totals[target], min(totals.values()), len(totals)) if target in totals else Text()
            table.add_column(Text(target), footer, justify="right", overflow="fold", width=width)
        for label, count, cells in body:
            table.add_row(Text(label), str(count), *(cells.get(target, Text()) for target in page))
        console.print(table)
        console.print()
    if totals:
        scope = "" if covered == len(cases) else f", over the {covered} of {len(cases)} cases that each of them timed"
        console.print(f"Median times; * fastest, ~ unsteady. Totals weigh each case by its count, n{scope}.")


def _any(cells: Cells) -> Row:
    return next(iter(cells.values()))


def _cells(cells: Cells) -> dict[str, Text]:
    times = [row["median_us"] for row in cells.values() if row["median_us"]]
    texts = {}
    for target, row in cells.items():
        if row["median_us"]:
            unsteady = any(warning in _UNSTEADY for warning in (row["warnings"] or "").split())
            texts[target] = Text("~" if unsteady else "") + _marked(row["median_us"], min(times), len(times))
        else:
            texts[target] = Text(row["status"], "" if row["status"] in PASSING else "bold red")
    return texts


def _marked(time: float, fastest: float, rivals: int) -> Text:
    # The space that keeps the others in line is a no-break one, or rich would trim it.
    return Text(duration(time) + "*", "bold green") if time == fastest and rivals > 1 else Text(duration(time) + "\xa0")


def _totals(cases: list[Cells], targets: list[str]) -> tuple[dict[str, float], int]:
    """Over the same cases for every target, and how many that is. A target that timed few would leave few."""

    def timed(cells: Cells, target: str) -> bool:
        return target in cells and bool(cells[target]["median_us"])

    counts = {target: sum(timed(cells, target) for cells in cases) for target in targets}
    targets = [target for target in targets if 2 * counts[target] > max(counts.values())]
    common = [cells for cells in cases if all(timed(cells, target) for target in targets)]
    totals = {t: math.fsum(cells[t]["median_us"] * cells[t]["count"] for cells in common) for t in targets}
    return totals if common else {}, len(common)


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
    errors = Console(stderr=True, highlight=False, markup=False, width=console.width)
    for warning, advice in ADVICE.items():
        if count := sum(warning in (row["warnings"] or "").split() for row in rows):
            errors.print(f"{warning} ({counted(count, 'row')}): {advice}")


def _show_reasons(console: Console, title: str, rows: list[Row]) -> None:
    alike: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        alike.setdefault((row["place"], row["status"], row["message"]), []).append(row)
    if alike:
        console.print(f"{title}:")
    for (target, status, message), group in list(alike.items())[:_MOST_REASONS]:
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        console.print(f"  {group[0]['label']}{more} on {target}: {status}: {printable(message)}", soft_wrap=True)
    if len(alike) > _MOST_REASONS:
        console.print(f"  and {len(alike) - _MOST_REASONS} more, in the CSV's message column")
