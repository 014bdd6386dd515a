import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnbench.results.columns import COLUMNS, own_parameters
from nnbench.results.journal import Journal
from nnbench.results.rows import table
from nnbench.results.sheet import Sheet, read_sheet
from nnbench.support import atomic, schema
from nnbench.support.columns import FLAG, REAL, TEXT, WHOLE
from nnbench.support.errors import InputError, shown

_FORMULA = re.compile(r"\s*[=+@-]|['\t\r]")
"""A spreadsheet would evaluate these. An apostrophe keeps them text, and `read_results` takes it off again."""
_REQUIRED = ("format", "case", "case_id", "backend", "status")


def write_results(frame: pd.DataFrame, path: Path) -> None:
    """Raises OSError."""
    with atomic.replacing(path) as file:
        # With "\n", a "\r" in a name goes unquoted.
        _without_formulas(frame).to_csv(file, index=False, lineterminator="\r\n")


def derived_csv(frame: pd.DataFrame) -> str:
    """Figures that were worked out from results are good to six digits."""
    return _without_formulas(frame).to_csv(index=False, lineterminator="\r\n", float_format="%.6g")


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    safe = {}
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            changed = {text: f"'{text}" for text in column.dropna().unique() if _FORMULA.match(str(text))}
            safe[str(name)] = column.mask(column.isin(changed), column.map(changed)) if changed else column
    return frame.assign(**safe)


def read_results(path: str | PathLike[str]) -> pd.DataFrame:
    """A results CSV or its journal, with every column's type restored. Columns that nnbench does not know stay text."""
    return read_by_line(path).reset_index(drop=True)


def read_by_line(path: str | PathLike[str], skipped: Collection[str] = ()) -> pd.DataFrame:
    """Reads as `read_results` does, but indexes each row by its line."""
    path = os.path.expanduser(path)
    journal = os.path.splitext(path)[0] + ".jsonl"
    if path.lower() == journal.lower():
        return table(Journal.read(Path(path)))
    if not os.path.exists(path) and os.path.exists(journal):
        raise InputError(f"{path}: no such file, but the journal of its run is there; give {journal} instead")
    sheet = read_sheet(path, "case_id", "give a CSV that `nnbench run` wrote", skipped)
    sheet.require_format()
    if missing := [name for name in _REQUIRED if name not in sheet.columns]:
        raise InputError(f"{path}:{sheet.header}: the header has no {missing[0]} column; restore it")
    own = own_parameters(sheet.columns, sheet.columns.get("op", ()))
    columns = {x: _own_column(sheet, x) if x in own else _column(sheet, x, COLUMNS.get(x, TEXT)) for x in sheet.columns}
    return pd.DataFrame(columns, sheet.lines, copy=False)


def _own_column(sheet: Sheet, name: str) -> Any:
    """The op's file may be gone, so the type is the first that the cells fit."""
    cells = {schema.word(cell) for cell in sheet.columns[name]}
    for kind in [FLAG] if cells <= {"true", "false", ""} else [REAL] if "." in "".join(cells) else [WHOLE, REAL]:
        with suppress(InputError):
            return _column(sheet, name, kind)
    return _column(sheet, name, TEXT)


def _column(sheet: Sheet, name: str, kind: str) -> Any:
    if kind == REAL:
        filled, numbers = sheet.columns[name].astype(bool), np.full(len(sheet.lines), np.nan)
        with suppress(ValueError):  # decimal commas and faults take the long way
            numbers[filled] = sheet.columns[name][filled].astype(float)
            return numbers
    # Most other columns repeat a few values, so each is parsed once.
    codes, cells = pd.factorize(sheet.columns[name])
    if kind == TEXT:
        values: list[Any] = [cell.removeprefix("'") if cell else None for cell in cells]
    else:
        parse, values = _parser(kind, kind == REAL and sheet.decimal_commas(cells)), []
        try:
            for cell in cells:
                values.append(parse(cell) if cell.strip() else None)
        except ValueError:
            wanted = "true or false" if kind == FLAG else "a plain number, with no thousands marks or units"
            raise InputError(f"{sheet.place(name, cell)}: {name} is {shown(cell)}; it must be {wanted}") from None
    return pd.array(values, dtype=kind).take(codes)  # type: ignore[call-overload]


def _parser(kind: str, decimal_commas: bool) -> Callable[[str], object]:
    if kind == FLAG:
        return schema.boolean
    if kind == REAL:
        return (lambda cell: float(cell.replace(",", "."))) if decimal_commas else float
    return lambda cell: schema.integer(cell, -(2**63), 2**63 - 1)
