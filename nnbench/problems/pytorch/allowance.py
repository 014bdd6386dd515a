"""Derives an output's allowance from how far the trials with rounding noise lie from its exact values."""

import math
from collections.abc import Sequence

import numpy as np

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.tensors.array_api import DEVICE_PIECE, device_of, namespace, side_by_side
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
    xp, device, sizes = namespace(exact), device_of(exact), (math.prod(exact.shape[at:]) for at in range(exact.ndim))
    length = min((each for each in sizes if each >= _ROW), default=output.size)
    rows, *tried = (each.reshape(-1, length) for each in (exact, *trials))
    found, step = xp.empty_like(rows), max(1, (DEVICE_PIECE if device else _PIECE) // length)

    def fill(start: int) -> None:
        right = rows[part := slice(start, start + step)]
        with np.errstate(all="ignore"):
            widened = (xp.astype(each[part], xp.float64) for each in tried)
            errors = [xp.where(each == right, 0, abs(each - right)) for each in widened]
            usual, coarse = xp.maximum(*errors[:2]), xp.maximum(*errors[2:])
            undefined = ~xp.isfinite(usual + coarse)
            usual[undefined] = coarse[undefined] = 0
            if output.dtype.is_float:
                sizes = xp.where(xp.isfinite(right), abs(right), 0)
                allowed = _allowed(usual, coarse, 2 * output.dtype.unit_roundoff * sizes)
                found[part] = sizes + allowed / (SUM_ERROR * sums.unit_roundoff)
            else:
                found[part] = xp.maximum(usual, coarse)
        found[part][undefined] = math.nan

    side_by_side(fill, range(0, len(rows), step), device)
    return found.reshape(exact.shape)


def _allowed(usual: Array, coarse: Array, storing: Array) -> Array:
    """The error of `storing` the result is in proportion to each element, so it is kept out of the row's pool."""
    xp = namespace(usual)
    pooled = xp.clip(xp.max(usual - storing, axis=1, keepdims=True), min=0)
    jumps = coarse > 2 * _COARSER * (pooled + storing)
    pooled = xp.maximum(pooled, xp.max(xp.where(jumps, 0, coarse / _COARSER - storing), axis=1, keepdims=True))
    allowed = (_MARGIN if usual.shape[1] >= _ROW else _MARGIN_FOR_FEW) * pooled + storing
    return xp.where(jumps, xp.maximum(allowed, 2 * coarse), allowed)
