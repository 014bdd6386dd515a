"""Runs a recipe eagerly."""

import time

import torch

from nnbench.backends.base import GUARD, GUARD_BYTES, Program, guard_damage
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.recipes import Call, recipe
from nnbench.measure.sampling import Span
from nnbench.ops import Op
from nnbench.ops.tensor import Array, Arrays, Tensor


def _view(flat: torch.Tensor, tensor: Tensor) -> torch.Tensor:
    shaped = flat.view(getattr(torch, tensor.dtype)).view(tensor.device_shape)
    return shaped.permute(0, 3, 1, 2) if tensor.channels_last else shaped


class EagerProgram(Program):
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


class QuantisedProgram(EagerProgram):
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
