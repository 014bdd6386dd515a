"""Seeded inputs. The reference and each worker make the same ones, so none has to be sent."""

import math
from typing import Literal

import numpy as np

from nnbench.checking.hard import Hard, hardened, is_hard
from nnbench.problems.case import Case
from nnbench.problems.ops.base import INTEGER_PEAK, Op
from nnbench.support import host
from nnbench.tensors import quant
from nnbench.tensors.dtypes import FLOAT16, INT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

Pass = Literal["integer", "real", "tensors"] | Hard

_BLOCK = 2**21
_SEVEN_DEVIATIONS = 33
"""Of a product of two of the integer pass's values."""


def passes(case: Case) -> tuple[Pass, ...]:
    """The inputs a case is checked on, in order. The last are the ones it is timed on."""
    return ("integer", "real", "tensors") if case.tensors else ("integer", "real")


def make_inputs(case: Case, which: Pass, seed: int) -> Arrays:
    """The inputs as stored, in logical order."""
    if is_hard(which):
        return hardened(case, which, make_inputs(case, "real", seed))
    own: Arrays = {}
    if which == "tensors" and case.tensors:
        with np.load(case.tensors.path) as archive:
            own = dict(archive)
    inputs = {}
    for index, tensor in enumerate(case.op.inputs()):
        if tensor.name in own:
            inputs[tensor.name] = own[tensor.name].astype(tensor.dtype.numpy).reshape(tensor.shape)
            continue
        inputs[tensor.name] = _generate(case, tensor, which, [seed, index, which == "integer"])
    return inputs


def _generate(case: Case, tensor: Tensor, which: Pass, seed: list[int]) -> Array:
    """Each block has a seed of its own, so the values are the same on any number of cores."""
    values, within_domain = np.empty(tensor.size, tensor.dtype.numpy), tensor.domain or np.asarray

    def fill(start: int) -> None:
        block, random = values[start : start + _BLOCK], np.random.default_rng([*seed, start // _BLOCK])
        if tensor.quant:
            block[:] = _quantised(tensor, tensor.quant, random, block.size, extreme=which == "integer")
        elif tensor.bounds:
            small = which == "integer" and tensor.constant
            block[:] = random.integers(
                *(_middle(*tensor.bounds) if small else tensor.bounds), block.size, endpoint=True
            )
        elif which == "integer":
            block[:] = within_domain(_integers(tensor, random, block.size, case.op.exact_on_integers()))
            if (share := _nonzero_share(case.op)) < 1 and tensor == case.op.inputs()[0]:
                block[random.random(block.size, np.float32) > share] = 0
        else:
            block[:] = within_domain(_reals(tensor, random, block.size))

    host.on_every_core(fill, range(0, tensor.size, _BLOCK))
    return values.reshape(tensor.shape)


def _integers(tensor: Tensor, random: np.random.Generator, size: int, exact: bool) -> Array:
    """Small and never zero, so that every dropped term changes a sum."""
    values = random.integers(-INTEGER_PEAK, INTEGER_PEAK, size, np.int8)
    values += values >= 0
    # Weights of an inexact op keep their size, or a recurrent one would amplify every rounding error.
    step = 1.0 if exact or not tensor.constant else max(tensor.spread / 2, FLOAT16.smallest_normal)
    if tensor.dtype.saturates:
        step = max(step, tensor.dtype.smallest_normal)
    return np.asarray(values * np.float32(tensor.dtype.numpy.type(step)))


def _middle(low: int, high: int) -> tuple[int, int]:
    """Sixteen values, so that a sum of integer weights stays exact and within a narrow type's range."""
    centre = (low + high + 1) // 2
    return centre - 8, centre + 7


def _nonzero_share(op: Op) -> float:
    """A narrow type holds only small integers, so a long sum in one stays exact only if most of its terms are zero."""
    if not op.multiplies or not op.sum_type.is_narrow_float:
        return 1.0
    return (_SEVEN_DEVIATIONS * op.sum_type.unit_roundoff) ** -2 / op.terms()


def _reals(tensor: Tensor, random: np.random.Generator, size: int) -> Array:
    values = random.random(size, np.float32)
    values -= np.float32(0.5)
    values *= np.float32(math.sqrt(12) * tensor.spread)
    if tensor.dtype.is_narrow_float:  # a driver may flush denormals
        values[np.abs(values) < tensor.dtype.smallest_normal] = 0
    return values


def _quantised(tensor: Tensor, given: quant.Quant, random: np.random.Generator, size: int, extreme: bool) -> Array:
    """Small integers would all round to y's zero point, so the first pass takes the range's ends instead."""
    if tensor.dtype == INT32:
        reach = math.ceil(math.sqrt(3) * tensor.spread)
        return np.asarray(random.integers(-reach, reach, size, np.int32, endpoint=True))
    low, high = quant.drawn_range(given, tensor.dtype, tensor.constant)
    if extreme:
        ends = np.array([low, high], tensor.dtype.numpy)
        return np.asarray(np.where(random.integers(0, 2, size, np.uint8), ends[1], ends[0]))
    return np.asarray(random.integers(low, high, size, tensor.dtype.numpy, endpoint=True))
