"""The cells of a CSV file, as nnbench wrote it or as a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.results.columns import COLUMNS
from nnbench.results.migrations import FORMAT, require_known
from nnbench.support import schema
from nnbench.support.errors import InputError, shown

_AMBIGUOUS = re.compile(r"\s*[1-9]\d{0,2},\d{3}\s*")

Cells = NDArray[np.object_]


@dataclass(frozen=True)
class Sheet:
    path: str
    header: int
    """The header's line."""
    separator: str
    lines: list[int]
    """Of each row that is not empty."""
    columns: dict[str, Cells]

    def place(self, name: str, cell: str) -> str:
        """Where a cell first stands in its column."""
        return f"{self.path}:{self.lines[list(self.columns[name]).index(cell)]}"

    def decimal_commas(self, cells: Iterable[str]) -> bool:
        """Anywhere in a column, a comma that cannot be a thousands mark shows which kind they all are."""
        return self.separator != "," or any(not _AMBIGUOUS.fullmatch(cell) for cell in cells if "," in cell)

    def require_format(self) -> None:
        for cell in dict.fromkeys(self.columns.get("format", ())):
            try:
                found = schema.integer(cell)
            except ValueError:
                fix = "remove the repeated header" if schema.word(cell) == "format" else f"it must be {FORMAT}"
                raise InputError(f"{self.place('format', cell)}: format is {shown(cell)}; {fix}") from None
            require_known(found, self.path)


def read_sheet(path: str | PathLike[str], key: str, fix: str, skipped: Collection[str] = ()) -> Sheet:
    """The header is the first row with a column named `key`; `fix` says what to do if there is none."""
    try:
        (data := Path(path).read_bytes()).decode()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as CSV in UTF-8") from None
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")  # a quarter of a StringIO's memory
    header = re.compile(rf'(?:^|([,;\t|])) *"?{key.replace("_", "[_ -]")}"? *(?:([,;\t|])|\r?$)', re.IGNORECASE)
    numbered = enumerate(text, 1)
    for number, line in numbered:
        if found := header.search(line):
            return _read(str(path), number, line, found[1] or found[2] or ",", numbered, skipped)
    raise InputError(f"{path}: no header row with a column named {key}; {fix}")


def _read(
    path: str, header: int, titles: str, separator: str, numbered: Iterator[tuple[int, str]], skipped: Collection[str]
) -> Sheet:
    spaced, blank = separator + " " in titles, f'{separator}" \t\r\n\xa0'
    quoted = re.compile(rf'"(?<![^{separator}]")[^"]*"(?![^{separator}\r\n])')

    def run_on(first: str) -> Iterator[str]:
        """A quoted cell may take further lines, but not all that are left."""
        yield first
        yield from (line for _, line in numbered)
        raise csv.Error("a quotation mark is never closed")

    def record(number: int, first: str) -> list[str]:
        try:
            return next(csv.reader(run_on(first), delimiter=separator, skipinitialspace=spaced))
        except csv.Error as error:
            raise InputError(f"{path}:{number}: {error}; mend or remove the row") from None

    names = [name if schema.word(name) not in COLUMNS else schema.word(name) for name in record(header, titles)]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}:{header}: two columns are named {shown(repeated[0])}; remove one")
    width = max(index for index, name in enumerate(names, 1) if name)

    # pandas is several times quicker than csv, but pads a short row in silence, so it gets only the plainest.
    lines, plain, others = list[int](), list[str](), dict[int, list[str]]()
    for number, line in numbered:
        bare = quoted.sub("", line) if '"' in line else line
        regular = bare.count(separator) == width - 1 and '"' not in bare and "\0" not in line
        if spaced or not regular or not line.strip(blank):
            if not any(map(str.strip, row := record(number, line))):
                continue
            if len(row) < width or any(row[len(names) :]):
                cut = len(row) < width and not line.endswith(("\r", "\n"))
                fix = "the file may have been cut short, so restore it" if cut else "mend or remove the row"
                raise InputError(f"{path}:{number}: {len(row)} cells under {width} columns; {fix}")
            others[len(lines)], line = row[:width], "-" + separator * (width - 1)
        plain.append(line.rstrip("\r\n"))
        lines.append(number)
    kept = [index for index, name in enumerate(names) if name and name not in skipped]
    data = io.BytesIO("\n".join(plain).encode())
    table = pd.read_csv(data, sep=separator, names=range(width), usecols=kept, dtype=object, na_filter=False)
    if others:
        table.iloc[list(others)] = np.array(list(others.values()), object)[:, kept]
    return Sheet(path, header, separator, lines, {names[index]: table[index].to_numpy() for index in kept})
