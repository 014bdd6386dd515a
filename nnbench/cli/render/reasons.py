"""Lists why rows failed, or could not run, with those that are alike on one line."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import TypeVar

from nnbench.cli.render.output import listing
from nnbench.cli.render.table import Row
from nnbench.cli.render.text import counted, printable

_NUMBERS = re.compile(r"(?<![\w.])(?:[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)\b[, x]*)+|\S*/\S+")
"""The figures and paths by which one fault's messages differ from case to case."""
_LONGEST_MESSAGE = 160
_T = TypeVar("_T")


def every_reason(rows: list[Row]) -> list[str]:
    return [_line(group, _said(group[0])) for group in _grouped(rows, [(x["place"], _said(x)) for x in rows])]


def main_reasons(rows: list[Row], most: int) -> list[str]:
    """Quotes one row for each of the first `most` kinds of message, and counts the rows that are left."""
    kinds = _grouped(rows, [_NUMBERS.sub("#", _said(row)) for row in rows])
    # Targets and statuses take turns, so that one with many kinds of message cannot crowd out the others.
    queues = _grouped(kinds, [(group[0]["place"], group[0]["status"]) for group in kinds])
    kinds = [group for group in chain.from_iterable(zip_longest(*queues)) if group]
    lines = [_line(group, _shortened(_said(group[0]))) for group in kinds[:most]]
    if rest := list(chain.from_iterable(kinds[most:])):
        lines.append(f"and {counted(len(rest), 'more row')} on {places(rest)}: {tally(rest)}")
    return lines


def places(rows: list[Row]) -> str:
    return printable(listing(list(dict.fromkeys(row["place"] for row in rows)), 3))


def tally(rows: list[Row]) -> str:
    return ", ".join(f"{n:,} {status}" for status, n in Counter(row["status"] for row in rows).most_common())


def _grouped(items: list[_T], keys: Iterable[object]) -> list[list[_T]]:
    groups: dict[object, list[_T]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return list(groups.values())


def _said(row: Row) -> str:
    return printable(row["message"] if row["status"] == "ok" else f"{row['status']}: {row['message']}")


def _shortened(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[: _LONGEST_MESSAGE - 3]}..."


def _line(group: list[Row], said: str) -> str:
    first = group[0]
    if any(row["place"] != first["place"] for row in group):
        return f"{len(group):,} rows on {places(group)}, such as {first['title']}: {said}"
    more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
    return f"{first['title']}{more} on {places(group)}: {said}"
