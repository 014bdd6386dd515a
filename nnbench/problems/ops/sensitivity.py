"""Estimates what an allowance is derived from, for a function of which nothing is known but its values."""

from collections.abc import Collection, Sequence

import numpy as np

from nnbench.problems.unread import Function
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays

_TRIALS = 6
_NUDGE, _LONGEST_NUDGE = 2.0**-40, 2.0**-18
"""These relative changes are far above float64's rounding, and so small that the function is linear within them."""
_MOST_FRACTION_BITS = 12
_PROBE, _VISIBLE = 2.0**-8, 2.0**-44


def magnitudes(function: Function, values: Arrays, results: Arrays, varied: Collection[str]) -> Arrays:
    """Estimates, for each element y of each result, |y| plus the sum over the inputs x of |x dy/dx|.

    For a sum of products that is a small multiple of the terms' absolute values. A weighted sum of Cauchy variables is
    one Cauchy variable, scaled by the sum of the weights' absolute values, so a few nudges of all inputs at once show
    it. The second largest of six is under a tenth of the truth for six elements in a million, and a floor covers those.
    """
    random = np.random.default_rng(0)
    largest, second = ({name: np.zeros(each.shape) for name, each in results.items()} for _ in range(2))
    for _ in range(_TRIALS):
        nudged = {name: values[name] * (1 + _nudges(random, values[name].shape)) for name in varied}
        for name, moved in function(values | nudged).items():
            change = _finite(moved - results[name]) / _NUDGE
            np.maximum(second[name], np.minimum(change, largest[name]), out=second[name])
            np.maximum(largest[name], change, out=largest[name])
    # The floor also stands for approximations, such as those of tanh, that bound only the absolute error.
    sizes = {name: second[name] + _finite(each) for name, each in results.items()}
    return {name: np.maximum(each, _typical(each)) for name, each in sizes.items()}


def cancellation(exact: Array, single: Array) -> Array:
    """Returns the magnitude that explains the errors of the same formula in float32.

    A step such as 1 - tanh(x) loses digits that no nudge of x shows, and a kernel is likely to take the same step.
    """
    return np.asarray(np.quantile(_finite(single - exact), 0.9, -1, keepdims=True) / FLOAT32.unit_roundoff)


def deviation(exact: Array, trials: Sequence[Array], magnitude: Array) -> Array:
    """Returns the standard deviation of the trials' errors at each element.

    So few trials may all be lucky somewhere, so no element gets less than is usual in its row for its magnitude.
    """
    own = np.sqrt(sum(np.square(_finite(each - exact)) for each in trials) / len(trials))
    usual = np.median(np.divide(own, magnitude, out=np.zeros_like(own), where=magnitude > 0), -1, keepdims=True)
    return np.asarray(np.maximum(own, usual * magnitude))


def exact_step(results: Array, magnitude: Array) -> float:
    """Returns the power of two that all results are multiples of, if float32 holds their sums in any order."""
    steps = (2.0**-bits for bits in range(_MOST_FRACTION_BITS + 1))
    step = next((each for each in steps if not _finite(results % each).any()), 0.0)
    return step if magnitude.max() * FLOAT32.unit_roundoff < step else np.inf


def fan_in(function: Function, values: Arrays, varied: Collection[str]) -> int:
    """Returns about how many elements of one input an element of a result depends on, at the most."""
    results, most = function(values), 1.0
    for name in varied:
        probed = values[name].copy()
        probed.flat[[0, probed.size // 2]] *= 1 + _PROBE
        for key, moved in function(values | {name: probed}).items():
            size = _finite(results[key])
            reached = np.mean(_finite(moved - results[key]) > _VISIBLE * (size + _typical(size)))
            most = max(most, float(reached) * probed.size)
    return round(most)


def _nudges(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    cauchy = np.tan(np.pi * (random.random(shape) - 0.5))  # several times quicker than standard_cauchy
    return np.asarray(np.clip(_NUDGE * cauchy, -_LONGEST_NUDGE, _LONGEST_NUDGE))


def _finite(values: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(values), posinf=0.0))


def _typical(sizes: Array) -> Array:
    """Returns a size below each row's median, since the elements of some results differ widely, as a softmax's do."""
    ordered, zeros = np.sort(sizes, -1), np.count_nonzero(sizes == 0, -1, keepdims=True)
    length = sizes.shape[-1]
    return np.take_along_axis(ordered, np.minimum(zeros + (length - zeros) // 4, length - 1), -1)
