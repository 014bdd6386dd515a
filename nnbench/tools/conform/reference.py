"""Exact conversions, from bit patterns to bit patterns.

Only integers are used, and only in ways that C defines, so neither the host's rounding mode nor its flushing of
denormals can change a result.
"""

from typing import NamedTuple

import numpy as np

from nnbench.tensors.tensor import Array
from nnbench.tools.conform.scalars import Scalar

MODES = ("rte", "rtz", "rtp", "rtn", "rta")
"""`rta` takes ties away from zero. No conversion asks for it, but a shader's driver may choose it."""

_BLOCK = 2**14
"""Elements at a time, so that the temporaries stay in the cache."""
_ONE = np.uint64(1)


class Exact(NamedTuple):
    patterns: Array
    in_range: Array
    """False where an integer result had to be clamped or wrapped, or came from a NaN."""


class _Decoded(NamedTuple):
    """significand * 2^exponent. For infinities and NaNs those two mean nothing."""

    negative: Array
    significand: Array
    exponent: Array


def convert(patterns: Array, source: Scalar, to: Scalar, mode: str, saturate: bool = False) -> Exact:
    result = Exact(np.empty(len(patterns), to.storage), np.ones(len(patterns), bool))
    for start in range(0, len(patterns), _BLOCK):
        block = slice(start, start + _BLOCK)
        if to.floating:
            result.patterns[block] = _to_float(patterns[block], source, to, mode)
        else:
            result.patterns[block], result.in_range[block] = _to_integer(patterns[block], source, to, mode, saturate)
    return result


def _decode(patterns: Array, source: Scalar) -> _Decoded:
    wide = patterns.astype(np.uint64)
    negative = patterns >= source.sign if source.signed else np.zeros(len(wide), bool)
    if not source.floating:
        magnitude = _negated(wide, negative) & np.uint64(2 * source.sign - 1)
        return _Decoded(negative, magnitude, np.zeros(len(wide), np.int64))
    fraction = np.uint64(source.fraction)
    wide = source.unsigned(wide)
    steps = np.maximum(wide >> fraction, _ONE) - _ONE  # denormals have the least normal exponent, and no leading 1
    return _Decoded(negative, wide - (steps << fraction), steps.view(np.int64) + (1 - source.bias - source.fraction))


def _negated(values: Array, where: Array) -> Array:
    """Negates in two's complement."""
    ones = where.astype(np.uint64)
    negated: Array = (values ^ -ones) + ones
    return negated


def _scaled(value: _Decoded, exponent: Array, mode: str) -> Array:
    """The magnitude of significand * 2^exponent, rounded to a whole number.

    Only floating-point sources are shifted further right than 63 places, and they have too few bits for that to matter.
    """
    right = np.clip(-exponent, 0, 63).view(np.uint64)
    whole = value.significand >> right
    rest = value.significand - (whole << right)
    if mode == "rte":
        whole += (rest << _ONE) + (whole & _ONE) > _ONE << right
    elif mode == "rta":
        whole += rest << _ONE >= _ONE << right
    elif mode != "rtz":
        whole += (rest != 0) & (value.negative == (mode == "rtn"))
    scaled: Array = whole << np.clip(exponent, 0, 63).view(np.uint64)
    return scaled


def _to_integer(patterns: Array, source: Scalar, to: Scalar, mode: str, saturate: bool) -> tuple[Array, Array]:
    value, (low, high) = _decode(patterns, source), to.range
    magnitude = _scaled(value, value.exponent, mode) if source.floating else value.significand
    limit = np.where(value.negative, np.uint64(-low), np.uint64(high))
    in_range = magnitude <= limit
    if source.floating:
        in_range &= source.unsigned(patterns) < min(source.power(64), source.infinity)
    if saturate:
        magnitude = np.where(in_range, magnitude, limit)
        if source.floating:
            magnitude[source.unsigned(patterns) > source.infinity] = 0
    return _negated(magnitude, value.negative), in_range


def _to_float(patterns: Array, source: Scalar, to: Scalar, mode: str) -> Array:
    value, least = _decode(patterns, source), 1 - to.bias - to.fraction
    # Unless the result is wider, a denormal source gives a denormal, wherever its top bit is.
    top = source.fraction if source.fraction >= to.fraction else _top_bit(value.significand)
    quantum = np.maximum(value.exponent + top - to.fraction, least)
    # The leading 1, and any carry out of the rounding, add themselves to the exponent's field.
    result = (quantum - least).view(np.uint64) << np.uint64(to.fraction)
    result += _scaled(value, value.exponent - quantum, mode)
    result[value.significand == 0] = 0
    inward = np.bool_(mode == "rtz") if mode not in ("rtp", "rtn") else value.negative == (mode == "rtp")
    result = np.minimum(result, np.uint64(to.infinity) - inward.astype(np.uint64))
    if source.floating:
        result[source.unsigned(patterns) == source.infinity] = to.infinity
        result[source.unsigned(patterns) > source.infinity] = to.infinity | 1 << (to.fraction - 1)
    signed: Array = result | value.negative.astype(np.uint64) << np.uint64(to.bits - 1)
    return signed


def _top_bit(values: Array) -> Array:
    top = np.zeros(len(values), np.uint64)
    for step in map(np.uint64, (32, 16, 8, 4, 2, 1)):
        top += (values >> (top + step) != 0) * step
    return top.view(np.int64)
