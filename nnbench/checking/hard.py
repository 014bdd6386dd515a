"""Hard but legal inputs: the real pass's, with the first one moved to where careless kernels break."""

import math
from typing import Literal, TypeGuard, get_args

import numpy as np

from nnbench.problems.case import Case
from nnbench.support import host
from nnbench.tensors.tensor import Array, Arrays, Tensor

Hard = Literal["large", "negative", "offset", "constant"]
HARD: tuple[Hard, ...] = get_args(Hard)

_LARGE = 1000.0
"""It is well past where exp overflows, and a size that real activations reach."""
_VERY_NEGATIVE = 1e6
"""Its negative lies below the numbers that careless kernels take for minus infinity."""
_CONSTANTS = (0.0, 4.0, -0.75, 0.1, -30.0)
_END_STEPS = 8
_BLOCK = 2**18


def is_hard(which: str) -> TypeGuard[Hard]:
    return which in HARD


def hardened(case: Case, which: Hard, real: Arrays) -> Arrays:
    tensor = case.tensor_problem.inputs()[0]
    if not (tensor.quant or tensor.dtype.is_float):
        return real
    given, values = real[tensor.name], np.empty(tensor.shape, tensor.dtype.numpy)
    if which == "constant":
        values[...] = _constant_rows(case, tensor, given)
        return real | {tensor.name: values}

    def fill(start: int) -> None:
        block = given.reshape(-1)[start : start + _BLOCK]
        moved = _hard_integers(tensor, which, block) if tensor.quant else _hard_floats(case, tensor, which, block)
        values.reshape(-1)[start : start + _BLOCK] = _within_limits(case, tensor, moved)

    host.on_every_core(fill, range(0, tensor.size, _BLOCK))
    return real | {tensor.name: values}


def describe(case: Case, which: Hard) -> str:
    tensor = case.tensor_problem.inputs()[0]
    if which == "constant":
        return f"constant rows of {tensor.name}"
    if tensor.quant:
        end = {"large": "both ends", "negative": "the low end", "offset": "the high end"}[which]
        return f"{tensor.name} at {end} of its range"
    large = min(_LARGE, _largest_safe(case, tensor))
    return {
        "large": f"large {tensor.name}, up to ±{large:.4g}",
        "negative": f"very negative {tensor.name}, near {-_largest_safe(case, tensor):.4g}",
        "offset": f"{tensor.name} far from zero, near {large:.4g}",
    }[which]


def _largest_safe(case: Case, tensor: Tensor) -> float:
    """Returns the largest size that the kernel is meant for, and at which nothing overflows in a sound one."""
    op = case.tensor_problem
    types = tensor.dtype, op.sum_type, *(each.dtype for each in op.outputs() if each.dtype.is_float)
    return min(_VERY_NEGATIVE, min(each.largest for each in types) / op.gain(), case.input_limit or math.inf)


def _within_limits(case: Case, tensor: Tensor, values: Array) -> Array:
    """Moves the values into the op's domain, and within the kernel's limit even once they are rounded."""
    values = tensor.domain(values) if tensor.domain else values
    if not case.input_limit or tensor.quant:
        return values
    limit = case.input_limit * (1 - 2 * tensor.dtype.unit_roundoff)
    return np.asarray(np.clip(values, -limit, limit))


def _hard_floats(case: Case, tensor: Tensor, which: Hard, real: Array) -> Array:
    even = real.astype(np.float32) * np.float32(1 / (math.sqrt(3) * tensor.spread))  # from -1 to 1
    room, limit = _largest_safe(case, tensor), case.input_limit or math.inf
    large = min(_LARGE, room)
    if which == "negative":
        reach = min(16, room / 4)
        return np.asarray(even * np.float32(reach) - np.float32(min(room, limit - reach)))
    if which == "offset":
        reach = min(1, large / 4)
        return np.asarray(even * np.float32(reach) + np.float32(min(large, limit - reach)))
    # Each decade gets as many values, since a function may break anywhere on the way.
    decades = np.float32(math.log(min(_LARGE, max(large, 2))))
    return np.asarray(np.copysign(np.exp((np.abs(even) - 1) * decades) * np.float32(large), even))


def _hard_integers(tensor: Tensor, which: Hard, real: Array) -> Array:
    low, high = tensor.dtype.limits
    inward = real & (_END_STEPS - 1)
    upper = real & _END_STEPS > 0 if which == "large" else which == "offset"
    return np.where(upper, high - inward, low + inward)


def _constant_rows(case: Case, tensor: Tensor, real: Array) -> Array:
    shape = list(tensor.shape)
    for axis in case.tensor_problem.row_axes:
        shape[axis] = 1
    if tensor.quant:
        return np.broadcast_to(real[tuple(map(slice, shape))], tensor.shape)
    constants = np.multiply(_CONSTANTS, min(1.0, _largest_safe(case, tensor) / 32))
    constants = _within_limits(case, tensor, constants).astype(tensor.dtype.numpy)
    return np.broadcast_to(np.resize(constants, shape), tensor.shape)
