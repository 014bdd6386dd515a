"""What IREE compiles, whether it then runs on this machine or on a remote one."""

from abc import abstractmethod
from contextlib import suppress

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.iree.compiler import OPTIMISED, compile_model
from nnbench.backends.libraries.iree.targets import CPU_DRIVER
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.ops import Attention, Op, Reshape, Resize, Rope
from nnbench.problems.ops.conv import Convolution
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported


class IreeBase(Library):
    name, lowerings, thread_variables = "iree", onnx_graph.lowerings, (quirks.MESA_THREAD_VARIABLE,)
    dtypes, dtype_refusal = COMMON_DTYPES, "IREE is given no tensors of {dtype}"

    def __init__(self, device: Device, driver: str, target: list[str]) -> None:
        super().__init__(device)
        self.driver, self.flags = driver, [*target, OPTIMISED]

    @abstractmethod
    def layer_program(self, op: Op) -> Program: ...

    @classmethod
    def described(cls, index: int, driver: str, name: str, release: str) -> Device:
        cpu = driver == CPU_DRIVER or quirks.is_software(name)
        return Device(cls.name, index, name, "cpu" if cpu else "gpu", f"IREE {release} {driver}")

    def lower(self, op: Op, wanted: Settings) -> Program:
        if isinstance(op, Reshape):
            raise Unsupported("IREE makes a reshape a view, which leaves nothing to time")
        if isinstance(op, Attention | Rope):
            raise Unsupported(f"IREE does not compile ONNX's {op.name} operator")
        if isinstance(op, Convolution) and op.depth and op.group_count > 1:
            raise Unsupported("IREE has no grouped convolution in three dimensions")
        if isinstance(op, Resize) and (op.interpolation, op.coords) == ("nearest", "align_corners"):
            raise Unsupported("IREE has no nearest resize with align_corners")
        return self.layer_program(op)

    def reproducer(self, failing: FailingRun) -> Reproducer:
        model = onnx_graph.model(failing.op, failing.inputs)
        files, facts = {"model.onnx": model.SerializeToString()}, {"driver": self.driver, "flags": self.flags}
        with suppress(CompileError):  # the program then shows that
            files["model.vmfb"] = compile_model(model, self.flags)
        return model_reproducer("libraries/iree/repro.py.j2", failing, onnx_graph.tensors(failing.op), files, **facts)
