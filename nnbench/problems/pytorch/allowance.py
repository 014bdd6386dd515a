"""Derives an output's allowance from how far the trials with rounding noise lie from its exact values."""

import math
from collections.abc import Sequence

import numpy as np

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.support import host
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Array, Tensor

_COARSER = 16
SCALES = (1, -1, _COARSER, -_COARSER)
"""The trials have this much noise. The coarse pair finds the thresholds that a kernel's errors might cross."""
_MARGIN, _MARGIN_FOR_FEW = 3.0, 8.0
_ROW = 64
"""Errors are pooled over rows of at least this many elements, since so few trials may all be lucky at any one."""
_PIECE = 2**16


def magnitude(output: Tensor, exact: Array, trials: Sequence[Array], sums: DType) -> Array:
    """A float's is the magnitude whose roundings add up to its allowance, and an integer's is that allowance itself."""
    length = next(
        (size for at in reversed(range(exact.ndim)) if (size := math.prod(exact.shape[at:])) >= _ROW), exact.size
    )
    rows, *tried = (each.reshape(-1, length) for each in (exact, *trials))
    found, step = np.empty(rows.shape), max(1, _PIECE // length)

    def fill(start: int) -> None:
        part = slice(start, start + step)
        with np.errstate(all="ignore"):
            errors = [np.where(x[part] == rows[part], 0, np.abs(x[part].astype(float) - rows[part])) for x in tried]
            usual, coarse = np.maximum(*errors[:2]), np.maximum(*errors[2:])
            undefined = ~np.isfinite(usual + coarse)
            usual[undefined] = coarse[undefined] = 0
            if output.dtype.is_float:
                sizes = np.where(np.isfinite(rows[part]), np.abs(rows[part]), 0)
                allowed = _allowed(usual, coarse, 2 * output.dtype.unit_roundoff * sizes)
                found[part] = sizes + allowed / (SUM_ERROR * sums.unit_roundoff)
            else:
                found[part] = np.maximum(usual, coarse)
        found[part][undefined] = np.nan

    host.on_every_core(fill, range(0, len(rows), step))
    return found.reshape(exact.shape)


def _allowed(usual: Array, coarse: Array, storing: Array) -> Array:
    """The error of `storing` the result is in proportion to each element, so it is kept out of the row's pool."""
    pooled = (usual - storing).max(1, keepdims=True, initial=0)
    jumps = coarse > 2 * _COARSER * (pooled + storing)
    pooled = np.maximum(pooled, (coarse / _COARSER - storing).max(1, keepdims=True, initial=0, where=~jumps))
    allowed = (_MARGIN if usual.shape[1] >= _ROW else _MARGIN_FOR_FEW) * pooled + storing
    return np.asarray(np.maximum(allowed, 2 * coarse, out=allowed, where=jumps))
