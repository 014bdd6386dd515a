"""Seeded values for a tensor. Each process makes the same ones on the host, so none has to be sent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from nnbench.tensors import quant
from nnbench.tensors.array_api import DEVICE_PIECE, HOST, beside, empty, namespace, rounded, side_by_side
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.device_random import DeviceGenerator
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT32
from nnbench.tensors.tensor import Array, Tensor

INTEGER_PEAK = 3
"""It is the largest magnitude among the small integers."""

_BLOCK = 2**21
Random: TypeAlias = np.random.Generator | DeviceGenerator


def reals(tensor: Tensor, seed: Sequence[int], device: str = HOST) -> Array:
    """Draws values evenly about zero, or over the whole range of an integer tensor."""
    if isinstance(tensor.dtype, BlockFormat):
        draw_blocks = partial(_random_blocks, tensor.dtype, tensor.spread)
        return _in_blocks(tensor, seed, draw_blocks, device, tensor.dtype.block_bytes)

    def draw(random: Random, size: int) -> Array:
        if tensor.quant:
            return _quantised(tensor, tensor.quant, random, size, extreme=False)
        if tensor.bounds:
            return random.integers(*tensor.bounds, size, endpoint=True)
        values = random.random(size, np.float32)
        values -= 0.5
        values *= math.sqrt(12) * tensor.spread
        return in_domain(tensor, values)

    return _in_blocks(tensor, seed, draw, device)


def in_domain(tensor: Tensor, values: Array) -> Array:
    """Zeroes what would be denormal, since a driver may flush that, and moves the values to where the op is defined."""
    if tensor.dtype.is_narrow_float:
        values[abs(values) < tensor.dtype.smallest_normal] = 0
    return tensor.domain(values) if tensor.domain else values


def small_integers(tensor: Tensor, seed: Sequence[int], exact: bool, density: float = 1.0, device: str = HOST) -> Array:
    """Draws integers that are never zero, so that every dropped term changes a sum, and keeps `density` of them.

    Unless they must be `exact`, weights keep their usual size, or a recurrent op would amplify every rounding error.
    """
    if isinstance(tensor.dtype, BlockFormat):  # its scales would not keep them whole, so half of those are denormal
        _, kind, (usual, *_) = tensor.dtype.scales
        spread = 2.0 ** (1 - kind.bias) / usual if kind.fraction_bits else tensor.spread
        return reals(replace(tensor, spread=spread), seed, device)
    step = 1.0 if exact or not tensor.constant else max(_power_of_two(tensor.spread / 2), FLOAT16.smallest_normal)
    if tensor.dtype.saturates:
        step = max(step, tensor.dtype.smallest_normal)

    def draw(random: Random, size: int) -> Array:
        if tensor.quant:
            return _quantised(tensor, tensor.quant, random, size, extreme=True)
        if tensor.bounds:
            bounds = _middle(*tensor.bounds) if tensor.constant else tensor.bounds
            return random.integers(*bounds, size, endpoint=True)
        whole = random.integers(-INTEGER_PEAK, INTEGER_PEAK, size, np.int8)
        whole += whole >= 0
        xp = namespace(whole)
        values = (tensor.domain or xp.asarray)(rounded(whole, FLOAT32) * float(tensor.dtype.numpy.type(step)))
        return xp.where(random.random(size, np.float32) > density, 0, values) if density < 1 else values

    return _in_blocks(tensor, seed, draw, device)


def _power_of_two(size: float) -> float:
    """Its multiples are as exact as whole numbers."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _random_blocks(format: BlockFormat, spread: float, random: Random, size: int) -> Array:
    """Every bit of the integers is drawn. The floats differ up to fourfold, so that a neighbour's shows."""
    blocks = random.integers(0, 255, size, np.uint8, endpoint=True).reshape(-1, format.block_bytes)
    start, kind, usual = format.scales
    factors = namespace(blocks).exp2(2 * random.random(len(blocks) * len(usual), np.float32) - 1)
    codes = kind.encode(factors.reshape(-1, len(usual)) * beside(np.array(usual, np.float32) * spread, blocks))
    stored = blocks[:, start : start + len(usual) * kind.nbytes]
    stored[:, :: kind.nbytes] = codes & 255
    if kind.nbytes == 2:  # a quantiser gives a scale either sign, unless there is a minimum beside it
        stored[:, 1::2] = codes >> 8 | stored[:, 1::2] & (0 if format.sub_fields == 2 else 128)
    return blocks.reshape(-1)


def _in_blocks(
    tensor: Tensor, seed: Sequence[int], draw: Callable[[Random, int], Array], device: str, multiple: int = 1
) -> Array:
    """Each block has a seed of its own, so the values are the same on any number of cores."""
    values = empty([tensor.size], tensor.dtype, device)
    step = (DEVICE_PIECE if device else _BLOCK) // multiple * multiple

    def fill(start: int) -> None:
        block, own = values[start : start + step], [*seed, start // step]
        block[:] = draw(DeviceGenerator(own, device) if device else np.random.default_rng(own), len(block))

    side_by_side(fill, range(0, tensor.size, step), device)
    return values.reshape(tensor.shape)


def _middle(low: int, high: int) -> tuple[int, int]:
    """Keeps sixteen values, so that a sum of integer weights stays exact and within a narrow type's range."""
    centre = (low + high + 1) // 2
    return centre - 8, centre + 7


def _quantised(tensor: Tensor, given: quant.Quant, random: Random, size: int, extreme: bool) -> Array:
    """Small integers would all round to y's zero point, so the first pass takes the range's ends instead."""
    if tensor.dtype == INT32:
        reach = math.ceil(tensor.largest_drawn)
        return random.integers(-reach, reach, size, np.int32, endpoint=True)
    low, high = quant.drawn_range(given, tensor.dtype, tensor.constant)
    if extreme:
        upper = random.integers(0, 2, size, np.uint8) > 0
        return namespace(upper).where(upper, high, low)
    return random.integers(low, high, size, tensor.dtype.numpy, endpoint=True)
