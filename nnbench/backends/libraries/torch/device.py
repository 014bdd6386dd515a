"""PyTorch's devices and settings."""

import sys
from collections.abc import Collection, Mapping
from operator import attrgetter

import torch

from nnbench.backends.base import Program
from nnbench.backends.libraries.base import COMMON_DTYPES, Library, in_nchw
from nnbench.backends.libraries.model import as_shipped
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.cuda import CudaProgram
from nnbench.backends.libraries.torch.cuda_function import CudaFunction
from nnbench.backends.libraries.torch.function import SynchronisedFunction, TorchFunction
from nnbench.backends.libraries.torch.products import lowerings
from nnbench.backends.libraries.torch.program import EagerProgram, QuantisedProgram, SynchronisedProgram, traced
from nnbench.backends.libraries.torch.whole import WholeTorchModel
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.kernels.variants import COMPILED
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Cast, Conv, Dense, Matmul, Op
from nnbench.problems.pytorch.problem import TorchProblem
from nnbench.support import host
from nnbench.support.device import Device, Kind
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import BFLOAT16, FLOAT8, FLOAT32, INT4


def _places() -> dict[str, tuple[str, Kind, str]]:
    """Returns the chip, the kind and the driver of each device, by PyTorch's name for it, such as cuda:0."""
    version = f"PyTorch {torch.__version__}"
    places: dict[str, tuple[str, Kind, str]] = {"cpu": (host.cpu_name(), "cpu", version)}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        driver = f"{version}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        places[f"cuda:{index}"] = torch.cuda.get_device_name(index), "gpu", driver
    for index in range(torch.xpu.device_count() if torch.xpu.is_available() else 0):
        places[f"xpu:{index}"] = torch.xpu.get_device_name(index), "gpu", f"{version}, XPU"
    if torch.backends.mps.is_available():
        places["mps"] = f"{host.cpu_name()} GPU", "gpu", f"{version}, MPS"
    return places


def _require_kernel(op: Op, place: str) -> None:
    if place == "mps" and any(each.dtype == FLOAT8 for each in op.all_tensors()):
        raise Unsupported(f"PyTorch has no {FLOAT8} on a Mac's GPU")
    if quantised.serves(op, place) or isinstance(op, Cast):
        return
    narrow = op.quantised or op.dtype.saturates
    if narrow and not isinstance(op, Matmul | Dense):
        raise Unsupported(f"PyTorch has no {op.dtype} {op.name} on this device")
    if op.dtype_of("y") != op.dtype and not narrow:
        raise Unsupported(f"PyTorch's {op.dtype} {op.name} has no output of another type")


def _set(switches: Mapping[str, object]) -> None:
    for path, value in switches.items():
        owner, _, name = path.rpartition(".")
        setattr(attrgetter(owner)(torch.backends), name, value)


class Torch(Library):
    name, lowerings = "torch", lowerings
    dtypes, dtype_refusal = (*COMMON_DTYPES, BFLOAT16, FLOAT8, INT4), "PyTorch is given no tensors of {dtype}"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        torch.set_num_threads(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        return [Device(cls.name, index, *each) for index, each in enumerate(_places().values())]

    def __init__(self, device: Device) -> None:
        self._place = place = torch.device(list(_places())[device.index])
        self._cuda = place.type == "cuda"
        self._user_switches: dict[str, object] = {}
        torch.set_grad_enabled(False)
        if self._cuda:
            self.pci_bus = getattr(torch.cuda.get_device_properties(place), "pci_bus_id", None)
            torch.cuda.set_device(place)
            torch.cuda.set_stream(torch.cuda.Stream())

    def device_memory(self) -> int | None:
        return int(torch.cuda.get_device_properties(self._place).total_memory) if self._cuda else None

    def warm_up(self, ops: Collection[str]) -> None:
        """cuDNN and cuBLAS load when they are first used."""
        conv, product = Conv(channels=8, height=8, width=8, out_channels=8, kernel=3), Matmul(m=8, n=8, k=8)
        for op, users in ((conv, {Conv.name, TorchProblem.name}), (product, {Matmul.name, Dense.name})):
            if self._cuda and users & set(ops):
                self.build(op, None).close()

    def lower(self, op: Op, wanted: Settings) -> Program:
        _set(self._switches(op))
        _require_kernel(op, self._place.type)
        self._require_room(op)
        if self._place.type == "cpu":
            return QuantisedProgram(op) if quantised.serves(op, "cpu") else EagerProgram(op, "cpu")
        if not self._cuda:
            return SynchronisedProgram(op, str(self._place))
        # A graph cannot be captured without PyTorch's allocator, which a sanitizer turns off.
        return EagerProgram(op, "cuda") if self.sanitize else CudaProgram(op)

    def build_model(self, model: Model, variant: str) -> Program:
        _set(self._switches(model))
        program = WholeTorchModel(model, self, self._place, compiled=variant == COMPILED)
        if self._cuda and model.convolves and model.dtype == FLOAT32 and model.math == STRICT:
            program.note = as_shipped("cuDNN", "tf32", model)
        return program

    def build_function(self, op: Op, kernel: UserKernel, wanted: Settings) -> TorchFunction:
        """A switch that the user's module sets as it loads stays set, so that the check sees what it does."""
        assert kernel.function
        _set(ours := self._switches(op))
        kernel.function.load()
        self._user_switches |= {path: now for path in ours if (now := attrgetter(path)(torch.backends)) != ours[path]}
        _set(self._user_switches)
        if "torch._dynamo" in sys.modules:  # or torch.compile would turn to dynamic shapes, and in the end to eager
            torch.compiler.reset()
        self._require_room(op)
        if self._place.type == "cpu" or (self._cuda and self.sanitize):
            return TorchFunction(op, self._place.type, kernel, wanted)
        return (CudaFunction if self._cuda else SynchronisedFunction)(op, str(self._place), kernel, wanted)

    def _require_room(self, op: Op) -> None:
        needed = op.bytes_moved() + sum(each.nbytes for each in op.outputs())
        if self._place.type == "cpu":
            host.require_memory(needed, "PyTorch")
        elif self._cuda and needed > (free := torch.cuda.mem_get_info()[0]):
            raise Unsupported(f"the case needs {host.size_text(needed)}; the device has {host.size_text(free)} free")

    def reproducer(self, failing: FailingRun) -> Reproducer | None:
        op, device = failing.op, self._place.type
        if failing.kernel:
            call = self.build_function(op, failing.kernel, failing.wanted).call
            return call.reproducer("libraries/torch/function.py.j2", failing, switches=self._switches(op), place=device)
        facts = {"switches": self._switches(op), "lowest": op.dtype.limits[0] if quantised.serves(op, device) else 0}
        files = {"model.pt": traced(op, failing.inputs, device)}
        return Reproducer("libraries/torch/repro.py.j2", in_nchw(op), files, facts)

    def _switches(self, op: Problem) -> dict[str, object]:
        """Returns the settings of `torch.backends` that allow the arithmetic that the case does, and no looser."""
        if self._cuda:
            return {
                "cudnn.benchmark": True,
                "cuda.matmul.allow_bf16_reduced_precision_reduction": op.sum_type == BFLOAT16,
                "cuda.matmul.allow_tf32": op.math != STRICT,
                "cudnn.allow_tf32": op.math != STRICT,
                "cuda.matmul.allow_fp16_reduced_precision_reduction": op.sum_type.is_narrow_float,
            }
        if isinstance(op, Op) and op.quantised:
            return {"quantized.engine": quantised.engine()}
        if not hasattr(torch.backends.mkldnn, "conv"):  # before PyTorch 2.9
            return {}
        precision = "bf16" if op.sum_type == BFLOAT16 else "none"
        return {f"mkldnn.{kind}.fp32_precision": precision for kind in ("conv", "matmul")}
