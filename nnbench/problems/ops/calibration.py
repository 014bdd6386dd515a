"""Finds how far a sound kernel may err, from the errors that the reference makes in the case's own types."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from nnbench.problems.ops import sensitivity
from nnbench.problems.ops.rounding import RandomRounding, growth
from nnbench.problems.tensor_problem import Calibration, TensorProblem
from nnbench.problems.user_code import CodeFault
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

Followed = Callable[[Arrays, RandomRounding, Mapping[str, float]], Arrays]
"""It runs the reference in an arithmetic, on inputs that have these unit roundoffs."""

_TRIALS, _DEVIATIONS = 8, 8.0
"""A trial errs twice as much as rounding to nearest, so one element in many millions passes this by chance."""
_COARSE_TRIALS, _COARSER = 4, 4
"""On hard inputs, 16 bits may make a tie that few trials hit. Trials with still fewer bits find it."""
_TIE_REACH = 2
"""A tie may move any element of a row by this many times as much as it moves the typical one."""
_ONE_WAY_SHARE = 1 / 8
"""Equal 16-bit terms that no trial followed may be off by this share of one rounding of their magnitude."""


class CalibrationTrials:
    def __init__(self, op: TensorProblem, followed: Followed, values: Arrays, one_way: bool) -> None:
        """With `one_way`, the terms of a sum may all round the same way."""
        self._op, self._followed, self._values, self._one_way = op, followed, values, one_way
        self._narrow, self._opaque = one_way and op.dtype.is_narrow_float, False
        self._usual = [self._trial(seed, 1) for seed in range(_TRIALS)]
        self._coarse = [self._trial(_TRIALS + seed, _COARSER) for seed in range(_COARSE_TRIALS * self._narrow)]

    def calibration(self, output: Tensor, exact: Array, magnitude: Array) -> Calibration:
        op, results = self._op, [each[output.name] for each in self._usual]
        error = _DEVIATIONS * sensitivity.deviation(exact, results, magnitude)
        if not output.dtype.is_float:
            return Calibration(np.ceil(np.minimum(error, np.ptp([exact, *results], 0))))
        # Whatever the trials could not follow may still be a long sum of terms of one sign.
        roundoff = op.sum_type.unit_roundoff
        summing = roundoff * growth(op.terms(), roundoff, self._one_way) * np.abs(exact)
        if not error.any():
            return Calibration(summing, sensitivity.exact_step(exact, magnitude))
        if coarse := [each[output.name] for each in self._coarse]:
            # A tie moves its whole row, also where the trials happened to agree.
            moved = _DEVIATIONS / _COARSER * sensitivity.deviation(exact, coarse, magnitude)
            error = np.maximum(error, np.maximum(moved, np.median(moved, -1, keepdims=True) * _TIE_REACH))
        unseen = _ONE_WAY_SHARE * op.dtype.unit_roundoff * (self._narrow and self._opaque)
        return Calibration(error + summing + unseen * magnitude)

    def _trial(self, seed: int, coarser: int) -> Arrays:
        """A reference whose steps cannot be followed has its inputs rounded once more instead."""
        op, values, arithmetic = self._op, self._values, RandomRounding(seed, self._one_way)
        roundoffs = {x.name: coarser * (x.dtype if x.dtype.is_float else FLOAT32).unit_roundoff for x in op.inputs()}
        with suppress(CodeFault):
            results = self._followed(values, arithmetic, roundoffs)
            exact = (np.array_equal(results[x.name].astype(x.dtype.numpy), results[x.name]) for x in op.outputs())
            if arithmetic.has_rounded or all(exact):
                return results
        self._opaque = True
        floats = (each.name for each in op.inputs() if each.dtype.is_float)
        moved = {name: arithmetic.shaken(values[name], roundoffs[name]) for name in floats}
        return op.by_output(op.reference(values | moved))
