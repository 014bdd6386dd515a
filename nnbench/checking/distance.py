"""How far a whole model's outputs are from those of its reference run."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnbench.checking.expected import Tolerance
from nnbench.problems.model import Link, Model
from nnbench.tensors.tensor import Array, Arrays

_LIMITS = {"float32": 1e-3, "strict": 1e-3, "tf32": 2e-2, "float16": 2e-2}
_COARSE = 1e-1
"""For bfloat16, and for 8 bits, where one value that rounds the other way moves all that follow it."""


class Distance(NamedTuple):
    max_abs_err: float
    err_ratio: float
    message: str
    """Empty if the outputs agree."""


def limit(model: Model) -> float:
    """Of the relative L2 error of each output."""
    return max(_LIMITS.get(each, _COARSE) for each in (model.dtype, model.math))


def distance(got: Arrays, expected: Arrays, tolerance: Tolerance) -> Distance:
    """The worst output's. Outputs are paired by their order, and named as in `expected`."""
    if len(got) != len(expected):
        return Distance(0.0, math.inf, f"it gives {len(got)} outputs, and the reference run {len(expected)}")
    each = [
        _of_one(name, y, wanted, tolerance) for (name, wanted), y in zip(expected.items(), got.values(), strict=True)
    ]
    worst = max(each, key=lambda one: one.err_ratio, default=Distance(0.0, 0.0, ""))
    return worst._replace(max_abs_err=max((one.max_abs_err for one in each), default=0.0))


def _of_one(name: str, got: Array, expected: Array, tolerance: Tolerance) -> Distance:
    if got.size != expected.size:
        return Distance(0.0, math.inf, f"{name} has shape {got.shape}, and in the reference run {expected.shape}")
    y, wanted = got.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(wanted)
    if not np.isfinite(y[finite]).all() or not np.array_equal(y[~finite], wanted[~finite], equal_nan=True):
        return Distance(math.inf, math.inf, f"{name} has NaN or infinity in other places than the reference run")
    errors = y[finite] - wanted[finite]
    error, size = float(np.linalg.norm(errors)), float(np.linalg.norm(wanted[finite]))
    allowed = tolerance.atol * math.sqrt(errors.size) + tolerance.rtol * size
    ratio = error / allowed if allowed else math.inf if error else 0.0
    how = (
        f"has a relative L2 error of {error / size:.3g}, where {allowed / size:.3g} is allowed" if size else "is not 0"
    )
    return Distance(float(np.abs(errors).max(initial=0)), ratio, f"{name} {how}" if ratio > 1 else "")


def says_nothing(expected: Arrays) -> bool:
    """Whether no output has a finite value other than zero."""
    return not any(each[np.isfinite(each.astype(float))].any() for each in expected.values())


def first_differing(layers: Sequence[Link], differs: Callable[[str], bool]) -> Link | None:
    """A layer whose output differs though its inputs agree. It is found by bisection, as `git bisect` does."""
    by_tensor, found = {each.tensor: each for each in layers}, None
    suspects = list(layers)
    while suspects:
        middle = suspects[len(suspects) // 2]
        behind, waiting = set[str](), list(middle.sources)
        while waiting:
            if (tensor := waiting.pop()) not in behind:
                behind.add(tensor)
                waiting += by_tensor[tensor].sources
        if differs(middle.tensor):
            found, suspects = middle, [each for each in suspects if each.tensor in behind]
        else:
            suspects = [each for each in suspects if each is not middle and each.tensor not in behind]
    return found
