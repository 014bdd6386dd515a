"""The passes that a case is checked on, and the inputs of each."""

from typing import Literal

import numpy as np

from nnbench.checking.hard import HardPass, hardened
from nnbench.problems.case import Case
from nnbench.problems.tensor_problem import TensorProblem
from nnbench.tensors import generate
from nnbench.tensors.array_api import HOST, to_device
from nnbench.tensors.tensor import Arrays

Pass = Literal["integer", "real", "tensors", "example"] | HardPass

_SEVEN_DEVIATIONS = 33
"""It is seven standard deviations of a product of two of the integer pass's values."""


def passes(case: Case) -> tuple[Pass, ...]:
    """Returns the ordinary passes in order. The case is timed on the inputs of the last."""
    if not case.problem.takes_any_inputs:
        return ("real",)
    if case.problem.has_examples:
        return ("real", "example")
    return ("integer", "real", "tensors") if case.tensors else ("integer", "real")


def make_inputs(case: Case, which: Pass, seed: int, device: str = HOST) -> Arrays:
    """Returns the inputs as they are stored, in logical order."""
    if isinstance(which, HardPass):
        return hardened(case, which, make_inputs(case, "real", seed, device))
    if which == "example":
        return case.problem.examples()
    inputs, given = case.problem.own_inputs(seed + (which == "integer")), {}
    if which == "tensors" and case.tensors:
        with np.load(case.tensors.path) as archive:
            given = dict(archive)
    for index, tensor in enumerate(case.problem.inputs()):
        if tensor.name in given:
            inputs[tensor.name] = given[tensor.name].astype(tensor.dtype.numpy).reshape(tensor.shape)
        elif which == "integer" and tensor.name not in inputs:
            problem = case.tensor_problem
            density = _density(problem) if index == 0 else 1.0
            inputs[tensor.name] = generate.small_integers(
                tensor, [seed, index, 1], problem.exact_on_integers(), density, device
            )
        elif tensor.name not in inputs:
            inputs[tensor.name] = generate.reals(tensor, [seed, index, 0], device)
    return {name: to_device(each, device) for name, each in inputs.items()}


def _density(problem: TensorProblem) -> float:
    """A narrow type holds only small integers, so a long sum in one stays exact only if most of its terms are zero."""
    if not problem.multiplies or not problem.sum_type.is_narrow_float:
        return 1.0
    return (_SEVEN_DEVIATIONS * problem.sum_type.unit_roundoff) ** -2 / problem.terms()
