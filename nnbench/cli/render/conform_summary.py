"""What a conformance run prints at its end: for each device, what failed and what its driver chose."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import click
import pandas as pd

from nnbench.cli.render.text import counted, echo_columns, say
from nnbench.results.records import PASSING
from nnbench.tools.conform.cases import spell_width

Row = dict[Any, Any]

_MOST_LINES = 20


def show_summary(frame: pd.DataFrame) -> None:
    for (backend, index, device), part in frame.groupby(["backend", "device_index", "device"], sort=False):
        rows = part.astype(object).where(part.notna(), None).to_dict("records")
        statuses = ", ".join(f"{count:,} {status}" for status, count in part["status"].value_counts().items())
        sizes = f"{counted(part['case'].nunique(), 'conversion')}, {counted(len(rows), 'row')}"
        say(f"{backend}:{index} ({device}): {sizes}: {statuses}")
        _show("Failed", rows, _failure)
        _show("NaN under _sat should give 0 (this fails no row)", rows, _nan)
        _show("The driver's choices", rows, _choices)
        _show_throughput([row for row in rows if row["median_us"]])
        for reason, count in Counter(row["message"] for row in rows if row["status"] == "unsupported").items():
            say(f"  Unsupported, {counted(count, 'row')}: {reason}")
        click.echo()


def _failure(row: Row) -> str:
    if row["status"] == "wrong":
        return f"wrong on {row['mismatches']:,} of {row['inputs']:,}: {row['message'].partition(';')[0]}"
    return "" if row["status"] in PASSING else f"{row['status']}: {row['message']}"


def _nan(row: Row) -> str:
    return f"{row['first_bad_nan']} gave {row['nan_actual']}" if row["nan_mismatches"] and "_sat" in row["case"] else ""


def _choices(row: Row) -> str:
    choices = [f"{key} {row[key]}" for key in ("rounding", "denormals") if row[key]]
    if row["status"] == "ok" and row["message"] and not _nan(row):
        choices.append(row["message"])
    return "; ".join(choices)


def _show(title: str, rows: list[Row], describe: Callable[[Row], str]) -> None:
    """One line for the widths of a conversion that have the same to say, or in a long list for several conversions."""
    widths: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if text := describe(row):
            widths.setdefault((row["case"], text), []).append(spell_width(row["vector_width"]))
    lines: list[tuple[str, ...]] = [(case, f"width {','.join(each)}", text) for (case, text), each in widths.items()]
    if len(lines) > _MOST_LINES:
        alike: dict[tuple[str, ...], list[str]] = {}
        for line in lines:
            alike.setdefault(line[1:], []).append(line[0])
        lines = [(f"{case} and {len(more)} more" if more else case, *rest) for rest, (case, *more) in alike.items()]
    _show_lines(title, lines)


def _show_throughput(rows: list[Row]) -> None:
    rates: dict[str, dict[str, str]] = {}
    for row in rows:
        mark = "~" if {"noisy", "drift"} & set((row["warnings"] or "").split()) else ""
        rates.setdefault(row["case"], {})[row["vector_width"]] = f"{mark}{row['throughput_gelem_per_s']:.3g}"
    widths = sorted({row["vector_width"] for row in rows})
    lines = [(case, *(each.get(width, "") for width in widths)) for case, each in rates.items()]
    if lines:
        _show_lines("Billions of elements a second (~ unsteady)", [("width", *map(spell_width, widths)), *lines])


def _show_lines(title: str, lines: list[tuple[str, ...]]) -> None:
    if lines:
        click.echo(f"  {title}:")
        echo_columns(lines[:_MOST_LINES], " " * 4)
    if len(lines) > _MOST_LINES:
        click.echo(f"    and {len(lines) - _MOST_LINES:,} more, in the CSV")
