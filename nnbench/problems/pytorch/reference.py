"""A problem's reference: its results in float64, and how far a sound kernel's may lie from them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from nnbench.problems.base import Problem
from nnbench.problems.pytorch import state
from nnbench.problems.pytorch.allowance import SCALES, magnitude
from nnbench.problems.pytorch.calling import BoundCall, Tensors
from nnbench.problems.pytorch.copying import private_copy
from nnbench.problems.pytorch.describe import Specification, describe
from nnbench.problems.pytorch.interface import Interface
from nnbench.problems.pytorch.noise import NoiseMode
from nnbench.problems.pytorch.placement import DeviceMode, Float64Mode, HostVerifiedMode, without_cudnn
from nnbench.problems.pytorch.problem import like_example
from nnbench.problems.user_code import describe as describe_error
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors import generate, gpu_memory
from nnbench.tensors.array_api import (
    HOST,
    device_memory_errors,
    namespace,
    namespace_on,
    rounded,
    tensor,
    to_device,
)
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MOST_UNDEFINED = 0.25
_ELEMENT_BYTES = 48
"""Its tensors are held in float64, in the trials and in the workers, and so are some steps of their size."""


def load(specified: Callable[[str], Specification], file: str, device: str) -> "Reference":
    """`specified` is told the device, and may choose another. The host takes whatever fails or varies on a GPU."""
    reference = Reference(partial(specified, device), file)
    if not reference.device or not (reference.interface.fault or reference.interface.unchecked):
        return reference
    del reference
    gpu_memory.release()
    return Reference(lambda: specified(HOST)._replace(device=HOST), file)


class Reference:
    device = HOST

    def __init__(self, specified: Callable[[], Specification], file: str) -> None:
        """A fault of the user's code is kept in the interface, so that it costs a suite only that problem's rows."""
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                specification = specified()
                self.device = device = specification.device
                given = tree_leaves((specification.positions, specification.keywords))
                require_room(sum(each.numel() for each in given if torch.is_tensor(each)), device)
                self._native = private_copy(specification.function, device)
                with without_cudnn():
                    self.interface = describe(specification, self._native)
                del specification, given
                require_room(sum(each.size for each in (*self.interface.inputs, *self.interface.outputs)), device)
                if not self.interface.unchecked:
                    self._require_float64()
                    self._choose_domains()
        except Unsupported as error:
            self.interface = Interface(fault=f"{error}; make it smaller")
        except (Exception, SystemExit) as error:
            self.interface = Interface(fault=f"the reference cannot run: {describe_error(error, file)}")

    def exact(self, values: Arrays) -> Arrays:
        """It has NaN wherever the reference is not defined, as everywhere for inputs that it refuses."""
        xp = namespace_on(self.device)
        with _unless_it_refuses():
            if not self.interface.unchecked:
                results = self._run(self._wide, self._tensors(values, wide=True), Float64Mode(self._place))
                return {name: xp.astype(each, xp.float64, copy=False) for name, each in results.items()}
        return self._undefined()

    def magnitudes(self, values: Arrays, exact: Arrays, problem: Problem, sets: int, one_way: bool) -> Arrays:
        """Returns what each element's allowance is derived from, or NaN where a sound kernel may overflow."""
        if all(namespace(each).isnan(each).all() for each in exact.values()):
            return exact
        found = self._magnitudes(values, exact, problem, one_way, 0)
        for number in range(1, sets):
            more = self._magnitudes(values, exact, problem, one_way, number)
            found = {name: namespace(each).maximum(each, more[name]) for name, each in found.items()}
        return found

    def _magnitudes(self, values: Arrays, exact: Arrays, problem: Problem, one_way: bool, number: int) -> Arrays:
        doubles = any(x.dtype.name == "float64" for x in (*self.interface.inputs, *self.interface.outputs))
        trials = []
        with _unless_it_refuses():
            modes = (NoiseMode(problem, abs(x) + 100 * number, x, one_way, doubles, self._place) for x in SCALES)
            trials = [self._trial(values, each) for each in modes]
        if not trials and not one_way:
            raise Unsupported("the reference fails once its steps are rounded, so no allowance can be found")
        if not trials:
            return self._undefined()
        return {
            x.name: magnitude(x, exact[x.name], [each[x.name] for each in trials], problem.sum_type)
            for x in self.interface.outputs
        }

    @property
    def _place(self) -> str:
        return self.device or "cpu"

    def _undefined(self) -> Arrays:
        xp, device = namespace_on(self.device), self._place
        return {x.name: xp.full(x.shape, math.nan, dtype=xp.float64, device=device) for x in self.interface.outputs}

    def _trial(self, values: Arrays, mode: NoiseMode) -> Arrays:
        given = self._tensors(values, wide=False)
        for each in (each for each in self.interface.inputs if not each.structured):
            mode.shaken(given[each.name], in_place=True)
        return self._run(self._native, given, mode)

    @cached_property
    def _wide(self) -> Callable[..., Any]:
        if not isinstance(function := private_copy(self._native, self.device), torch.nn.Module):
            return function
        for layer in function.modules():
            plain = {name: x for name, x in vars(layer).items() if torch.is_tensor(x) and x.is_floating_point()}
            vars(layer).update({name: each.double() for name, each in plain.items()})
        return function.double()

    def _tensors(self, values: Arrays, wide: bool) -> Tensors:
        def element_type(each: Tensor) -> torch.dtype:
            is_widened = wide and each.dtype.is_float and each.dtype.bits > 8
            return torch.float64 if is_widened else getattr(torch, each.dtype.numpy.name)

        written = (each for each in self.interface.outputs if each.name in self.interface.written)
        return {
            x.name: tensor(values[x.name], self._place).to(element_type(x), copy=True) for x in self.interface.inputs
        } | {x.name: torch.zeros(x.shape, dtype=element_type(x), device=self._place) for x in written}

    def _run(self, function: Callable[..., Any], tensors: Tensors, mode: DeviceMode) -> Arrays:
        call = BoundCall(function, self.interface, tensors, state.tensors_of(function))
        with torch.no_grad(), without_cudnn(), mode:
            results: dict[str, Any] = call(typed=False)
        return {
            x.name: to_device(results[x.name].detach(), self.device).reshape(x.shape) for x in self.interface.outputs
        }

    def _require_float64(self) -> None:
        """It is tried on the examples, so that any later failure is known to come from the inputs."""
        mode = (HostVerifiedMode if self.device else Float64Mode)(self._place)
        self._run(self._wide, self._tensors(self.interface.examples, wide=True), mode)

    def _choose_domains(self) -> None:
        """Inputs may have any values, or else any of their example's sign, or else must keep its structure."""
        described, examples = self.interface, self.interface.examples
        free = [each for each in described.inputs if not each.structured]
        positive = [
            replace(x, domain=abs) if x in free and rounded(examples[x.name], FLOAT32).min() >= 0 else x
            for x in described.inputs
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
        with _unless_it_refuses():
            moved = self.exact({x.name: like_example(x, examples[x.name]) for x in self.interface.inputs})
            return all(bool((each == moved[name]).all()) for name, each in self.exact(examples).items())
        return False

    def _is_defined_on(self, inputs: list[Tensor]) -> bool:
        examples = self.interface.examples
        values = {
            x.name: like_example(x, examples[x.name]) if x.structured else generate.reals(x, [at], self.device)
            for at, x in enumerate(inputs)
        }
        with _unless_it_refuses():
            results = self._run(self._native, self._tensors(values, wide=False), DeviceMode(self._place))
            return all((each != each).sum() <= _MOST_UNDEFINED * math.prod(each.shape) for each in results.values())
        return False


@contextmanager
def _unless_it_refuses() -> Iterator[None]:
    """A reference may raise anything for inputs that it is not meant for. A lack of memory says nothing of those."""
    try:
        with device_memory_errors():
            yield
    except Exception as error:
        if isinstance(error, MemoryError):
            raise


def _half_repeated(values: Array) -> Array:
    flat = values.reshape(-1)
    return namespace(flat).concat([flat[: -(-len(flat) // 2)], flat[: len(flat) // 2]]).reshape(values.shape)


def require_room(elements: int, device: str = HOST) -> None:
    if not device:
        host.require_memory(_ELEMENT_BYTES * elements, "the reference")
    elif _ELEMENT_BYTES * elements > gpu_memory.total(device):
        raise MemoryError
