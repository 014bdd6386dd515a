"""Runs a user's Python function on PyTorch's tensors."""

from nnbench.backends.common.function_call import FunctionCall, lines_run
from nnbench.backends.libraries.torch.candidate import CandidateCall
from nnbench.backends.libraries.torch.program import EagerProgram, SynchronisedProgram
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.problems.ops import Op
from nnbench.problems.pytorch.problem import TorchProblem


class TorchFunction(EagerProgram):
    call: FunctionCall

    def __init__(self, op: Op, device: str, kernel: UserKernel, wanted: Settings) -> None:
        self._kernel, self._wanted = kernel, wanted
        super().__init__(op, device)

    def _make_call(self) -> FunctionCall:
        given = self._kernel, self._wanted, self._inputs | self._outputs
        call: FunctionCall
        if isinstance(self._op, TorchProblem):
            call = CandidateCall(self._op, *given, self._device)
        else:
            call = FunctionCall(self._op, *given, self._memory)
        call.label(self)
        return call

    def run_plainly(self) -> None:
        super().run_plainly()
        self.note = self.call.note

    def host_steps(self) -> int:
        return lines_run(self.run_plainly)


class SynchronisedFunction(TorchFunction, SynchronisedProgram):
    pass
