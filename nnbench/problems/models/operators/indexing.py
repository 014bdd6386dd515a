"""Gathers and scatters."""

from typing import Any

import numpy as np

from nnbench.problems.models.operators.registry import operator
from nnbench.tensors.tensor import Array

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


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
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        _REDUCTIONS[reduction].at(y, places, updates)
    return y
