"""Runs a lowering eagerly."""

import io
import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from nnbench.backends.common.arrays import ArrayMemory, CallProgram
from nnbench.backends.common.guarded import GuardedBuffer
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.products import Call, lowerings, padding
from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.problems.arithmetic import FLOAT8_AMPLIFICATION, FLOAT8_REASON
from nnbench.problems.ops import Op
from nnbench.problems.ops.conv import Convolution
from nnbench.support.errors import Unsupported
from nnbench.tensors.array_api import on_host
from nnbench.tensors.array_api import tensor as tensor_of
from nnbench.tensors.dtypes import FLOAT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

_NNPACK_AMPLIFICATION = 32.0
"""It is that of NNPACK's F(6, 3)."""


def _goes_to_nnpack(op: Convolution, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Without oneDNN, PyTorch sends large batches to NNPACK, which uses Winograd and FFT unannounced."""
    own, pads = padding(op)
    x = torch.nn.functional.pad(x, pads) if pads else x
    settings = op.stride, own, op.dilation, False, (0,) * len(own), op.group_count
    chosen = torch._C._select_conv_backend(x, w, bias, *settings)
    return chosen.name in ("NnpackSpatial", "Winograd3x3Depthwise") and max(op.kernel) > 1


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


class TorchMemory(ArrayMemory):
    def __init__(self, device: str) -> None:
        self._device = device

    def allocate(self, nbytes: int) -> torch.Tensor:
        return torch.zeros(nbytes, dtype=torch.uint8, device=self._device)

    def view(self, buffer: torch.Tensor, tensor: Tensor) -> torch.Tensor:
        elements = buffer.view(getattr(torch, tensor.dtype.numpy.name))
        return elements.view(tensor.device_shape).permute(tensor.logical_axes)

    def assign(self, target: torch.Tensor, values: Array) -> None:
        target.copy_(values if isinstance(values, torch.Tensor) else tensor_of(values))

    def fill(self, target: torch.Tensor, byte: int) -> None:
        as_integers(target).fill_(int.from_bytes([byte] * target.itemsize, signed=True))

    def on_host(self, array: torch.Tensor, copy: bool = False) -> Array:
        return on_host(array.to("cpu", copy=copy))

    def packed_copy(self, array: torch.Tensor) -> Any:
        return array.detach().clone(memory_format=torch.contiguous_format)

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


class EagerProgram(CallProgram):
    def __init__(self, op: Op, device: str, shared: Mapping[str, GuardedBuffer] | None = None) -> None:
        self._device, self._memory, self._shared = device, TorchMemory(device), shared or {}
        super().__init__(op)
        self.array_device = str(self._memory.allocate(0).device)
        self.call = self._make_call()

    def _make_call(self) -> Call:
        op, device = self._op, self._device
        call = lowerings.find(op)(op, *self._outputs.values(), **self._inputs)
        self.variant = getattr(call, "variant", self.variant)
        if op.multiplies and op.dtype == FLOAT8 and device != "cpu":
            self.amplification, self.tolerance_reason = FLOAT8_AMPLIFICATION, FLOAT8_REASON
        if isinstance(op, Convolution) and device == "cpu" and _goes_to_nnpack(op, **self._inputs):
            self.variant, self.amplification = "nnpack", _NNPACK_AMPLIFICATION
        return call


class SynchronisedProgram(EagerProgram):
    """On a GPU that has no graphs, a batch is timed by the wall clock, up to the end of its last kernel."""

    def _wait(self) -> None:
        torch.xpu.synchronize(self._device) if self._device.startswith("xpu") else torch.mps.synchronize()

    def run(self, count: int) -> Span:
        self._wait()
        start = time.perf_counter()
        super().run(count)
        self._wait()
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        raise Unsupported("nnbench cannot empty this device's caches through PyTorch")


class QuantisedProgram(EagerProgram):
    def __init__(self, op: Op) -> None:
        quantised.require_kernel(op)
        self._op, self._result, self.variant = op, torch.empty(0), quantised.engine()
        self._buffers = {}

    def upload(self, inputs: Arrays) -> None:
        self.call = quantised.load(self._op, inputs)

    def feed(self, inputs: Arrays) -> None:
        self.upload(inputs)

    def read_inputs(self) -> Arrays:
        return {}

    def fill(self, fills: Mapping[Region, int]) -> None:
        """PyTorch allocates every quantised output itself."""

    def download(self) -> Array:
        return quantised.stored(self._op, self._op.by_output(self._result)["y"])


def traced(op: Op, inputs: Arrays, device: str) -> bytes:
    """Returns the case as a TorchScript file, with the inputs among its constants, which runs without nnbench."""
    program = QuantisedProgram(op) if quantised.serves(op, device) else EagerProgram(op, device)
    program.upload(inputs)

    def outputs() -> tuple[torch.Tensor, ...]:
        if isinstance(program, QuantisedProgram):  # a trace cannot hold weights that were packed before it
            program.upload(inputs)
        return tuple(op.by_output(program.call()).values())

    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(outputs, (), check_trace=False), file := io.BytesIO())
    return file.getvalue()
