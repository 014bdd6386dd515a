"""Hard but legal inputs: the real pass's, with the first one moved to where careless kernels break."""

import math
from typing import Literal, TypeGuard, get_args

import numpy as np

from nnbench import host
from nnbench.ops.base import Op
from nnbench.ops.tensor import Array, Arrays, Tensor

Hard = Literal["large", "negative", "offset", "constant"]
HARD: tuple[Hard, ...] = get_args(Hard)

_LARGE = 1000.0
"""Well past where exp overflows, and a size that real activations reach."""
_VERY_NEGATIVE = 1e6
"""Below the numbers that careless kernels take for minus infinity."""
_CONSTANTS = (0.0, 4.0, -0.75, 0.1, -30.0)
_END_STEPS = 8
_BLOCK = 2**18


def is_hard(which: str) -> TypeGuard[Hard]:
    return which in HARD


def hardened(op: Op, which: Hard, real: Arrays) -> Arrays:
    tensor = op.inputs()[0]
    if not (tensor.quant or tensor.dtype.is_float):
        return real
    given, values = real[tensor.name], np.empty(tensor.shape, tensor.dtype.numpy)
    if which == "constant":
        values[...] = _constant_rows(op, tensor, given)
        return real | {tensor.name: values}

    def fill(start: int) -> None:
        block = given.reshape(-1)[start : start + _BLOCK]
        moved = _at_the_ends(tensor, which, block) if tensor.quant else _far_out(op, tensor, which, block)
        values.reshape(-1)[start : start + _BLOCK] = tensor.domain(moved) if tensor.domain else moved

    host.on_every_core(fill, range(0, tensor.size, _BLOCK))
    return real | {tensor.name: values}


def describe(op: Op, which: Hard) -> str:
    tensor = op.inputs()[0]
    if which == "constant":
        return f"constant rows of {tensor.name}"
    if tensor.quant:
        end = {"large": "both ends", "negative": "the low end", "offset": "the high end"}[which]
        return f"{tensor.name} at {end} of its range"
    large = min(_LARGE, _room(op, tensor))
    return {
        "large": f"large {tensor.name}, up to ±{large:.4g}",
        "negative": f"very negative {tensor.name}, near {-_room(op, tensor):.4g}",
        "offset": f"{tensor.name} far from zero, near {large:.4g}",
    }[which]


def _room(op: Op, tensor: Tensor) -> float:
    """The largest size at which nothing overflows in a sound kernel."""
    types = tensor.dtype, op.sum_type, *(each.dtype for each in op.outputs() if each.dtype.is_float)
    return min(_VERY_NEGATIVE, min(each.largest for each in types) / op.gain())


def _far_out(op: Op, tensor: Tensor, which: Hard, real: Array) -> Array:
    even = real.astype(np.float32) * np.float32(1 / (math.sqrt(3) * tensor.spread))  # from -1 to 1
    room = _room(op, tensor)
    large = min(_LARGE, room)
    if which == "negative":
        return np.asarray(even * np.float32(min(16, room / 4)) - np.float32(room))
    if which == "offset":
        return np.asarray(even * np.float32(min(1, large / 4)) + np.float32(large))
    # Each decade gets as many values, since a function may break anywhere on the way.
    decades = np.float32(math.log(min(_LARGE, max(large, 2))))
    return np.asarray(np.copysign(np.exp((np.abs(even) - 1) * decades) * np.float32(large), even))


def _at_the_ends(tensor: Tensor, which: Hard, real: Array) -> Array:
    low, high = tensor.dtype.limits
    inward = real & (_END_STEPS - 1)
    upper = real & _END_STEPS > 0 if which == "large" else which == "offset"
    return np.where(upper, high - inward, low + inward)


def _constant_rows(op: Op, tensor: Tensor, real: Array) -> Array:
    shape = list(tensor.shape)
    for axis in op.row_axes:
        shape[axis] = 1
    if tensor.quant:
        return np.broadcast_to(real[tuple(map(slice, shape))], tensor.shape)
    constants = np.multiply(_CONSTANTS, min(1.0, _room(op, tensor) / 32))
    constants = (tensor.domain(constants) if tensor.domain else constants).astype(tensor.dtype.numpy)
    return np.broadcast_to(np.resize(constants, shape), tensor.shape)
