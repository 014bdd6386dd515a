"""Lets a field declare itself a column of the results, or a warning, where it is measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

TEXT, WHOLE, REAL, FLAG = "string", "Int64", "float64", "boolean"


def first(values: Sequence[Any]) -> Any:
    return values[0]


def distinct(values: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(values))


def spaced(values: Sequence[float]) -> str:
    return " ".join(f"{each:.6g}" for each in values)


@dataclass(frozen=True)
class Column:
    """Write it as in `upload_us: Annotated[float, Column("The time of the upload.", statistics.median)]`."""

    meaning: str
    combine: Callable[[Sequence[Any]], Any] = first
    """It makes one cell of the values that a row's rounds gave."""
    type: str = ""
    """The cells' type in pandas, which is that of the field unless it is given."""


@dataclass(frozen=True)
class Advice:
    """It marks a flag as a warning, and says what the user can do about it."""

    text: str


@cache
def columns_of(*holders: type) -> dict[str, Column]:
    return {
        name: replace(each, type=each.type or column_type(hint))
        for name, hint, each in _marks(holders)
        if isinstance(each, Column)
    }


@cache
def warnings_of(*holders: type) -> dict[str, str]:
    return {name: each.text for name, _, each in _marks(holders) if isinstance(each, Advice)}


def cells(columns: dict[str, Column], rounds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Combines each column over the rounds that have a value for it."""
    given = {name: [each[name] for each in rounds if each.get(name) not in (None, "")] for name in columns}
    return {name: columns[name].combine(values) for name, values in given.items() if values}


def column_type(annotation: Any) -> str:
    kind = annotation
    while get_origin(kind) in (UnionType, Union, Annotated):
        kind = get_args(kind)[0]
    return {bool: FLAG, int: WHOLE, float: REAL}.get(kind, TEXT)


def _marks(holders: Sequence[type]) -> list[tuple[str, Any, object]]:
    hints = (each for holder in holders for each in get_type_hints(holder, include_extras=True).items())
    return [(name, hint, mark) for name, hint in hints for mark in getattr(hint, "__metadata__", ())]
