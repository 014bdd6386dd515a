"""Errors like those of another sound runtime, with which a model's sensitivity is measured."""

import math
from typing import Any, TypeGuard

import numpy as np

from nnbench.tensors.tensor import Array

FLOAT32_NOISE = 1e-6
"""A sound runtime's result for one layer is off by about this share."""
_PERIOD = 65_521
"""Drawing afresh for each element would take longer than the model does."""


def is_float(value: Any) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and "float" in value.dtype.name


class RoundingNoise:
    def __init__(self, share: float) -> None:
        self._rng = np.random.default_rng(1)
        self._errors = share * self._rng.standard_normal(_PERIOD, np.float32)

    def added(self, y: Array, cancels: bool = False) -> Array:
        """Whole numbers stay, as they are mostly exact. Where terms cancel, a small result errs as the others do."""
        wide = y.astype(np.promote_types(np.float32, y.dtype if y.itemsize > 2 else np.float32), copy=False)
        with np.errstate(all="ignore"):
            sizes = np.where(np.abs(wide - np.rint(wide)) > 0, np.abs(wide), 0)
            if cancels and y.size:
                sizes = np.where(sizes > 0, np.maximum(sizes, sizes.mean()), 0)
            errors = np.resize(np.roll(self._errors, self._rng.integers(_PERIOD))[: max(1, y.size)], y.shape)
            return np.asarray(wide + errors * sizes).astype(y.dtype, copy=False)


def relative_error(got: Array, expected: Array) -> float:
    """Returns the L2 norm of the difference as a share of what was expected, or infinity for another kind of result."""
    if got.size != expected.size:
        return math.inf
    y, wanted = got.astype(float).ravel(), expected.astype(float).ravel()
    if not (finite := np.isfinite(wanted)).all():
        if not np.array_equal(y[~finite], wanted[~finite], equal_nan=True):
            return math.inf
        y, wanted = y[finite], wanted[finite]
    error, size = float(np.linalg.norm(y - wanted)), norm(wanted, expected.dtype)
    return 0.0 if not error else error / size if size and math.isfinite(error) else math.inf


def norm(values: Array, dtype: np.dtype[Any]) -> float:
    """Quantised values are taken from their middle, since a zero point would make any error look small."""
    centred = values - np.median(values) if dtype.kind in "iu" and dtype.itemsize == 1 and values.size > 1 else values
    return float(np.linalg.norm(centred) or np.linalg.norm(values))
