"""Makes a problem of the `reference` and the `inputs` that a public function is given."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from nnbench.backends.registry import function_backends
from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.python_kernel import PythonKernel, as_kernel, name_of
from nnbench.kernels.variants import COMPILED
from nnbench.options import Options
from nnbench.problems.case import Case
from nnbench.problems.pytorch import state
from nnbench.problems.pytorch.describe import Specification
from nnbench.problems.pytorch.problem import BACKEND, REFERENCE, TorchProblem
from nnbench.problems.pytorch.reference import load
from nnbench.runner.problem_files import Suite
from nnbench.support.errors import InputError
from nnbench.tensors.array_api import HOST
from nnbench.tensors.dtypes import DTYPES


@dataclass(frozen=True)
class GivenReference:
    function: Callable[..., Any]
    inputs: Any
    """They are a tensor, the arguments in a tuple or a list, the keywords in a dict, or a function that makes these."""
    grad: bool
    timed: bool
    """It says whether the reference gets rows of its own."""

    def backend(self) -> str:
        """Returns the kind of device that the inputs are on, if they have been made."""
        places = {each.device.type for each in tree_leaves(self.inputs) if isinstance(each, torch.Tensor)}
        return f"{BACKEND}:{'cpu' if places == {'cpu'} else 'gpu'}" if places else BACKEND

    def suite(self, candidates: Sequence[PythonKernel], math: Mapping[str, str], options: Options) -> Suite:
        if not callable(self.function) or self.inputs is None:
            raise InputError("give a function or a module as `reference`, and its arguments as `inputs`")
        if any(each.tune or each.prepare or each.when for each in candidates):
            raise InputError("a candidate for a reference is called as that is, so it has no tune, prepare or when")
        name, modules = name_of(self.function), all(isinstance(x.function, torch.nn.Module) for x in candidates)
        file = getattr(getattr(getattr(self.function, "forward", self.function), "__code__", None), "co_filename", name)
        reference = load(lambda _: self._specification(options.seed, modules), file, HOST)
        if (interface := reference.interface).fault:
            raise InputError(interface.fault)
        tensors = [(each.name, each.shape, each.dtype) for each in (*interface.inputs, *interface.outputs)]
        plain = [x for x in tree_leaves(pickle.loads(interface.arguments)) if isinstance(x, int | float | str)]
        typed = [{"dtype": each.dtype} for each in interface.inputs if each.dtype.is_float and each.dtype in DTYPES]
        values = {
            "source": lambda _: reference,
            "device": interface.device,
            "digest": digest_of([name, tensors, plain]),
        } | next(iter(typed), {})
        case = Case(name, name, problem := TorchProblem.model_validate(values | dict(math)))
        own = [REFERENCE] * self.timed + [COMPILED] * (COMPILED in options.variant)
        sides = [*(PythonKernel(self.function, name=each) for each in own), *candidates]
        with state.lent(self.function, interface.state):
            kernels = [as_kernel(replace(each, backend=BACKEND), [problem], function_backends()) for each in sides]
        for at, each in enumerate(kernels):
            if at >= len(own) and each.name in (COMPILED, *(other.name for other in kernels[:at])):
                header = each.header.model_copy(update={"name": f"{each.name} {at + 1 - len(own)}"})
                kernels[at] = replace(each, header=header)
        return Suite([case], [replace(each, task=case.task) for each in kernels], [])

    def _specification(self, seed: int, modules: bool) -> Specification:
        torch.default_generator.manual_seed(seed)
        inputs = self.inputs() if callable(self.inputs) else self.inputs
        positions = () if isinstance(inputs, dict) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        keywords = inputs if isinstance(inputs, dict) else {}
        device = next((str(x.device) for x in tree_leaves(inputs) if torch.is_tensor(x) and x.is_cuda), HOST)
        return Specification(self.function, positions, keywords, seed, b"", self.grad, self.grad and modules, device)
