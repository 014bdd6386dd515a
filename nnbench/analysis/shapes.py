"""A case's sizes in a few words, such as `1x64x56x56 to 128, 3x3/2`, from its columns alone."""

from functools import cache
from string import Formatter
from typing import Any

import pandas as pd

from nnbench.analysis.load import OWN
from nnbench.support import schema

_PHRASES = (
    (
        "{batch}x{channels}x{depth}x{height}x{width}",
        "{batch}x{channels}x{height}x{width}",
        "{tokens}x{channels}",
        "{batch}x{steps}x{channels}, states of {d_state}",
        "{batch}x{channels}",
        "{batch}x{heads}x{m}x{k} by {k}x{n}",
        "{batch}x{m}x{k} by {k}x{n}",
        "{batch}x{heads}x{queries}x{head_size}, {keys} keys",
        "{batch}x{heads}x{steps}x{head_size}",
        "{batch}x{steps}x{input_size} to {hidden_size}",
        "{shape}, top {k}",
        "{shape}",
    ),
    (" to {out_channels}x{out_height}x{out_width}", " to {out_height}x{out_width}", " to {out_channels}"),
    (", {top_k} of {experts} experts",),
    (", {kernel}",),
    ("/{stride}",),
    (", {groups} groups",),
    (", {fn}", ", {mode}", ", {form}"),
)
"""Of each set, the first is used whose parameters the case has."""
_OMITTED_DEFAULTS = {"groups": 1}


def shapes_of(rows: pd.DataFrame) -> list[str]:
    wanted = {key for phrases in _PHRASES for phrase in phrases for key in _fields(phrase)}
    cells = rows[[key for key in rows if key in wanted or str(key).startswith(OWN)]].dropna(axis=1, how="all")
    lines = cells.astype(object).where(cells.notna(), None).to_numpy().tolist()
    described = cache(lambda *line: _described(dict(zip(map(str, cells), line, strict=True))))
    return [described(*line) for line in lines]


@cache
def _fields(phrase: str) -> frozenset[str]:
    return frozenset(name for _, name, _, _ in Formatter().parse(phrase) if name)


def _described(cells: dict[str, Any]) -> str:
    unsaid = _OMITTED_DEFAULTS | ({"heads": 1} if cells.get("m") else {})
    given = {key: schema.spell(value) for key, value in cells.items() if value not in (None, "", unsaid.get(key))}
    if (strides := set(given.pop("stride", "1").split("x"))) != {"1"}:
        given["stride"] = schema.spell(cells["stride"]) if len(strides) > 1 else strides.pop()
    fitting = ([phrase for phrase in phrases if _fields(phrase) <= given.keys()] for phrases in _PHRASES)
    known = "".join(phrases[0].format(**given) for phrases in fitting if phrases).lstrip(", ")
    own = [f"{key.removeprefix(OWN)}={value}" for key, value in given.items() if key.startswith(OWN)]
    return " ".join(filter(None, [known, *own]))
