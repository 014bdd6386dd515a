"""The cells of a CSV file, as nnbench wrote it or as a spreadsheet saved it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from nnbench import schema
from nnbench.document import collector_paused
from nnbench.errors import InputError, shown
from nnbench.results.columns import COLUMNS
from nnbench.results.records import FORMAT

_AMBIGUOUS = re.compile(r"\s*[1-9]\d{0,2},\d{3}\s*")


@dataclass(frozen=True)
class Sheet:
    path: str
    header: int
    """The header's line."""
    separator: str
    lines: list[int]
    """Of each row that is not empty."""
    columns: dict[str, Sequence[str]]

    def place(self, name: str, cell: str) -> str:
        """Where a cell first stands in its column."""
        return f"{self.path}:{self.lines[self.columns[name].index(cell)]}"

    def decimal_commas(self, cells: Iterable[str]) -> bool:
        """Anywhere in a column, a comma that cannot be a thousands mark shows which kind they all are."""
        return self.separator != "," or any("," in cell and not _AMBIGUOUS.fullmatch(cell) for cell in cells)

    def require_format(self) -> None:
        for cell in dict.fromkeys(self.columns.get("format", ())):
            try:
                found = schema.integer(cell)
            except ValueError:
                fix = "remove the repeated header" if schema.word(cell) == "format" else f"it must be {FORMAT}"
                raise InputError(f"{self.place('format', cell)}: format is {shown(cell)}; {fix}") from None
            if found != FORMAT:
                raise InputError(
                    f"{self.path} has format {found}, and this nnbench reads format {FORMAT}; upgrade nnbench"
                )


def read_sheet(path: str | PathLike[str], key: str, fix: str) -> Sheet:
    """The header is the first row with a column named `key`; `fix` says what to do if there is none."""
    try:
        text = io.StringIO(Path(path).read_bytes().decode("utf-8-sig"), newline="")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as CSV in UTF-8") from None
    header = re.compile(rf'(?:^|([,;\t|])) *"?{key.replace("_", "[_ -]")}"? *(?:([,;\t|])|\r?$)', re.IGNORECASE)
    for number, line in enumerate(text, 1):
        if found := header.search(line):
            separator = found[1] or found[2] or ","
            with collector_paused():
                return _read(str(path), number, separator, separator + " " in line, itertools.chain([line], text))
    raise InputError(f"{path}: no header row with a column named {key}; {fix}")


def _read(path: str, header: int, separator: str, spaced: bool, text: Iterable[str]) -> Sheet:
    reader, rows, lines = csv.reader(text, delimiter=separator, skipinitialspace=spaced), [], []
    try:
        names = [name if schema.word(name) not in COLUMNS else schema.word(name) for name in next(reader)]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path}:{header}: two columns are named {shown(repeated[0])}; remove one")
        width = max(index for index, name in enumerate(names, 1) if name)
        for row in reader:
            if not any(map(str.strip, row)):
                continue
            if len(row) < width or any(row[len(names) :]):
                raise csv.Error(f"{len(row)} cells under {width} columns")
            rows.append(row)
            lines.append(header - 1 + reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path}:{header - 1 + reader.line_num}: {error}; mend or remove the row") from None
    # A row may have empty cells past the last named column.
    columns = zip(names, zip(*rows, strict=False) if rows else itertools.repeat(()), strict=False)
    return Sheet(path, header, separator, lines, {name: cells for name, cells in columns if name})
