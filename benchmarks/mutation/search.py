"""A long random search for inputs on which a mutant differs. It shares no values and no reference with the checker."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.mutation.mutants import Kernel, sound
from nnbench.problems.ops import Op
from nnbench.tensors.tensor import Array, Arrays, Tensor

DRAWS = 300
_CLEARLY = 100
"""A mutant differs if it errs this many times as much as the sound kernel does on the same inputs."""
_USUAL_ERROR, _ILL_CONDITIONED = 1e-7, 1e-4


class Sample(NamedTuple):
    inputs: Arrays
    exact: Array
    allowed: float


def samples(op: Op) -> Iterator[Sample]:
    """Yields the draws on which the sound kernel agrees with itself in float64."""
    random, kernel = np.random.default_rng(1), sound(op.name)
    for _ in range(DRAWS):
        inputs = {each.name: _drawn(op, each, random) for each in op.inputs()}
        exact = kernel(op, **{name: x.astype(float) if x.dtype.kind == "f" else x for name, x in inputs.items()})
        error, size = np.abs(kernel(op, **inputs) - exact.astype(float)).max(), np.abs(exact.astype(float)).max()
        if error <= _ILL_CONDITIONED * size < np.inf:
            yield Sample(inputs, exact.astype(float).ravel(), _CLEARLY * max(error, _USUAL_ERROR * size, 1e-37))


def differs(kernel: Kernel, op: Op, drawn: list[Sample]) -> bool:
    try:
        return any(not np.abs(result(kernel, op, x.inputs).ravel() - x.exact).max() <= x.allowed for x in drawn)
    except Exception:
        return True


def result(kernel: Kernel, op: Op, inputs: Arrays) -> Any:
    returned = op.by_output(kernel(op, **{name: each.copy() for name, each in inputs.items()}))
    stored = {y.name: np.asarray(returned[y.name]).astype(y.dtype.numpy).reshape(y.shape) for y in op.outputs()}
    return stored if len(stored) > 1 else stored["y"]


def normal(op: Op) -> Arrays:
    """Returns the inputs that a usual test has."""
    random = np.random.default_rng(0)
    return {
        x.name: random.standard_normal(x.shape).astype(x.dtype.numpy) if x.dtype.is_float else _integers(x, random)
        for x in op.inputs()
    }


def _drawn(op: Op, tensor: Tensor, random: np.random.Generator) -> Array:
    if not tensor.dtype.is_float:
        return _integers(tensor, random)
    values: Any = random.standard_normal(tensor.shape)
    match random.integers(8):
        case 0:
            values = np.abs(values) * random.choice((-1, 1))
        case 1:
            values += random.choice((-1, 1)) * 10 ** random.uniform(0, 3)
        case 2:
            values *= random.random(tensor.shape) < 0.3
        case 3:
            values = np.rint(values * 2)
        case 4:
            values = random.standard_cauchy(tensor.shape)
    low, high = (-2, 1) if tensor.constant else ((0, 0), (-3, 3), (-3, 6), (6, 33))[random.integers(4)]
    values *= tensor.spread * 10 ** random.uniform(low, high)
    if (tensor.name == "mask" or op.name == "softmax") and random.random() < 0.5:
        values[random.random(tensor.shape) < random.choice((0.2, 0.7, 0.9))] = -np.inf
    values = values.astype(np.float32)
    return np.asarray(tensor.domain(values) if tensor.domain else values)


def _integers(tensor: Tensor, random: np.random.Generator) -> Array:
    low, high = tensor.bounds or tensor.dtype.limits
    return random.integers(low, high, tensor.shape, tensor.dtype.numpy, endpoint=True)
