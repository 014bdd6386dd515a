"""Compares each output as a whole, by its relative L2 error, where errors grow from one layer to the next."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from nnbench.checking.comparator import Comparator, Leeway, Tolerance, Verdict
from nnbench.problems.base import Problem
from nnbench.tensors.tensor import Array, Arrays

_LIMITS = {"float32": 1e-3, "strict": 1e-3, "tf32": 2e-2, "float16": 2e-2}
_COARSE = 1e-1
"""It is for types that round so coarsely that one value which goes the other way moves all that follow it."""


class NormComparator(Comparator):
    def __init__(self, problem: Problem, inputs: Arrays, tolerance: Tolerance | None) -> None:
        limit = max(_LIMITS.get(each, _COARSE) for each in (problem.dtype, problem.math))
        self._label, self._tolerance = f"L2 {tolerance or format(limit, 'g')}", tolerance or Tolerance(0.0, limit)
        self._values: Arrays = problem.by_output(problem.reference(inputs))

    @property
    def values(self) -> Arrays:
        return self._values

    def compare(self, outputs: Arrays, leeway: Leeway) -> Verdict:
        return distance(outputs, self._values, self._tolerance)

    def label(self, reasons: Sequence[str]) -> str:
        return self._label

    @classmethod
    def vacuous(cls, ordinary: Sequence[Self], hard: Iterable[Self]) -> str:
        for comparator in ordinary:
            finite = {name: np.where(np.isfinite(y.astype(float)), 0, y) for name, y in comparator.values.items()}
            if comparator.compare(finite, Leeway()).message:
                return ""
        return "zeros would pass against the reference run; give --model-inputs, or a tighter tolerance"


def distance(got: Arrays, expected: Arrays, tolerance: Tolerance) -> Verdict:
    """Judges by the worst output. Outputs are paired by their order, and named as in `expected`."""
    if len(got) != len(expected):
        return Verdict(0.0, math.inf, f"it gives {len(got)} outputs, and the reference run {len(expected)}")
    each = [
        _judge(name, y, wanted, tolerance) for (name, wanted), y in zip(expected.items(), got.values(), strict=True)
    ]
    worst = max(each, key=lambda one: one.err_ratio, default=Verdict(0.0, 0.0, ""))
    return replace(worst, max_abs_err=max((one.max_abs_err for one in each), default=0.0))


def _judge(name: str, got: Array, expected: Array, tolerance: Tolerance) -> Verdict:
    if got.size != expected.size:
        return Verdict(0.0, math.inf, f"{name} has shape {got.shape}, and in the reference run {expected.shape}")
    y, wanted = got.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(wanted)
    if not np.isfinite(y[finite]).all() or not np.array_equal(y[~finite], wanted[~finite], equal_nan=True):
        return Verdict(math.inf, math.inf, f"{name} has NaN or infinity in other places than the reference run")
    errors = y[finite] - wanted[finite]
    error, size = float(np.linalg.norm(errors)), float(np.linalg.norm(wanted[finite]))
    allowed = tolerance.atol * math.sqrt(errors.size) + tolerance.rtol * size
    ratio = error / allowed if allowed else math.inf if error else 0.0
    how = (
        f"has a relative L2 error of {error / size:.3g}, where {allowed / size:.3g} is allowed" if size else "is not 0"
    )
    return Verdict(float(np.abs(errors).max(initial=0)), ratio, f"{name} {how}" if ratio > 1 else "")
