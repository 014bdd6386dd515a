"""Runs a recipe eagerly."""

import time
from collections.abc import Mapping

import numpy as np
import torch

from nnbench.backends.common.eviction import evict_host
from nnbench.backends.common.fence import FencedProgram
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.recipes import Call, Result, recipe
from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.problems.arithmetic import FLOAT8_AMPLIFICATION, FLOAT8_REASON
from nnbench.problems.ops import Op
from nnbench.problems.ops.conv import Convolution
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import BFLOAT16, FLOAT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

_NOT_NUMPYS = {torch.bfloat16: BFLOAT16, torch.float8_e4m3fn: FLOAT8}
_NNPACK_AMPLIFICATION = 32.0
"""Of its F(6, 3), by the formula in docs/checking.md."""


def _goes_to_nnpack(op: Convolution, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Without oneDNN, PyTorch sends large batches to NNPACK, which uses Winograd and FFT unannounced."""
    top, left, bottom, right = op.pad
    if (top, left) != (bottom, right):
        x, top, left = torch.nn.functional.pad(x, (left, right, top, bottom)), 0, 0
    settings = op.stride, (top, left), op.dilation, False, (0, 0), op.group_count
    chosen = torch._C._select_conv_backend(x, w, bias, *settings)
    return chosen.name in ("NnpackSpatial", "Winograd3x3Depthwise") and op.kernel != (1, 1)


def view(flat: torch.Tensor, tensor: Tensor) -> torch.Tensor:
    return flat.view(getattr(torch, tensor.dtype.numpy.name)).view(tensor.device_shape).permute(tensor.logical_axes)


def from_host(values: Array) -> torch.Tensor:
    """PyTorch takes only NumPy's own types, so the others cross as their bits."""
    if values.dtype.isbuiltin == 1:
        return torch.from_numpy(values)
    return torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, values.dtype.name))


def to_host(tensor: torch.Tensor, copy: bool = False) -> Array:
    if tensor.dtype not in _NOT_NUMPYS:
        return tensor.to("cpu", copy=copy).numpy()
    bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
    return to_host(bits, copy).view(_NOT_NUMPYS[tensor.dtype].numpy)


class EagerProgram(FencedProgram):
    variant = "eager"

    def __init__(self, op: Op, device: str) -> None:
        self._op, self._device = op, device
        memory = self.fence(op.all_tensors())
        self._inputs = {each.name: view(memory[each.name], each) for each in op.inputs()}
        outputs = {each.name: view(memory[each.name], each) for each in op.outputs()}
        self._result: Result = outputs
        self.call: Call = self._make_call(outputs)

    def _make_call(self, outputs: Mapping[str, torch.Tensor]) -> Call:
        op, device = self._op, self._device
        call = recipe(op, *outputs.values(), **self._inputs)
        self.variant = getattr(call, "variant", self.variant)
        if op.multiplies and op.dtype == FLOAT8 and device != "cpu":
            self.amplification, self.tolerance_reason = FLOAT8_AMPLIFICATION, FLOAT8_REASON
        if isinstance(op, Convolution) and device == "cpu" and _goes_to_nnpack(op, **self._inputs):
            self.variant, self.amplification = "nnpack", _NNPACK_AMPLIFICATION
        return call

    def upload(self, inputs: Arrays) -> None:
        self._store(inputs, constant=True)
        if load := getattr(self.call, "load", None):
            load()
        self.feed(inputs)

    def feed(self, inputs: Arrays) -> None:
        self._store(inputs, constant=False)

    def _store(self, inputs: Arrays, constant: bool) -> None:
        for each in self._op.inputs():
            if each.constant == constant:
                self._inputs[each.name].copy_(from_host(inputs[each.name]))

    def read_inputs(self) -> Arrays:
        return {name: self._on_host(tensor) for name, tensor in self._inputs.items()}

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        # An output that PyTorch allocates has no guard bands, but the next run often gets the same memory.
        for name, result in self._op.by_output(self._result).items():
            bits = np.full(result.element_size(), fills[Region(name, outside=False)], np.uint8)
            word = torch.from_numpy(bits.view(f"i{bits.size}"))
            result.view(word.dtype).fill_(word.item())

    def _allocate(self, nbytes: int) -> torch.Tensor:
        return torch.zeros(nbytes, dtype=torch.uint8, device=self._device)

    def _on_host(self, memory: torch.Tensor) -> Array:
        return to_host(memory)

    def run(self, count: int) -> Span:
        call = self.call
        self._result = {}
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        self._result = call()
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        evict_host()
        return self.run(1)

    def download(self) -> Array | Arrays:
        results = self._op.by_output(self._result)
        return {each.name: to_host(results[each.name], copy=True).reshape(each.shape) for each in self._op.outputs()}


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
