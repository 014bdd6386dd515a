"""Runs a lowering eagerly."""

import io
import time
import warnings
from collections.abc import Mapping

import torch

from nnbench.backends.common.fence import CallProgram
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.products import Call, lowerings, padding
from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.problems.arithmetic import FLOAT8_AMPLIFICATION, FLOAT8_REASON
from nnbench.problems.ops import Op
from nnbench.problems.ops.conv import Convolution
from nnbench.support.errors import Unsupported
from nnbench.tensors import dtypes
from nnbench.tensors.dtypes import FLOAT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

_NNPACK_AMPLIFICATION = 32.0
"""It is that of NNPACK's F(6, 3)."""


def _goes_to_nnpack(op: Convolution, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Without oneDNN, PyTorch sends large batches to NNPACK, which uses Winograd and FFT unannounced."""
    own, pads = padding(op)
    x = torch.nn.functional.pad(x, pads) if pads else x
    settings = op.stride, own, op.dilation, False, (0, 0), op.group_count
    chosen = torch._C._select_conv_backend(x, w, bias, *settings)
    return chosen.name in ("NnpackSpatial", "Winograd3x3Depthwise") and op.kernel != (1, 1)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


class EagerProgram(CallProgram):
    def __init__(self, op: Op, device: str) -> None:
        self._device = device
        super().__init__(op)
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

    def _allocate(self, nbytes: int) -> torch.Tensor:
        return torch.zeros(nbytes, dtype=torch.uint8, device=self._device)

    def _view(self, memory: torch.Tensor, tensor: Tensor) -> torch.Tensor:
        elements = memory.view(getattr(torch, tensor.dtype.numpy.name))
        return elements.view(tensor.device_shape).permute(tensor.logical_axes)

    def _assign(self, target: torch.Tensor, values: Array) -> None:
        """PyTorch exchanges only NumPy's own types with it, so elements cross as their bits."""
        target.copy_(torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, values.dtype.name)))

    def _on_host(self, memory: torch.Tensor, copy: bool = False) -> Array:
        dtype = dtypes.named(dtypes.usual_name(str(memory.dtype)))
        return as_integers(memory).to("cpu", copy=copy).numpy().view(dtype.numpy)

    def _fill_result(self, result: torch.Tensor, element_bytes: Array) -> None:
        as_integers(result).fill_(element_bytes.view(f"i{element_bytes.size}").item())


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
        self.fence([])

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


class _Traced(torch.nn.Module):
    def __init__(self, op: Op, inputs: Arrays, device: str) -> None:
        super().__init__()
        self._op = op
        if quantised.serves(op, device):
            self._call: Call = lambda: quantised.load(op, inputs)()  # a trace cannot hold weights packed before it
        else:
            program = EagerProgram(op, device)
            program.upload(inputs)
            self._call = program.call

    def forward(self) -> tuple[torch.Tensor, ...]:
        return tuple(self._op.by_output(self._call()).values())


def traced(op: Op, inputs: Arrays, device: str) -> bytes:
    """Returns the case as a TorchScript file, with the inputs among its constants, which runs without nnbench."""
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(_Traced(op, inputs, device), (), check_trace=False), file := io.BytesIO())
    return file.getvalue()
