"""A NumPy program as a list of calls on arrays that already exist.

A lowering adds the steps that compute an op's outputs from its inputs, and returns the name of its method. Arrays are
in the device's layout. For 8-bit types, inputs arrive less their zero points, and y is left in steps of its scale.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnbench.backends.common.arrays import aligned_bytes
from nnbench.backends.libraries.base import Lowerings
from nnbench.problems.ops import Op
from nnbench.problems.ops.activations import CLAMPS, GELU_CUBIC, SELF_GATED
from nnbench.support import host
from nnbench.tensors.tensor import Array

lowerings = Lowerings[str]("the NumPy backend has no {op}")


class Steps:
    def __init__(self, op: Op) -> None:
        # BLAS has no integers, so 8-bit sums are made in the narrowest float that keeps them exact.
        exact_in_float32 = not op.quantised or op.terms() * 255 * 255 < 2**23
        self.dtype = np.dtype(op.dtype.numpy if op.copies else np.float32 if exact_in_float32 else np.float64)
        self.timed: list[Callable[[], object]] = []
        self.setup: list[Callable[[], object]] = []

    def array(self, *shape: int, fill: float = 0.0) -> Array:
        host.require_memory(nbytes := math.prod(shape) * self.dtype.itemsize, "NumPy")
        array = aligned_bytes(nbytes).view(self.dtype).reshape(shape)
        np.copyto(array, fill, casting="unsafe")
        return array

    def add(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> None:
        self.timed.append(partial(function, *arguments, **keywords))

    def once(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> None:
        """Adds an untimed step on constants, which runs after each upload."""
        self.setup.append(partial(function, *arguments, **keywords))

    def scale(self, y: Array, factor: Any) -> None:
        if np.any(factor != 1):
            self.add(np.multiply, y, np.asarray(factor, self.dtype), out=y)

    def constant(self, view: Array) -> Array:
        """Returns a contiguous copy of a view of a constant."""
        copy = self.array(*view.shape)
        self.once(np.copyto, copy, view)
        return copy


def logistic(x: Array, out: Array) -> None:
    np.negative(x, out=out)
    np.exp(out, out=out)
    out += 1
    np.reciprocal(out, out=out)


def activate(steps: Steps, fn: str, slope: float, x: Array, y: Array) -> None:
    """x and y must be two arrays."""
    if fn in CLAMPS:
        steps.add(np.clip, x, *CLAMPS[fn], out=y)  # faster than maximum with a scalar
    elif fn == "leaky_relu":
        steps.add(np.multiply, x, slope, out=y)
        steps.add(np.maximum, x, y, out=y)
    elif fn in ("hard_sigmoid", "hard_swish"):
        steps.add(np.multiply, x, slope if fn == "hard_sigmoid" else 1 / 6, out=y)
        steps.add(np.add, y, 0.5, out=y)
        steps.add(np.clip, y, 0, 1, out=y)
    elif fn == "tanh":
        steps.add(np.tanh, x, out=y)
    elif fn == "gelu":
        from scipy.special import erf  # NumPy has none

        steps.add(np.multiply, x, math.sqrt(0.5), out=y)
        steps.add(erf, y, out=y)
        steps.add(np.add, y, 1, out=y)
        steps.scale(y, 0.5)
    elif fn == "gelu_tanh":
        steps.add(np.square, x, out=y)
        steps.scale(y, GELU_CUBIC * math.sqrt(8 / math.pi))
        steps.add(np.add, y, math.sqrt(8 / math.pi), out=y)
        steps.add(np.multiply, y, x, out=y)
        steps.add(logistic, y, y)
    else:
        steps.add(logistic, x, y)
    if fn in SELF_GATED:
        steps.add(np.multiply, y, x, out=y)
