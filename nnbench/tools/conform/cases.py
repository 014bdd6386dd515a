"""The conversions, by the Khronos suite's names, and how a user chooses among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from nnbench.kernels.language import CUDA, Language
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tools.conform.scalars import DOUBLE, FLOAT, HALF, SCALARS, Scalar

ROUNDINGS = ("", "rte", "rtp", "rtn", "rtz")
IMPLICIT = 0
"""It takes the place of a width for a scalar assignment."""
WIDTHS = (IMPLICIT, 1, 2, 3, 4, 8, 16)


@dataclass(frozen=True)
class Conversion:
    to: Scalar
    source: Scalar
    saturates: bool = False
    rounding: str = ""
    function: str = "convert"
    """Or one of those that move halves to and from memory, which need no extension."""

    @property
    def suffix(self) -> str:
        return "_sat" * self.saturates + (self.rounding and f"_{self.rounding}")

    @property
    def name(self) -> str:
        if self.function.startswith("vload"):
            return self.function
        return f"{self.to.name if self.function == 'convert' else self.function}{self.suffix}_{self.source.name}"

    @property
    def widths(self) -> tuple[int, ...]:
        if self.function in ("vloada_half", "vstorea_half"):
            return 2, 4, 8, 16
        return WIDTHS if self.function == "convert" and not self.suffix else WIDTHS[1:]


class Row(NamedTuple):
    case: str
    width: int

    @property
    def conversion(self) -> Conversion:
        return CONVERSIONS[self.case]


def _all() -> list[Conversion]:
    conversions = [
        Conversion(to, source, saturates, rounding)
        for to in SCALARS
        for source in SCALARS
        for saturates in ((False,) if to.floating else (False, True))
        for rounding in ROUNDINGS
    ]
    conversions += [Conversion(FLOAT, HALF, function=function) for function in ("vload_half", "vloada_half")]
    return conversions + [
        Conversion(HALF, source, rounding=rounding, function=function)
        for function in ("vstore_half", "vstorea_half")
        for source in (FLOAT, DOUBLE)
        for rounding in ROUNDINGS
    ]


CONVERSIONS = {conversion.name: conversion for conversion in _all()}

_SHADER_CASES = {
    *("half_float", "float_half", "float_int", "float_uint", "float_char", "float_uchar"),
    *("char_sat_rte_float", "uchar_sat_rte_float"),
    *(f"{to}{rounding and '_'}{rounding}_float" for to in ("int", "uint") for rounding in ROUNDINGS),
}


def is_tested(row: Row, language: Language) -> bool:
    """OpenCL has every row. CUDA has no vectors to convert, and shaders have only what nnbench's kernels use."""
    if language == CUDA:
        return row.width == 1 and row.conversion.function == "convert"
    return not language.shader or (row.case in _SHADER_CASES and 1 <= row.width <= 4)


def select(patterns: Sequence[str], widths: Sequence[int]) -> list[Row]:
    """The rows are in the order of `CONVERSIONS`. Without patterns, all are chosen."""
    rows = set()
    for pattern in patterns or ["*"]:
        if not (names := [name for name in CONVERSIONS if fnmatchcase(name, pattern)]):
            raise InputError(_unknown(pattern))
        if not (found := {Row(name, width) for name in names for width in CONVERSIONS[name].widths if width in widths}):
            offered = ", ".join(spell_width(width) for width in CONVERSIONS[names[0]].widths)
            raise InputError(f"{shown(pattern)} has no such --vector-width; choose from {offered}")
        rows |= found
    return [row for name in CONVERSIONS for width in WIDTHS if (row := Row(name, width)) in rows]


def _unknown(pattern: str) -> str:
    listing = "`nnbench conform --list` prints the names"
    if re.search(r"[*?\[]", pattern):
        return f"no conversion matches {shown(pattern)}; {listing}"
    if re.match("(half|float|double)_sat_", pattern) and (legal := pattern.replace("_sat", "", 1)) in CONVERSIONS:
        return f"{pattern}: _sat is illegal for a floating-point result; use {legal}"
    hint = suggest(pattern, CONVERSIONS, listing)
    return f"unknown conversion {shown(pattern)}; a name is <to>[_sat][_rte|_rtp|_rtn|_rtz]_<from>; {hint}"


def spell_width(width: int) -> str:
    return str(width or "implicit")


def parse_widths(texts: Sequence[str]) -> list[int]:
    known = {spell_width(width): width for width in WIDTHS}
    widths = set()
    for word in (word.strip().lower() for text in texts for word in text.split(",")):
        if word not in known and word != str(IMPLICIT):
            raise InputError(f"--vector-width: {shown(word)} is not one of {', '.join(known)}")
        widths.add(known.get(word, IMPLICIT))
    return sorted(widths or WIDTHS)
