"""What `compare` shows, as blocks of text and tables, and the ways to write them out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnbench.cli.render.text import printable
from nnbench.support import atomic
from nnbench.support.errors import InputError, writing

MOST_ROWS = 300
"""More rows in a table would pass the size of a pull request's comment."""
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]")
_LINKED = re.compile(r"(?<=@)|(?<=#)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right_aligned: range
    folded: str = ""
    """A title under which Markdown folds it away."""


Block = str | Table


def as_text(blocks: Sequence[Block]) -> str:
    """An empty block is an empty line."""
    text = "".join(f"{printable(b)}\n" if isinstance(b, str) else f"\n{_text_table(b)}\n\n" for b in blocks)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _text_table(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    sides = [str.rjust if index in table.right_aligned else str.ljust for index in range(len(widths))]
    return "\n".join(
        "  ".join(side(cell, width) for side, cell, width in zip(sides, row, widths, strict=True)).rstrip()
        for row in rows
    )


def as_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(
        _escaped(block) if isinstance(block, str) else _markdown_table(block) for block in blocks if block
    )


def _markdown_table(table: Table) -> str:
    rows = [[_escaped(cell.strip()) for cell in row] for row in (table.header, *table.rows)]
    rows.insert(1, ["--:" if index in table.right_aligned else "---" for index in range(len(table.header))])
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"<details><summary>{table.folded}</summary>\n\n{text}\n\n</details>" if table.folded else text


def _escaped(text: str) -> str:
    """An empty comment keeps GitHub from taking `@node1` for a person, or `#2` for an issue."""
    return _LINKED.sub("<!---->", _MARKUP.sub(r"\\\g<0>", printable(text)))


def listing(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def check_output(path: Path, inputs: Sequence[str], suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
    with writing(path):
        if path.suffix.lower() == ".csv" and path.exists() and _is_results(path, inputs):
            raise InputError(f"{path} holds a run's results, which would be lost; choose another -o")
        path.parent.mkdir(parents=True, exist_ok=True)


def _is_results(path: Path, inputs: Sequence[str]) -> bool:
    with path.open("rb") as file:
        return b"run_id" in file.read(4096).lower() or path.resolve() in [Path(each).resolve() for each in inputs]


def write_output(path: Path, text: str) -> None:
    with writing(path):
        atomic.write(path, text.encode())
