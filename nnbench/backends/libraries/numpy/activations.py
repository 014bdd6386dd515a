"""Activations as NumPy calls."""

import math

import numpy as np

from nnbench.backends.libraries.numpy.steps import Steps
from nnbench.problems.ops.activations import CLAMPS, GELU_CUBIC, SELF_GATED
from nnbench.tensors.tensor import Array


def logistic(x: Array, out: Array) -> None:
    np.negative(x, out=out)
    np.exp(out, out=out)
    out += 1
    np.reciprocal(out, out=out)


def activate(steps: Steps, fn: str, slope: float, x: Array, y: Array) -> None:
    """x and y must be two arrays."""
    if fn in CLAMPS:
        steps.add(np.clip, x, *CLAMPS[fn], out=y)  # faster than maximum with a scalar
    elif fn == "leaky_relu":
        steps.add(np.multiply, x, slope, out=y)
        steps.add(np.maximum, x, y, out=y)
    elif fn in ("hard_sigmoid", "hard_swish"):
        steps.add(np.multiply, x, slope if fn == "hard_sigmoid" else 1 / 6, out=y)
        steps.add(np.add, y, 0.5, out=y)
        steps.add(np.clip, y, 0, 1, out=y)
    elif fn == "tanh":
        steps.add(np.tanh, x, out=y)
    elif fn == "gelu":
        from scipy.special import erf  # NumPy has none

        steps.add(np.multiply, x, math.sqrt(0.5), out=y)
        steps.add(erf, y, out=y)
        steps.add(np.add, y, 1, out=y)
        steps.scale(y, 0.5)
    elif fn == "gelu_tanh":
        steps.add(np.square, x, out=y)
        steps.scale(y, GELU_CUBIC * math.sqrt(8 / math.pi))
        steps.add(np.add, y, math.sqrt(8 / math.pi), out=y)
        steps.add(np.multiply, y, x, out=y)
        steps.add(logistic, y, y)
    else:
        steps.add(logistic, x, y)
    if fn in SELF_GATED:
        steps.add(np.multiply, y, x, out=y)
