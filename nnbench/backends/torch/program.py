"""Runs a recipe on the CPU, or as a CUDA graph."""

import time
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from nnbench import host
from nnbench.backends.base import GUARD, GUARD_BYTES, Backend, Device, Program, guard_damage
from nnbench.backends.eviction import evict_host, eviction_bytes
from nnbench.backends.torch import quantised
from nnbench.backends.torch.recipes import Call, recipe
from nnbench.errors import Unsupported
from nnbench.measure.sampling import Span
from nnbench.ops import Op
from nnbench.ops.conv import Convolution
from nnbench.ops.tensor import Array, Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.kernels.user_file import UserKernel


_HOLD_CYCLES = 1_000_000
"""The GPU is kept busy for about half a millisecond, in which the host hands over the graph."""


class Torch(Backend):
    name = "torch"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        torch.set_num_threads(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        version = f"PyTorch {torch.__version__}"
        devices = [Device(cls.name, 0, host.cpu_name(), "cpu", version)]
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            driver = f"{version}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
            devices.append(Device(cls.name, index + 1, torch.cuda.get_device_name(index), "gpu", driver))
        return devices

    def __init__(self, device: Device) -> None:
        self._cuda = device.kind == "gpu"
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cudnn.benchmark = True
        if self._cuda:
            torch.cuda.set_device(device.index - 1)
            torch.cuda.set_stream(torch.cuda.Stream())

    def build(self, op: Op, kernel: "UserKernel | None") -> Program:
        needed = op.bytes_moved() + op.output().nbytes
        if not self._cuda:
            host.require_memory(needed, "PyTorch")
            return QuantisedProgram(op) if op.quantised else CpuProgram(op, "cpu")
        if op.quantised:
            raise Unsupported("PyTorch's quantised kernels are for the CPU only")
        if needed > (free := torch.cuda.mem_get_info()[0]):
            raise Unsupported(f"the case needs {host.size_text(needed)}; the device has {host.size_text(free)} free")
        return CudaProgram(op)


def _view(flat: torch.Tensor, tensor: Tensor) -> torch.Tensor:
    shaped = flat.view(getattr(torch, tensor.dtype)).view(tensor.device_shape)
    return shaped.permute(0, 3, 1, 2) if tensor.channels_last else shaped


class CpuProgram(Program):
    variant = "eager"

    def __init__(self, op: Op, device: str) -> None:
        self._op = op
        self._fenced = torch.full((op.output().nbytes + 2 * GUARD_BYTES,), GUARD, dtype=torch.uint8, device=device)
        self._result = y = _view(self._fenced[GUARD_BYTES:-GUARD_BYTES], op.output())
        self._inputs = {
            tensor.name: _view(torch.zeros(tensor.nbytes, dtype=torch.uint8, device=device), tensor)
            for tensor in op.inputs()
        }
        self.call: Call = recipe(op, y, **self._inputs)

    def upload(self, inputs: Arrays) -> None:
        for name, tensor in self._inputs.items():
            tensor.copy_(torch.from_numpy(inputs[name]))
        if load := getattr(self.call, "load", None):
            load()

    def poison(self, byte: int) -> None:
        # An output that PyTorch allocates has no guard bands, but the next run often gets the same memory.
        bits = {4: torch.int32, 2: torch.int16, 1: torch.uint8}[self._result.element_size()]
        self._result.view(bits).fill_(byte if bits == torch.uint8 else -1)

    def run(self, count: int) -> Span:
        call = self.call
        del self._result
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        self._result = call()
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        evict_host()
        return self.run(1)

    def download(self) -> Array:
        return self._result.to("cpu", copy=True).numpy().reshape(self._op.output().shape)

    def trespass(self) -> str:
        bands = self._fenced[:GUARD_BYTES], self._fenced[-GUARD_BYTES:]
        return guard_damage("y", *(band.cpu().numpy() for band in bands))


class QuantisedProgram(CpuProgram):
    def __init__(self, op: Op) -> None:
        quantised.require_kernel(op)
        self._op, self._result, self.variant = op, torch.empty(0), quantised.engine()

    def upload(self, inputs: Arrays) -> None:
        self.call = quantised.load(self._op, inputs)

    def poison(self, byte: int) -> None:
        """PyTorch allocates every quantised output itself."""

    def download(self) -> Array:
        return quantised.stored(self._op, self._result)

    def trespass(self) -> str:
        return ""


class CudaProgram(CpuProgram):
    """Every run is a graph's replay, so that neither Python nor the dispatcher is in the time."""

    variant = "graph"
    max_batch = 256

    def __init__(self, op: Op) -> None:
        super().__init__(op, "cuda")
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        for tensor in self._inputs.values():
            tensor.uniform_(-1, 1)  # autotuning on zeros would favour the wrong kernels
        self.call()
        # cuDNN does not say what its autotuning chose; these are the cases for which it has FFT and Winograd.
        if isinstance(op, Convolution):
            self.transform = op.stride == op.dilation == (1, 1) and op.kernel != (1, 1) and op.group_channels > 1
        self._result = self._graph(1)[1]

    def upload(self, inputs: Arrays) -> None:
        super().upload(inputs)
        torch.cuda.synchronize()

    def run_plainly(self) -> None:
        graph, self._result = self._graph(1)
        graph.replay()
        torch.cuda.synchronize()

    def run(self, count: int) -> Span:
        graph, self._result = self._graph(count)
        return self._replay(graph)

    def run_cold(self) -> Span:
        graph, self._result = self._graph(1)
        _eviction_buffer().sum()
        return self._replay(graph)

    def close(self) -> None:
        self._graphs.clear()
        del self.call, self._inputs, self._result, self._fenced
        torch.cuda.empty_cache()

    def _replay(self, graph: torch.cuda.CUDAGraph) -> Span:
        first, last = self._events
        torch.cuda._sleep(_HOLD_CYCLES)
        first.record()
        graph.replay()
        last.record()
        first.synchronize()
        start = time.perf_counter()
        last.synchronize()
        return Span(time.perf_counter() - start, first.elapsed_time(last) * 1e-3)

    def _graph(self, count: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        if count not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            for _ in range(count - 1):
                self.call()
            self._graphs[count] = graph, self.call()
            graph.capture_end()
        return self._graphs[count]


@cache
def _eviction_buffer() -> torch.Tensor:
    return torch.ones(eviction_bytes(cpu=False) // np.dtype(np.float32).itemsize, device="cuda")
