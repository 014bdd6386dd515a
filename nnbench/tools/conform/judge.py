"""Compares a device's results with the reference, allowing only what the specification allows."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from pydantic import Field

from nnbench.results.records import Record
from nnbench.tensors.tensor import Array
from nnbench.tools.conform import reference
from nnbench.tools.conform.cases import Conversion
from nnbench.tools.conform.traits import Traits


class Mismatch(NamedTuple):
    chunk: int
    position: int
    input: int
    expected: int
    actual: int


class ConversionTally(Record):
    """What some of one row's inputs showed. Tallies add up in any order."""

    counts: dict[str, int] = Field(default_factory=dict)
    first: Mismatch | None = None
    first_nan: Mismatch | None = None

    def __add__(self, other: "ConversionTally") -> "ConversionTally":
        return ConversionTally(
            counts=Counter(self.counts) + Counter(other.counts),
            first=min(filter(None, (self.first, other.first)), default=None),
            first_nan=min(filter(None, (self.first_nan, other.first_nan)), default=None),
        )


class Judge:
    """It judges one conversion on one chunk of inputs, at any width."""

    def __init__(self, conversion: Conversion, traits: Traits, inputs: Array, chunk: int = 0) -> None:
        self._conversion, self._shader, self._inputs, self._chunk = conversion, traits.shader, inputs, chunk
        source, to = conversion.source, conversion.to
        exact = reference.convert(inputs, source, to, traits.rounding(conversion), conversion.saturates)
        self._expected, nothing = exact.patterns, np.zeros(len(inputs), bool)
        self._defined = exact.in_range if source.floating and not conversion.saturates else ~nothing
        self._nan = self._infinite = self._flushable = self._shows_flushing = nothing
        self._choices: dict[str, Array] = {}
        if traits.shader and to.floating and (source.fraction or source.bits) > to.fraction:
            self._choices = {mode: reference.convert(inputs, source, to, mode).patterns for mode in reference.MODES}
        if source.floating:
            size = source.unsigned(inputs)
            if traits.shader and not to.signed and not conversion.saturates:
                self._defined &= inputs == size  # even -0.5 is undefined as a uint
            self._nan = (size > source.infinity) & self._defined
            self._infinite = (size == source.infinity) & self._defined
            flushing = [each for each in (source, to) if traits.may_flush(conversion, each)]
            if normal := max((source.power(1 - each.bias) for each in flushing), default=0):
                self._flushable = (size > 0) & (size < normal) & self._defined
                self._shows_flushing = self._flushable & ~self._zero(self._choices.get("rtz", self._expected))

    def tally(self, actual: Array) -> ConversionTally:
        to, defined = self._conversion.to, _count(self._defined)
        counts = {"inputs": defined, "undefined": len(actual) - defined}
        bad, first_nan = (actual != self._expected) & self._defined, None
        if self._nan.any():
            if to.floating:
                bad &= ~(self._nan & (to.unsigned(actual) > to.infinity))
            if self._shader or not to.floating:
                bad_nans = bad & self._nan
                counts |= {"nan_inputs": _count(self._nan), "nan_mismatches": _count(bad_nans)}
                bad, first_nan = bad & ~bad_nans, self._first(bad_nans, actual)
        if self._flushable.any():
            zero = self._zero(actual)
            counts |= {"flushed": _count(self._shows_flushing & zero), "kept": _count(self._shows_flushing & ~zero)}
            bad &= ~(self._flushable & zero)
        if self._shader:
            bad = self._without_allowed_choices(bad, actual, counts)
        counts["mismatches"] = _count(bad)
        return ConversionTally(counts=counts, first=self._first(bad, actual), first_nan=first_nan)

    def _without_allowed_choices(self, bad: Array, actual: Array, counts: dict[str, int]) -> Array:
        """Counts what a shader's driver chose to do, and excuses it."""
        zero = self._zero(actual)
        signs, infinities = bad & zero & self._zero(self._expected), bad & self._infinite
        counts |= {"zero_signs": _count(signs), "infinities": _count(infinities)}
        bad = bad & ~signs & ~infinities
        if self._choices:
            down, up = self._choices["rtn"], self._choices["rtp"]
            bad &= (actual != down) & (actual != up)
            rounded = (down != up) & ~(self._flushable & zero)
            counts["rounded"] = _count(rounded)
            counts |= {mode: _count(rounded & (actual == each)) for mode, each in self._choices.items()}
        return bad

    def _zero(self, results: Array) -> Array:
        to = self._conversion.to
        zero: Array = (to.unsigned(results) if to.floating else results) == 0
        return zero

    def _first(self, bad: Array, actual: Array) -> Mismatch | None:
        if not bad[at := int(bad.argmax())]:
            return None
        return Mismatch(self._chunk, at, int(self._inputs[at]), int(self._expected[at]), int(actual[at]))


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
