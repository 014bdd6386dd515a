"""Pastes a kernel's headers into its source, so that every hash, cache, host and bug report has all of the kernel."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nnbench.support import document
from nnbench.support.errors import InputError

_COMMENT = r"/\*.*?\*/|//[^\n]*"
_TOKEN = re.compile(rf'{_COMMENT}|"(?:\\.|[^"\\\n])*"|^[ \t]*#[ \t]*(\w+)[ \t]*(<[^>\n]*>|"[^"\n]*"|\w*)', re.M | re.S)
_GUARD = re.compile(r"\s*#\s*(?:ifndef|if\s*!\s*defined)[\s(]*(\w+)[\s)]*#\s*define\s+\1\b.*#\s*endif\s*", re.S)
_MOST_NESTED = 200


def option_values(options: Sequence[str], *names: str) -> Iterator[str]:
    """Yields the values of a compiler's option, whether it is written `-I x`, `-Ix` or `--include-path=x`."""
    for at, option in enumerate(options):
        for name in (each for each in names if option.startswith(each)):
            yield option.removeprefix(name).removeprefix("=") or "".join(options[at + 1 : at + 2])


def search_path(options: Sequence[str]) -> list[str]:
    return list(option_values(options, "-I", "--include-path"))


def with_headers(text: str, file: Path, folders: Sequence[Path], shader: bool) -> str:
    """A header that is in none of the folders is left to the compiler, as its own headers must be."""
    return _Includer(folders, shader).expand(text, file, file.name)


class _Includer:
    def __init__(self, folders: Sequence[Path], shader: bool) -> None:
        self._folders, self._shader, self._size = folders, shader, 0
        self._open: list[Path] = []
        self._included: list[set[Path]] = [set()]
        """For each open conditional, it holds the guarded headers that were included, which need no second copy."""

    def expand(self, text: str, file: Path, name: str) -> str:
        self._size += len(text)
        if self._size > document.MAX_BYTES or len(self._open) > _MOST_NESTED:
            limits = f"{document.MAX_BYTES // 10**6} MB and {_MOST_NESTED} levels"
            raise InputError(f"{self._open[0]}: with its headers it is past the limits of {limits}; include fewer")
        tokens = [each for each in _TOKEN.finditer(text) if each[1]]
        once = any(each.groups() == ("pragma", "once") for each in tokens) and bool(self._open)
        guarded = _has_guard(text, tokens)
        if once or guarded:
            self._included[-1].add(file.resolve())
        self._open.append(file.resolve())
        parts, end, outside = list[str](), 0, len(self._included)
        for token in tokens[1:-1] if guarded else tokens:
            replacement = self._directive(token, file, outside, moved=bool(parts))
            if replacement is not None:
                line = self._line(text.count("\n", 0, token.end()) + 1, name, len(self._open) - 1)
                parts += [text[end : token.start()], replacement, line]
                end = token.end()
        self._open.pop()
        del self._included[outside:]
        text = "".join([*parts, text[end:]])
        macro = f"NN_ONCE_{hashlib.sha256(file.read_bytes()).hexdigest()[:12]}" if once else ""
        start = self._line(1, name, len(self._open)) if self._open else ""
        return f"#ifndef {macro}\n#define {macro}{start}{text}\n#endif" if once else start + text

    def _directive(self, token: re.Match[str], file: Path, outside: int, moved: bool) -> str | None:
        """Returns what to write in its place, if anything. `moved` says whether the file's lines have shifted yet."""
        word, argument = token.groups()
        if word in ("else", "elif", "endif") and len(self._included) > outside:
            self._included.pop()
        if word in ("if", "ifdef", "ifndef", "else", "elif"):
            self._included.append(set())
        if word in ("else", "endif") and moved:  # the #line in a branch that is not taken has no effect
            return token[0]
        if (word, argument) == ("pragma", "once") and len(self._open) > 1:
            return ""
        if word != "include":
            return None
        if not argument.startswith(("<", '"')):
            return "#error nnbench cannot follow an include that a macro names, so write the name itself"
        name, beside = argument[1:-1], [file.parent] * argument.startswith('"')
        if not (header := next((path for each in (*beside, *self._folders) if (path := each / name).exists()), None)):
            return None
        if header.resolve() in self._open or any(header.resolve() in each for each in self._included):
            return ""
        return self.expand(_read(header), header, Path(name).name)

    def _line(self, number: int, name: str, depth: int) -> str:
        """A shader's compiler tells files apart by number, so there it is how deeply the file is included."""
        return f"\n#line {number} {depth if self._shader else json.dumps(name)}\n"


def _has_guard(text: str, tokens: Sequence[re.Match[str]]) -> bool:
    """Tells whether one `#ifndef` spans the whole file."""
    depth = 0
    for token in tokens[:-1]:
        depth += token[1].startswith("if") - (token[1] == "endif")
        if depth == (token[1] in ("else", "elif")):
            return False
    return bool(_GUARD.fullmatch(re.sub(_COMMENT, "", text, flags=re.S)))


def _read(file: Path) -> str:
    """A header's comments may be in any encoding, as they may for a compiler."""
    document.require_regular(file)
    return document.read_bytes(file).decode("utf-8-sig", "replace").replace("\r\n", "\n")
