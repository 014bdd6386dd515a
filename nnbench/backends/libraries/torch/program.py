"""Runs a recipe eagerly."""

import time

import torch

from nnbench.backends.base import GUARD, GUARD_BYTES, Program, guard_damage
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.recipes import Call, Result, recipe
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
        self._fenced = {
            each.name: torch.full((each.nbytes + 2 * GUARD_BYTES,), GUARD, dtype=torch.uint8, device=device)
            for each in op.outputs()
        }
        outputs = {each.name: _view(self._fenced[each.name][GUARD_BYTES:-GUARD_BYTES], each) for each in op.outputs()}
        self._result: Result = outputs
        self._inputs = {
            tensor.name: _view(torch.zeros(tensor.nbytes, dtype=torch.uint8, device=device), tensor)
            for tensor in op.inputs()
        }
        self.call: Call = recipe(op, *outputs.values(), **self._inputs)

    def upload(self, inputs: Arrays) -> None:
        for name, tensor in self._inputs.items():
            tensor.copy_(torch.from_numpy(inputs[name]))
        if load := getattr(self.call, "load", None):
            load()

    def poison(self, byte: int) -> None:
        # An output that PyTorch allocates has no guard bands, but the next run often gets the same memory.
        for result in self._op.by_output(self._result).values():
            bits = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}[result.element_size()]
            result.view(bits).fill_(byte if bits == torch.uint8 else -1)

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

    def download(self) -> Array | Arrays:
        results = self._op.by_output(self._result)
        return {
            each.name: results[each.name].to("cpu", copy=True).numpy().reshape(each.shape)
            for each in self._op.outputs()
        }

    def guard_violation(self) -> str:
        for name, fenced in self._fenced.items():
            if damage := guard_damage(name, fenced[:GUARD_BYTES].cpu().numpy(), fenced[-GUARD_BYTES:].cpu().numpy()):
                return damage
        return ""


class QuantisedProgram(EagerProgram):
    def __init__(self, op: Op) -> None:
        quantised.require_kernel(op)
        self._op, self._result, self.variant = op, torch.empty(0), quantised.engine()
        self._fenced = {}

    def upload(self, inputs: Arrays) -> None:
        self.call = quantised.load(self._op, inputs)

    def poison(self, byte: int) -> None:
        """PyTorch allocates every quantised output itself."""

    def download(self) -> Array:
        return quantised.stored(self._op, self._op.by_output(self._result)["y"])
