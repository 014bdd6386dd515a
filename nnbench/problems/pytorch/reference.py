"""A problem's reference: its results in float64, and how far a sound kernel's may lie from them."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from nnbench.problems.base import Problem
from nnbench.problems.models.pytorch import array, tensor
from nnbench.problems.pytorch import state
from nnbench.problems.pytorch.allowance import SCALES, magnitude
from nnbench.problems.pytorch.arithmetic import Float64Mode, HostMode, NoiseMode
from nnbench.problems.pytorch.calling import BoundCall, Tensors
from nnbench.problems.pytorch.describe import Specification, describe
from nnbench.problems.pytorch.interface import Interface
from nnbench.problems.pytorch.problem import like_example
from nnbench.problems.user_code import describe as describe_error
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors import generate
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MOST_UNDEFINED = 0.25
_ELEMENT_BYTES = 48
"""Its tensors are held in float64, in the trials and in the workers, and so are some steps of their size."""


class Reference:
    def __init__(self, specified: Callable[[], Specification], file: str) -> None:
        """A fault of the user's code is kept in the interface, so that it costs a suite only that problem's rows."""
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                specification = specified()
                given = tree_leaves((specification.positions, specification.keywords))
                require_room(sum(each.numel() for each in given if torch.is_tensor(each)))
                self._native = _private(specification.function)
                self.interface = describe(specification, self._native)
                require_room(sum(each.size for each in (*self.interface.inputs, *self.interface.outputs)))
                if not self.interface.unchecked:
                    self._require_float64()
                    self._choose_domains()
        except Unsupported as error:
            self.interface = Interface(fault=f"{error}; make it smaller")
        except (Exception, SystemExit) as error:
            self.interface = Interface(fault=f"the reference cannot run: {describe_error(error, file)}")

    def exact(self, values: Arrays) -> Arrays:
        """It has NaN wherever the reference is not defined, as everywhere for inputs that it refuses."""
        with suppress(Exception):
            if not self.interface.unchecked:
                results = self._run(self._wide, self._tensors(values, wide=True), Float64Mode())
                return {name: each.astype(np.float64, copy=False) for name, each in results.items()}
        return {each.name: np.full(each.shape, np.nan) for each in self.interface.outputs}

    def magnitudes(self, values: Arrays, exact: Arrays, problem: Problem, one_way: bool) -> Arrays:
        """Returns what each element's allowance is derived from, or NaN where a sound kernel may overflow."""
        if all(np.isnan(each).all() for each in exact.values()):
            return exact
        doubles = any(x.dtype.name == "float64" for x in (*self.interface.inputs, *self.interface.outputs))
        try:
            trials = [self._trial(values, NoiseMode(problem, abs(x), x, one_way, doubles)) for x in SCALES]
        except Exception:
            if not one_way:
                raise Unsupported(
                    "the reference fails once its steps are rounded, so no allowance can be found"
                ) from None
            return {name: np.full(each.shape, np.nan) for name, each in exact.items()}
        return {
            x.name: magnitude(x, exact[x.name], [each[x.name] for each in trials], problem.sum_type)
            for x in self.interface.outputs
        }

    def _trial(self, values: Arrays, mode: NoiseMode) -> Arrays:
        given = self._tensors(values, wide=False)
        given |= {x.name: mode.shaken(given[x.name]) for x in self.interface.inputs if not x.structured}
        return self._run(self._native, given, mode)

    @cached_property
    def _wide(self) -> Callable[..., Any]:
        if not isinstance(function := _private(self._native), torch.nn.Module):
            return function
        for layer in function.modules():
            plain = {name: x for name, x in vars(layer).items() if torch.is_tensor(x) and x.is_floating_point()}
            vars(layer).update({name: each.double() for name, each in plain.items()})
        return function.double()

    def _tensors(self, values: Arrays, wide: bool) -> Tensors:
        def made(each: Tensor, given: Array) -> torch.Tensor:
            return tensor(
                given.astype(np.float64 if wide and each.dtype.is_float and each.dtype.bits > 8 else each.dtype.numpy)
            )

        inputs = {each.name: made(each, values[each.name]) for each in self.interface.inputs}
        return inputs | {
            x.name: made(x, np.zeros(x.shape, x.dtype.numpy))
            for x in self.interface.outputs
            if x.name in self.interface.written
        }

    def _run(self, function: Callable[..., Any], tensors: Tensors, mode: HostMode) -> Arrays:
        call = BoundCall(function, self.interface, tensors, state.tensors_of(function))
        with torch.no_grad(), mode:
            results = call(typed=False)
        return {x.name: array(results[x.name]).reshape(x.shape) for x in self.interface.outputs}

    def _require_float64(self) -> None:
        """It is tried on the examples, so that any later failure is known to come from the inputs."""
        self._run(self._wide, self._tensors(self.interface.examples, wide=True), Float64Mode())

    def _choose_domains(self) -> None:
        """Inputs may have any values, or else any of their example's sign, or else must keep its structure."""
        described, examples = self.interface, self.interface.examples
        free = [each for each in described.inputs if not each.structured]
        positive = [
            replace(x, domain=np.abs) if x in free and examples[x.name].min() >= 0 else x for x in described.inputs
        ]
        kept = [replace(x, structured=True, constant=True) if x in free else x for x in described.inputs]
        inputs = next(filter(self._is_defined_on, (described.inputs, positive)), kept)
        self.interface = replace(described, inputs=inputs)
        if not free and self._ignores_order():
            repeated = [x if x.constant else replace(x, domain=_half_repeated) for x in inputs]
            self.interface = replace(described, inputs=repeated if self._is_defined_on(repeated) else inputs)

    def _ignores_order(self) -> bool:
        """Integers are only moved about, and a histogram would not notice that."""
        examples = self.interface.examples
        with suppress(Exception):
            moved = self.exact({x.name: like_example(x, examples[x.name]) for x in self.interface.inputs})
            return all(np.array_equal(each, moved[name]) for name, each in self.exact(examples).items())
        return False

    def _is_defined_on(self, inputs: list[Tensor]) -> bool:
        examples = self.interface.examples
        values = {
            x.name: like_example(x, examples[x.name]) if x.structured else generate.reals(x, [at])
            for at, x in enumerate(inputs)
        }
        with suppress(Exception):
            results = self._run(self._native, self._tensors(values, wide=False), HostMode())
            return all(np.isnan(each).mean() <= _MOST_UNDEFINED for each in results.values())
        return False


def _half_repeated(values: Array) -> Array:
    return np.resize(values.ravel()[: -(-values.size // 2)], values.shape)


def require_room(elements: int) -> None:
    host.require_memory(_ELEMENT_BYTES * elements, "the reference")


def _private(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a copy of a module on the host. A deep copy's closures would still hold the original's layers."""
    if not isinstance(function, torch.nn.Module):
        return function
    copy: torch.nn.Module = pickle.loads(cloudpickle.dumps(getattr(function, "_orig_mod", function)))
    return copy.cpu()
