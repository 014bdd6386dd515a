"""Affine quantisation: real = scale * (stored - zero point)."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nnbench.support import schema
from nnbench.support.errors import shown
from nnbench.tensors.dtypes import DType

SUFFIXES = ("scale", "zero_point", "range")

SIGMAS = 3.0
"""A default output range reaches this many standard deviations either side: 0.3% of outputs saturate."""


@dataclass(frozen=True)
class Quant:
    scales: tuple[float, ...]
    """There is one for the tensor, or one for each index of its first axis."""
    zero_point: int

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only


def single(value: float) -> float:
    """Rounds to float32, in which every runtime stores a scale."""
    return float(np.float32(value))


def from_range(low: float, high: float, dtype: DType) -> Quant:
    least, most = dtype.limits
    scale = (np.float32(high) - np.float32(low)) / np.float32(most - least)
    zero_point = int(np.clip(np.rint(-np.float32(low) / scale), 0, most - least))
    return Quant((float(scale),), zero_point + least)


def drawn_range(quant: Quant, dtype: DType, constant: bool) -> tuple[int, int]:
    """Returns the stored values that generated data covers.

    Weights are drawn evenly about their zero point where that leaves most of the range, so that long sums
    stay centred.
    """
    low, high = dtype.limits
    reach = min(quant.zero_point - low, high - quant.zero_point)
    return (quant.zero_point - reach, quant.zero_point + reach) if constant and 4 * reach > high - low else (low, high)


def product_moments(first: tuple[int, int], second: tuple[int, int], terms: int) -> tuple[float, float]:
    """Returns mean and standard deviation of a sum of products of integers drawn evenly from two ranges."""
    means = [(low + high) / 2 for low, high in (first, second)]
    variances = [((high - low + 1) ** 2 - 1) / 12 for low, high in (first, second)]
    squares = math.prod(variance + mean**2 for mean, variance in zip(means, variances, strict=True))
    return terms * math.prod(means), math.sqrt(terms * (squares - math.prod(means) ** 2))


def _scale(value: object) -> float:
    return single(schema.number(value, 1e-18, 1e18))


def _range(value: object) -> tuple[float, float]:
    members = schema.parts(value)
    if len(members) != 2:
        raise ValueError(f"expected a minimum and a maximum, such as [-1, 1] or -1x1, got {shown(value)}")
    low, high = (schema.number(member, -1e18, 1e18) for member in members)
    if single(high) - single(low) < 1e-15:
        raise ValueError(f"the minimum must be below the maximum, got {low:g} and {high:g}")
    return low, high


Scale = Annotated[float | None, schema.optional(_scale)]
Scales = Annotated[tuple[float, ...] | None, schema.optional(lambda v: tuple(map(_scale, schema.parts(v))))]
ZeroPoint = Annotated[int | None, schema.optional(lambda value: schema.integer(value, -128, 255))]
Range = Annotated[tuple[float, float] | None, schema.optional(_range)]
