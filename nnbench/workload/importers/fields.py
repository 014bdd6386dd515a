"""The readers' rule: what a source states is read, is declared irrelevant, or is reported."""

import re
from collections import UserDict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import translate
from functools import cache
from typing import Any

from nnbench.support import schema

_MOST_NAMED, _MOST_CHARACTERS = 20, 80


class Fields(UserDict[str, Any]):
    """A source's keys, attributes or arguments, which remembers those that no reader has looked up."""

    def __init__(self, stated: Mapping[str, Any]) -> None:
        super().__init__(stated)
        self._unread = dict(stated)

    def __getitem__(self, key: str) -> Any:
        self._unread.pop(key, None)
        return self.data[key]

    def mark_read(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._unread.pop(key, None)

    def unread(self, irrelevant: str = "") -> list[str]:
        """Lists them as `key=value`, or by key alone where the value is not simple.

        `irrelevant` holds glob patterns between commas. `seed` covers that key, and `alpha=1` only that value of one.
        """
        covers = _compiled(irrelevant).match
        spelt = {key: _spell(key, value) for key, value in self._unread.items()}
        return [text for key, text in spelt.items() if not (covers(key) or covers(text))]


def ignored(unread: Sequence[str]) -> list[str]:
    """Gives the reason to list as an approximation, or none if everything was read."""
    names = ", ".join(each[:_MOST_CHARACTERS] for each in unread[:_MOST_NAMED])
    more = f" and {len(unread) - _MOST_NAMED} more" * (len(unread) > _MOST_NAMED)
    return [f"nnbench ignores its {names}{more}"] * bool(unread)


def irrelevant_to(kind: str, table: Mapping[str, str]) -> str:
    """Joins the patterns for one kind of node, from a table whose keys each list several kinds."""
    return ", ".join(patterns for kinds, patterns in table.items() if kind in kinds.split())


@cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(translate(each.strip()) for each in patterns.split(",") if each.strip()) or "(?!)")


def _spell(key: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{key}={value:.7g}"
    if isinstance(value, bytes):
        return f"{key}={value.decode(errors='replace')}"
    simple = isinstance(value, int | str) or (isinstance(value, list | dict) and not value)
    return f"{key}={schema.spell(value)}" if simple else key
