"""The cells of a CSV file, as nnbench wrote it or as a spreadsheet saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnbench.results.columns import COLUMNS
from nnbench.results.migrations import FORMAT, require_known
from nnbench.support import document, schema
from nnbench.support.errors import InputError, shown

MAX_BYTES = 500_000_000
"""That is about 700,000 rows of results."""
_AMBIGUOUS = re.compile(r"\s*[1-9]\d{0,2},\d{3}\s*")

Cells = NDArray[np.object_]
_Record = tuple[int, list[str]]
"""A row's first line comes before its cells."""


@dataclass(frozen=True)
class Sheet:
    path: str
    header: int
    """It is the number of the header's line."""
    separator: str
    lines: list[int]
    """Each row that is not empty begins on one of these."""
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
    if Path(path).is_char_device():  # a pipe is welcome, up to the limit
        document.require_regular(Path(path))
    try:
        (data := document.read_bytes(Path(path), MAX_BYTES)).decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as CSV in UTF-8") from None
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")  # a quarter of a StringIO's memory
    header = re.compile(rf'(?:^|([,;\t|])) *"?{key.replace("_", "[_ -]")}"? *(?:([,;\t|])|\r?$)', re.IGNORECASE)
    for number, line in enumerate(text, 1):
        if found := header.search(line):
            separator = found[1] or found[2] or ","
            records = _records(str(path), number, line, text, separator)
            unended = 0 if data.endswith((b"\r", b"\n")) else len(data.splitlines())
            return _sheet(str(path), separator, records, skipped, unended)
    raise InputError(f"{path}: no header row with a column named {key}; {fix}")


def _records(path: str, first: int, titles: str, rest: Iterable[str], separator: str) -> Iterator[_Record]:
    """Yields the header and each row that is not empty. `first` is the line of the `titles`."""
    exhausted, line = False, first

    def lines() -> Iterator[str]:
        nonlocal exhausted
        yield titles
        yield from rest
        exhausted = True

    csv.field_size_limit(max(csv.field_size_limit(), document.MAX_BYTES))  # a cell may hold whatever a workload can
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=separator + " " in titles)
    try:
        for row in reader:
            if exhausted:
                raise csv.Error("a quotation mark is never closed")
            if any(map(str.strip, row)):
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}:{line}: {error}; mend or remove the row") from None


def _sheet(path: str, separator: str, records: Iterator[_Record], skipped: Collection[str], unended: int) -> Sheet:
    """`unended` is the number of the last line if no line break follows it."""
    header, titles = next(records)
    names = [name if schema.word(name) not in COLUMNS else schema.word(name) for name in titles]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}:{header}: two columns are named {shown(repeated[0])}; remove one")
    width = max(index for index, name in enumerate(names, 1) if name)
    kept = [bool(name) and name not in skipped for name in names]
    lines, cells, distinct = list[int](), list[str](), dict[str, str]()
    for line, row in records:
        if len(row) < width or any(row[len(names) :]):
            cut = len(row) < width and line == unended
            fix = "the file may have been cut short, so restore it" if cut else "mend or remove the row"
            raise InputError(f"{path}:{line}: {len(row)} cells under {width} columns; {fix}")
        row = list(compress(row, kept))
        cells += map(distinct.setdefault, row, row)  # most cells repeat, and then share one string
        lines.append(line)
    table = np.fromiter(cells, object, len(cells)).reshape(len(lines), sum(kept))
    return Sheet(path, header, separator, lines, dict(zip(compress(names, kept), table.T, strict=True)))
