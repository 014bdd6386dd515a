"""Gathers, scatters, and axes of length one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnbench.problems.models.operators.registry import operator, require
from nnbench.tensors.tensor import Array

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@operator("Squeeze")
def squeeze(x: Array, given: Array | None = None, *, axes: Sequence[int] = ()) -> Array:
    return x.squeeze(tuple(axes if given is None else given.flat) or None)


@operator("Unsqueeze")
def unsqueeze(x: Array, given: Array | None = None, *, axes: Sequence[int] = ()) -> Array:
    return np.expand_dims(x, tuple(axes if given is None else given.flat))


@operator("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[*batches, *np.moveaxis(indices, -1, 0)]


@operator("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return _scattered(x, tuple(places), updates, reduction)


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    require(reduction in ("none", *_REDUCTIONS), f"the reduction {reduction}")
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        _REDUCTIONS[reduction].at(y, places, updates)
    return y
