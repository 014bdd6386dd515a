"""A NumPy program as a list of calls on arrays that already exist."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnbench.backends.common.aligned import aligned_bytes
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.tensors.tensor import Array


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
        """For constants: run after each upload, untimed."""
        self.setup.append(partial(function, *arguments, **keywords))

    def scale(self, y: Array, factor: Any) -> None:
        if np.any(factor != 1):
            self.add(np.multiply, y, np.asarray(factor, self.dtype), out=y)

    def constant(self, view: Array) -> Array:
        """A contiguous copy of a view of a constant."""
        copy = self.array(*view.shape)
        self.once(np.copyto, copy, view)
        return copy
