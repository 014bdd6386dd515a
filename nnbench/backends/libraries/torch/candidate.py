"""Calls a candidate for a PyTorch problem as its reference is called."""

from collections.abc import Mapping
from typing import Any

import torch

from nnbench.backends.common.function_call import FunctionCall
from nnbench.backends.libraries.torch.program import TorchMemory
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.kernels.user.function import Loaded
from nnbench.kernels.variants import COMPILED
from nnbench.problems.pytorch import state
from nnbench.problems.pytorch.calling import BoundCall
from nnbench.problems.pytorch.describe import constructed
from nnbench.problems.pytorch.problem import TorchProblem


class _ModuleMemory(TorchMemory):
    """A result may have any order in memory, as the reference's may. It must not be part of the module."""

    held: list[torch.Tensor]

    def is_finished(self, result: Any, like: torch.Tensor, inputs: list[torch.Tensor]) -> bool:
        placed = isinstance(result, torch.Tensor) and result.device == like.device
        return placed and super().is_finished(result, result, inputs + self.held)


class CandidateCall(FunctionCall):
    def __init__(
        self, op: TorchProblem, kernel: UserKernel, wanted: Settings, tensors: Mapping[str, Any], device: str
    ) -> None:
        self._interface, self._device, self._module_memory = op.interface, device, _ModuleMemory(device)
        super().__init__(op, kernel, wanted, tensors, self._module_memory)
        if self._call.restored:
            self.note = "its time includes a copy of each input that it updates in place"

    def _loaded(self, kernel: UserKernel) -> Loaded:
        call = self._call = self._guarded(lambda: self._bound_call(kernel))
        only, *others = self._op.output_names
        return (lambda *_: call()) if others else (lambda *_: call()[only]), None

    def _bound_call(self, kernel: UserKernel) -> BoundCall:
        function, interface = self._code.load()[0], self._interface
        if interface.constructor:
            function = constructed(function, interface.constructor)
        if isinstance(function, torch.nn.Module):
            (function.eval() if interface.evaluates else function).to(self._device)
        parameters = state.adopt(function, interface.state)
        self._module_memory.held = list(state.tensors_of(function).values())
        compiled = torch.compile(function) if kernel.name == COMPILED else function
        return BoundCall(compiled, interface, dict(self._tensors), parameters)
