"""Seeded inputs. The reference and each worker make the same ones, so none has to be sent."""

import math
from typing import Literal

import numpy as np

from nnbench.ops import quant
from nnbench.ops.base import INTEGER_PEAK
from nnbench.ops.case import Case
from nnbench.ops.tensor import Array, Arrays, Tensor

Pass = Literal["integer", "real", "tensors"]

_SMALLEST_NORMAL_HALF = 2.0**-14


def passes(case: Case) -> tuple[Pass, ...]:
    """The inputs a case is checked on, in order. The last are the ones it is timed on."""
    return ("integer", "real", "tensors") if case.tensors else ("integer", "real")


def make_inputs(case: Case, which: Pass, seed: int) -> Arrays:
    """The inputs as stored, in logical order."""
    own: Arrays = {}
    if which == "tensors" and case.tensors:
        with np.load(case.tensors.path) as archive:
            own = dict(archive)
    inputs = {}
    for index, tensor in enumerate(case.op.inputs()):
        if tensor.name in own:
            inputs[tensor.name] = own[tensor.name].astype(tensor.dtype).reshape(tensor.shape)
            continue
        random = np.random.default_rng([seed, index, which == "integer"])
        if tensor.quant:
            inputs[tensor.name] = _quantised(tensor, tensor.quant, random, extreme=which == "integer")
        elif which == "integer":
            inputs[tensor.name] = _integers(tensor, random, case.op.exact_on_integers())
        else:
            inputs[tensor.name] = _reals(tensor, random)
    return inputs


def _integers(tensor: Tensor, random: np.random.Generator, exact: bool) -> Array:
    """Small and never zero, so that every dropped term changes a sum."""
    values = random.integers(-INTEGER_PEAK, INTEGER_PEAK, tensor.shape, np.int8)
    values += values >= 0
    # Weights of an inexact op keep their size, or a recurrent one would amplify every rounding error.
    step = 1.0 if exact or not tensor.constant else max(tensor.spread / 2, _SMALLEST_NORMAL_HALF)
    return np.asarray(np.multiply(values, step, dtype=tensor.dtype))


def _reals(tensor: Tensor, random: np.random.Generator) -> Array:
    values = random.random(tensor.shape, np.float32)
    values -= np.float32(0.5)
    values *= np.float32(math.sqrt(12) * tensor.spread)
    if tensor.dtype == "float16":  # a driver may flush denormals
        values[np.abs(values) < _SMALLEST_NORMAL_HALF] = 0
    return values.astype(tensor.dtype, copy=False)


def _quantised(tensor: Tensor, given: quant.Quant, random: np.random.Generator, extreme: bool) -> Array:
    """Small integers would all round to y's zero point, so the first pass takes the range's ends instead."""
    if tensor.dtype == "int32":
        reach = math.ceil(math.sqrt(3) * tensor.spread)
        return np.asarray(random.integers(-reach, reach, tensor.shape, np.int32, endpoint=True))
    low, high = quant.drawn_range(given, tensor.dtype, tensor.constant)
    if extreme:
        ends = np.array([low, high], tensor.dtype)
        return np.asarray(np.where(random.integers(0, 2, tensor.shape, np.uint8), ends[1], ends[0]))
    return np.asarray(random.integers(low, high, tensor.shape, np.dtype(tensor.dtype), endpoint=True))
