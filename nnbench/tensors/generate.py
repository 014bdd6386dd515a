"""Seeded values for a tensor. Each process makes the same ones, so none has to be sent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnbench.support import host
from nnbench.tensors import quant
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT32
from nnbench.tensors.formats import BlockFormat
from nnbench.tensors.tensor import Array, Tensor

INTEGER_PEAK = 3
"""It is the largest magnitude among the small integers."""

_BLOCK = 2**21


def reals(tensor: Tensor, seed: Sequence[int]) -> Array:
    """Draws values evenly about zero, or over the whole range of an integer tensor."""
    if isinstance(tensor.dtype, BlockFormat):
        values = replace(tensor, dtype=FLOAT32, shape=tensor.dtype.value_shape(tensor.shape))
        return tensor.dtype.quantise(reals(values, seed))

    def draw(random: np.random.Generator, size: int) -> Array:
        if tensor.quant:
            return _quantised(tensor, tensor.quant, random, size, extreme=False)
        if tensor.bounds:
            return np.asarray(random.integers(*tensor.bounds, size, endpoint=True))
        values = random.random(size, np.float32)
        values -= np.float32(0.5)
        values *= np.float32(math.sqrt(12) * tensor.spread)
        return in_domain(tensor, values)

    return _in_blocks(tensor, seed, draw)


def in_domain(tensor: Tensor, values: Array) -> Array:
    """Zeroes what would be denormal, since a driver may flush that, and moves the values to where the op is defined."""
    if tensor.dtype.is_narrow_float:
        values[np.abs(values) < tensor.dtype.smallest_normal] = 0
    return tensor.domain(values) if tensor.domain else values


def small_integers(tensor: Tensor, seed: Sequence[int], exact: bool, density: float = 1.0) -> Array:
    """Draws integers that are never zero, so that every dropped term changes a sum, and keeps `density` of them.

    Unless they must be `exact`, weights keep their usual size, or a recurrent op would amplify every rounding error.
    """
    if isinstance(tensor.dtype, BlockFormat):  # its scales would not keep them whole
        return reals(tensor, seed)
    step = 1.0 if exact or not tensor.constant else max(_power_of_two(tensor.spread / 2), FLOAT16.smallest_normal)
    if tensor.dtype.saturates:
        step = max(step, tensor.dtype.smallest_normal)

    def draw(random: np.random.Generator, size: int) -> Array:
        if tensor.quant:
            return _quantised(tensor, tensor.quant, random, size, extreme=True)
        if tensor.bounds:
            bounds = _middle(*tensor.bounds) if tensor.constant else tensor.bounds
            return np.asarray(random.integers(*bounds, size, endpoint=True))
        whole = random.integers(-INTEGER_PEAK, INTEGER_PEAK, size, np.int8)
        whole += whole >= 0
        values = (tensor.domain or np.asarray)(whole * np.float32(tensor.dtype.numpy.type(step)))
        return np.where(random.random(size, np.float32) > density, 0, values) if density < 1 else values

    return _in_blocks(tensor, seed, draw)


def _power_of_two(size: float) -> float:
    """Its multiples are as exact as whole numbers."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _in_blocks(tensor: Tensor, seed: Sequence[int], draw: Callable[[np.random.Generator, int], Array]) -> Array:
    """Each block has a seed of its own, so the values are the same on any number of cores."""
    values = np.empty(tensor.size, tensor.dtype.numpy)

    def fill(start: int) -> None:
        block = values[start : start + _BLOCK]
        block[:] = draw(np.random.default_rng([*seed, start // _BLOCK]), block.size)

    host.on_every_core(fill, range(0, tensor.size, _BLOCK))
    return values.reshape(tensor.shape)


def _middle(low: int, high: int) -> tuple[int, int]:
    """Keeps sixteen values, so that a sum of integer weights stays exact and within a narrow type's range."""
    centre = (low + high + 1) // 2
    return centre - 8, centre + 7


def _quantised(tensor: Tensor, given: quant.Quant, random: np.random.Generator, size: int, extreme: bool) -> Array:
    """Small integers would all round to y's zero point, so the first pass takes the range's ends instead."""
    if tensor.dtype == INT32:
        reach = math.ceil(tensor.largest_drawn)
        return np.asarray(random.integers(-reach, reach, size, np.int32, endpoint=True))
    low, high = quant.drawn_range(given, tensor.dtype, tensor.constant)
    if extreme:
        ends = np.array([low, high], tensor.dtype.numpy)
        return np.asarray(np.where(random.integers(0, 2, size, np.uint8), ends[1], ends[0]))
    return np.asarray(random.integers(low, high, size, tensor.dtype.numpy, endpoint=True))
