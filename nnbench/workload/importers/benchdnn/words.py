"""Cuts a benchdnn batch file, or pasted commands, into options and problems."""

import re
from collections.abc import Iterator
from pathlib import Path

from nnbench.support import document

COMMAND = re.compile(r"^[^#\r\n]{0,500}?(?:benchdnn(?:\.exe)?|__REPRO:)(?=\s+(?:-|\\))", re.M)
"""It matches what stands before the options in a command, and in a line of benchdnn's own output."""

_WORD = re.compile(r'(?:[^\s"#]|"[^"]*"?)+|#.*')
_WHOLE_PROBLEM = re.compile(r"^[^-].*ic\d|^ic\d|^\d+x\d", re.I)
_SHELL = re.compile(r"\d?[>|;&]")


def split(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each word with its place. A backslash joins the words on either side of it, as in benchdnn."""
    place, held, joins, in_command = "", "", False, False
    for number, line in enumerate(document.read_bytes(path).decode("utf-8-sig", "replace").splitlines(), 1):
        command = COMMAND.match(line)
        in_command = bool(command) or (in_command and joins)
        for word in ["--reset"] * bool(command) + _WORD.findall(line, command.end() if command else 0):
            if word.startswith("#") or (in_command and _SHELL.match(word)):
                break
            if text := word.removesuffix("\\"):
                if joins and held and _continues(held, text):
                    held += text
                else:
                    yield from [(place, held)] if held else ()
                    place, held = f"{path}:{number}", text
            joins = text != word
    yield from [(place, held)] if held else ()


def _continues(before: str, after: str) -> bool:
    """In a shell a backslash joins only lines, so two words that each stand on their own stay apart."""
    complete = not before.endswith((",", "+", ":", "=", "_")) and (before[0] == "-" or _WHOLE_PROBLEM.match(before))
    return not after.startswith("--") and not (complete and _WHOLE_PROBLEM.match(after))
