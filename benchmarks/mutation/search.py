"""A long random search for inputs on which a mutant differs. It shares no values and no reference with the checker."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.mutation.mutants import Kernel
from nnbench.problems.ops import Op, TopK
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.tensor import Array, Arrays, Tensor

DRAWS = 300
_CLEARLY = 100
"""A mutant differs if it errs this many times as much as the sound kernel does on the same inputs."""
_USUAL_ERROR, _ILL_CONDITIONED = 1e-7, 1e-4


class Sample(NamedTuple):
    inputs: Arrays
    exact: Array
    allowed: float


def samples(kernel: Kernel, op: Op) -> Iterator[Sample]:
    """Yields the draws on which the sound kernel agrees with itself in float64."""
    random = np.random.default_rng(1)
    for _ in range(DRAWS):
        inputs = {each.name: _drawn(op, each, random) for each in op.inputs()}
        wide = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in inputs.items()}
        exact = _flat(op, inputs, kernel(op, **wide))
        error, size = np.abs(_flat(op, inputs, kernel(op, **inputs)) - exact).max(), np.abs(exact).max()
        if error <= _ILL_CONDITIONED * size < np.inf:
            yield Sample(inputs, exact, _CLEARLY * max(error, _USUAL_ERROR * size, 1e-37))


def differs(kernel: Kernel, op: Op, drawn: list[Sample]) -> bool:
    try:
        errors = ((np.abs(_flat(op, x.inputs, result(kernel, op, x.inputs)) - x.exact), x.allowed) for x in drawn)
        return any(not error.max() <= allowed for error, allowed in errors)
    except Exception:
        return True


def _flat(op: Op, inputs: Arrays, returned: Any) -> Array:
    """Any answer to a tie is as good as another, so indices count by what they pick and by how many differ."""
    outputs: Arrays = op.by_output(returned)
    if isinstance(op, TopK):
        picked, distinct = (
            np.take_along_axis(inputs["x"], outputs["indices"], -1),
            np.diff(np.sort(outputs["indices"])) > 0,
        )
        outputs = outputs | {"indices": picked * distinct.all(-1, keepdims=True)}
    return np.concatenate([outputs[name].astype(float).ravel() for name in op.output_names])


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
    if isinstance(form := tensor.dtype, BlockFormat):  # random bytes would make scales that are not finite
        blocks = random.integers(256, size=(tensor.size // form.block_bytes, form.block_bytes), dtype=np.uint8)
        start, kind, usual = form.scales
        codes = kind.encode(usual * 2 ** random.uniform(-5, 3, (len(blocks), len(usual))))
        blocks[:, start : start + len(usual) * kind.nbytes] = codes.astype(f"<u{kind.nbytes}").view(np.uint8)
        return blocks.reshape(tensor.shape)
    low, high = tensor.bounds or tensor.dtype.limits
    return random.integers(low, high, tensor.shape, tensor.dtype.numpy, endpoint=True)
