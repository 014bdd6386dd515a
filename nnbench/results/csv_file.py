"""Writes and reads the CSV."""

import csv
import io
import os
import re
from os import PathLike
from pathlib import Path

import pandas as pd

from nnbench import schema
from nnbench.errors import InputError, shown
from nnbench.results.columns import COLUMNS, FLAG, REAL, TEXT
from nnbench.results.journal import storing
from nnbench.results.records import FORMAT

_FORMULA = r"^(?=\s*[=+@-]|['\t\r])"
"""A spreadsheet would evaluate these. An apostrophe keeps them text, and `read_results` takes it off again."""
_HEADER = re.compile(r"^.*?([,;\t|]) *\"?case[_ ]id\b.*$|^ *\"?case[_ ]id\"? *([,;\t|])", re.IGNORECASE | re.MULTILINE)
_REQUIRED = ("format", "case", "case_id", "backend", "status")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")


def write_results(frame: pd.DataFrame, path: Path) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    texts = [name for name in frame if COLUMNS.get(str(name)) == TEXT]
    safe = frame.assign(**{str(name): frame[name].map(_as_text, na_action="ignore") for name in texts})
    partial = path.with_name(f".{path.name}.partial")
    try:
        with storing(path):
            safe.to_csv(partial, index=False, lineterminator="\r\n")  # with "\n", a "\r" in a name goes unquoted
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _as_text(text: str) -> str:
    return re.sub(_FORMULA, "'", text)


def read_results(path: str | PathLike[str]) -> pd.DataFrame:
    """A results CSV with every column's type restored. Columns that nnbench does not know stay text."""
    try:
        text = Path(path).read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as CSV in UTF-8") from None
    if not (header := _HEADER.search(text)):
        raise InputError(f"{path}: no header row with a case_id column; give a CSV that `nnbench run` wrote")
    separator, skipped = header[1] or header[2], text.count("\n", 0, header.start())
    names, rows = _cells(text[header.start() :], separator, skipped, path)
    if missing := [name for name in _REQUIRED if name not in names]:
        raise InputError(f"{path}:{skipped + 1}: the header has no {missing[0]} column; restore it")

    columns = {}
    for name in sorted(filter(None, names), key=lambda name: name != "format"):
        index, kind = names.index(name), COLUMNS.get(name, TEXT)
        cells = {row[index]: line for line, row in reversed(rows.items())}
        # Elsewhere in the column, a comma that cannot be a thousands mark shows which kind they all are.
        commas = separator != "," or any("," in cell and not _AMBIGUOUS.fullmatch(cell) for cell in cells)
        values = {cell: _value(cell, kind, commas, f"{path}:{line}: {name}") for cell, line in cells.items()}
        if name == "format" and any(value != FORMAT for value in values.values()):
            found = ", ".join(cells)
            raise InputError(f"{path} has format {found}, and this nnbench reads format {FORMAT}; upgrade nnbench")
        columns[name] = pd.Series([values[row[index]] for row in rows.values()], dtype=kind)
    return pd.DataFrame({name: columns[name] for name in names if name})


def _cells(text: str, separator: str, skipped: int, path: object) -> tuple[list[str], dict[int, list[str]]]:
    """The column names, and each row that is not empty by its line."""
    spaced = separator + " " in text.partition("\n")[0]
    reader, rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=spaced), {}
    try:
        names = [name if schema.word(name) not in COLUMNS else schema.word(name) for name in next(reader)]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path}:{skipped + 1}: two columns are named {shown(repeated[0])}; remove one")
        width = max(index for index, name in enumerate(names, 1) if name)
        for row in reader:
            if not any(cell.strip() for cell in row):
                continue
            if len(row) < width or any(row[len(names) :]):
                raise csv.Error(f"{len(row)} cells under {width} columns")
            rows[skipped + reader.line_num] = row
    except csv.Error as error:
        raise InputError(f"{path}:{skipped + reader.line_num}: {error}; mend or remove the row") from None
    return names, rows


def _value(cell: str, kind: str, decimal_commas: bool, place: str) -> object:
    if kind == TEXT:
        return cell.removeprefix("'") if cell else None
    if not cell.strip():
        return None
    try:
        if kind == FLAG:
            return schema.boolean(cell)
        if kind == REAL:
            return float(cell.replace(",", ".") if decimal_commas else cell)
        return schema.integer(cell, -(2**63), 2**63 - 1)
    except ValueError:
        wanted = "true or false" if kind == FLAG else "a plain number, with no thousands marks or units"
        raise InputError(f"{place} is {shown(cell)}; it must be {wanted}") from None
