"""Runs a user's Python function on PyTorch's tensors."""

from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from nnbench.backends.common.function_call import FunctionCall, lines_run
from nnbench.backends.libraries.torch.program import EagerProgram, SynchronisedProgram
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.problems.ops import Op


class TorchCall(FunctionCall):
    def as_tensor(self, result: Any) -> torch.Tensor | None:
        if isinstance(result, torch.Tensor):
            return result if result.layout == torch.strided else result.to_dense()
        if hasattr(result, "__dlpack__"):  # such as CuPy's array
            return from_dlpack(result)
        return torch.from_numpy(result.__array__()) if hasattr(result, "__array__") else None

    def is_finished(self, result: Any, like: torch.Tensor, inputs: list[torch.Tensor]) -> bool:
        if type(result) is not torch.Tensor or result.layout != torch.strided or result.is_neg():
            return False
        if result.device != like.device or result.squeeze().stride() != like.squeeze().stride():
            return False
        storages = (each.untyped_storage() for each in inputs)
        return not any(0 <= result.data_ptr() - each.data_ptr() < each.nbytes() for each in storages)

    def copy(self, source: torch.Tensor, target: torch.Tensor) -> None:
        target.copy_(source)


class TorchFunction(EagerProgram):
    call: TorchCall

    def __init__(self, op: Op, device: str, kernel: UserKernel, wanted: Settings) -> None:
        self._kernel, self._wanted = kernel, wanted
        super().__init__(op, device)

    def _make_call(self) -> TorchCall:
        call = TorchCall(self._op, self._kernel, self._wanted, self._inputs | self._outputs)
        call.label(self)
        return call

    def run_plainly(self) -> None:
        super().run_plainly()
        self.note = self.call.note

    def host_steps(self) -> int:
        return lines_run(self.run_plainly)


class SynchronisedFunction(TorchFunction, SynchronisedProgram):
    pass
