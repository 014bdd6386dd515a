"""An open CUDA device: buffers, modules, and graphs that are timed between two events."""

import ctypes
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pynvml
from cuda.bindings import driver

from nnbench.backends.common import nvidia
from nnbench.backends.compute.cuda import compiler
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.queued import QueuedDevice
from nnbench.kernels.language import CUDA
from nnbench.kernels.launch import Launch, Limits
from nnbench.measure.resources import Resources
from nnbench.measure.sampling import Span
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable, Unsupported
from nnbench.tensors.tensor import Array

_FUNCTION = driver.CUfunction_attribute


class CudaKernel(NamedTuple):
    module: Any
    function: Any
    resources: Resources


def _call(function: Any, *arguments: Any) -> Any:
    status, *values = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported("the device has too little free memory for the case")
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return values[0] if len(values) == 1 else values


def _driver_name() -> str:
    api = _call(driver.cuDriverGetVersion)
    try:
        pynvml.nvmlInit()
        release = f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}, "
    except pynvml.NVMLError:
        release = ""
    return f"{release}CUDA {api // 1000}.{api % 1000 // 10}, NVRTC {compiler.version()}"


class Cuda(QueuedDevice[int, CudaKernel]):
    name, repro, replays = "cuda", "compute/cuda/repro.py.j2", True

    @classmethod
    def devices(cls) -> list[Device]:
        try:
            _call(driver.cuInit, 0)
        except RuntimeError:
            raise Unavailable("no NVIDIA GPU, or no driver for it") from None
        api, needed = _call(driver.cuDriverGetVersion) // 1000, int(compiler.version().partition(".")[0])
        if api < needed:
            raise Unavailable(f"the driver has CUDA {api}, and NVRTC {compiler.version()} needs {needed}; update it")
        handles = (_call(driver.cuDeviceGet, index) for index in range(_call(driver.cuDeviceGetCount)))
        names = (_call(driver.cuDeviceGetName, 256, each).partition(b"\0")[0].decode() for each in handles)
        return [Device(cls.name, index, name, "gpu", _driver_name()) for index, name in enumerate(names)]

    def __init__(self, device: Device) -> None:
        handle = _call(driver.cuDeviceGet, device.index)

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(driver.cuDeviceGetAttribute, key, handle))

        _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, handle))
        self._stream = _call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._first, self._last = (_call(driver.cuEventCreate, 0) for _ in range(2))
        self._graphs: dict[tuple[int, int], tuple[Any, Sequence[Call]]] = {}
        major, memory = attribute("COMPUTE_CAPABILITY_MAJOR"), _call(driver.cuDeviceTotalMem, handle)
        self._target = compiler.architecture(major, attribute("COMPUTE_CAPABILITY_MINOR"))
        self._most_shared, self.pci_bus = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), attribute("PCI_BUS_ID")
        block, grid = ([attribute(f"MAX_{kind}_DIM_{axis}") for axis in "XYZ"] for kind in ("BLOCK", "GRID"))
        self.limits = Limits(
            language=CUDA,
            cpu=False,
            group_size=attribute("MAX_THREADS_PER_BLOCK"),
            group_shape=(block[0], block[1], block[2]),
            group_counts=(grid[0], grid[1], grid[2]),
            shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            buffer_bytes=memory,
            memory_bytes=memory,
            units=attribute("MULTIPROCESSOR_COUNT"),
            nvidia=True,
            matrix_cores=nvidia.matrix_cores(major, self._most_shared),
            packed_dot=(major, attribute("COMPUTE_CAPABILITY_MINOR")) >= nvidia.FIRST_WITH_DP4A,
        )

    def allocate(self, nbytes: int) -> int:
        return int(_call(driver.cuMemAlloc, nbytes))

    def write(self, buffer: int, offset: int, data: Array) -> None:
        if len(data := np.ascontiguousarray(data)):
            _call(driver.cuMemcpyHtoDAsync, buffer + offset, data.ctypes.data, len(data), self._stream)
            _call(driver.cuStreamSynchronize, self._stream)

    def read(self, buffer: int, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        _call(driver.cuMemcpyDtoHAsync, data.ctypes.data, buffer + offset, nbytes, self._stream)
        _call(driver.cuStreamSynchronize, self._stream)
        return data

    def compile(self, launch: Launch) -> tuple[CudaKernel, str]:
        compiled = compiler.compile_cuda(launch, self._target)
        if (shared := compiled.resources.shared_bytes) > self._most_shared:
            sizes = host.size_text(shared), host.size_text(self._most_shared)
            raise Unsupported("{} needs {} of shared memory, and a block may have {}".format(launch.entry, *sizes))
        module = _call(driver.cuModuleLoadData, compiled.cubin)
        function = _call(driver.cuModuleGetFunction, module, compiled.symbol.encode())
        dynamic = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if launch.shared_bytes:
            _call(driver.cuFuncSetAttribute, function, dynamic, launch.shared_bytes)
        return CudaKernel(module, function, compiled.resources), compiled.log

    def largest_group(self, kernel: CudaKernel) -> int:
        return int(_call(driver.cuFuncGetAttribute, _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.function))

    def resources(self, kernel: CudaKernel) -> Resources:
        return kernel.resources

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        start = time.perf_counter()
        _call(driver.cuEventRecord, self._first, self._stream)
        self._enqueue(calls, count)
        _call(driver.cuEventRecord, self._last, self._stream)
        return self._span(start)

    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        graph = self._graph(calls, count)
        self._enqueue([hold], 1)
        _call(driver.cuEventRecord, self._first, self._stream)
        _call(driver.cuGraphLaunch, graph, self._stream)
        _call(driver.cuEventRecord, self._last, self._stream)
        held = driver.cuEventQuery(self._first)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
        _call(driver.cuEventSynchronize, self._first)
        return self._span(time.perf_counter()), held

    def release(self, buffers: Sequence[int], kernels: Sequence[CudaKernel]) -> None:
        while self._graphs:
            _call(driver.cuGraphExecDestroy, self._graphs.popitem()[1][0])
        for kernel in kernels:
            _call(driver.cuModuleUnload, kernel.module)
        for buffer in buffers:
            _call(driver.cuMemFree, buffer)

    def _span(self, start: float) -> Span:
        _call(driver.cuEventSynchronize, self._last)
        wall = time.perf_counter() - start
        return Span(wall, _call(driver.cuEventElapsedTime, self._first, self._last) * 1e-3)

    def _graph(self, calls: Sequence[Call], count: int) -> Any:
        # Holding on to the calls keeps their id from being used again.
        if (key := (id(calls), count)) not in self._graphs:
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            _call(driver.cuStreamBeginCapture, self._stream, mode)
            self._enqueue(calls, count)
            graph = _call(driver.cuStreamEndCapture, self._stream)
            self._graphs[key] = _call(driver.cuGraphInstantiate, graph, 0), calls
            _call(driver.cuGraphDestroy, graph)
            _call(driver.cuGraphUpload, self._graphs[key][0], self._stream)
        return self._graphs[key][0]

    def _enqueue(self, calls: Sequence[Call], count: int) -> None:
        for launch, kernel, buffers in (call for _ in range(count) for call in calls):
            assert launch.local
            steps = () if launch.step is None else (launch.step,)
            values = (*(each + self.guard_bytes for each in buffers), *steps)
            types = (ctypes.c_void_p,) * len(buffers) + (ctypes.c_int,) * len(steps)
            sizes = *launch.groups, *launch.local, launch.shared_bytes
            _call(driver.cuLaunchKernel, kernel.function, *sizes, self._stream, (values, types), 0)
