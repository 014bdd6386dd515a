"""A library's tensors, each between two guard bands."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from nnbench.backends.base import GUARD_BYTES, Program
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.common.guarded import guard_damage
from nnbench.checking.steps import NAN, Region
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.tensors.tensor import Array, Arrays, Tensor

_BEFORE, _INSIDE, _AFTER = slice(GUARD_BYTES), slice(GUARD_BYTES, -GUARD_BYTES), slice(-GUARD_BYTES, None)
_PAGE_BYTES = 4096


def aligned_bytes(nbytes: int) -> Array:
    """Returns zeros that start on a page, so that their alignment does not depend on what was allocated before.

    NumPy aligns an array only to 16 bytes. Vectors that straddle cache lines can double the time of an addition,
    and an output that lies slightly further into its page than the input adds a third.
    """
    memory = np.zeros(nbytes + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _PAGE_BYTES
    return memory[start : start + nbytes]


class FencedProgram(Program):
    """Its memory is NumPy's, unless a subclass overrides `_allocate` and `_on_host`."""

    def fence(self, tensors: Iterable[Tensor]) -> dict[str, Any]:
        """Allocates them, and returns the bytes of each. Elements of less than a byte are not packed."""
        self._fenced = {
            each: self._allocate(each.size * each.dtype.numpy.itemsize + 2 * GUARD_BYTES) for each in tensors
        }
        FencedProgram.fill(self, dict.fromkeys(self.regions(), NAN))
        return {each.name: memory[_INSIDE] for each, memory in self._fenced.items()}

    def fence_arrays(self, tensors: Iterable[Tensor]) -> dict[str, Array]:
        """Does as `fence` does, and returns each in its type and its device's shape."""
        memory = self.fence(tensors)
        return {each.name: memory[each.name].view(each.dtype.numpy).reshape(each.device_shape) for each in self._fenced}

    def regions(self) -> list[Region]:
        outputs = [Region(each.name, outside=False) for each in self._fenced if each.output]
        return outputs + [Region(each.name, outside=True) for each in self._fenced]

    def fill(self, fills: Mapping[Region, int]) -> None:
        self._fills = fills
        for each, memory in self._fenced.items():
            memory[_BEFORE] = memory[_AFTER] = fills[Region(each.name, outside=True)]
            if each.output:
                memory[_INSIDE] = fills[Region(each.name, outside=False)]

    def guard_violation(self) -> str:
        for each, memory in self._fenced.items():
            bands = self._on_host(memory[_BEFORE]), self._on_host(memory[_AFTER])
            if damage := guard_damage(each.name, *bands, self._fills[Region(each.name, outside=True)]):
                return damage
        return ""

    def _allocate(self, nbytes: int) -> Any:
        return aligned_bytes(nbytes)

    def _on_host(self, memory: Any, copy: bool = False) -> Array:
        return np.array(memory) if copy else np.asarray(memory)


class CallProgram(FencedProgram):
    """It times a Python function that computes on fenced tensors, which are in their logical shapes."""

    variant = "eager"
    call: Callable[[], Any]
    """It returns the outputs. If it has a method `load`, that is called whenever new constants are in place."""

    def __init__(self, op: Op) -> None:
        self._op, memory = op, self.fence(op.all_tensors())
        self._inputs = {each.name: self._view(memory[each.name], each) for each in op.inputs()}
        self._outputs = {each.name: self._view(memory[each.name], each) for each in op.outputs()}
        self._result: Any = self._outputs

    def upload(self, inputs: Arrays) -> None:
        self._store(inputs, constant=True)
        self._load()
        self.feed(inputs)

    def _load(self) -> None:
        if load := getattr(self.call, "load", None):
            load()

    def feed(self, inputs: Arrays) -> None:
        self._store(inputs, constant=False)

    def _store(self, inputs: Arrays, constant: bool) -> None:
        for each in self._op.inputs():
            if each.constant == constant:
                self._assign(self._inputs[each.name], inputs[each.name])

    def read_inputs(self) -> Arrays:
        return {name: self._on_host(each) for name, each in self._inputs.items()}

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        # An output that the function allocates has no guard bands, but the next run often gets the same memory.
        for name, result in self._op.by_output(self._result).items():
            self._fill_result(result, np.full(result.itemsize, fills[Region(name, outside=False)], np.uint8))

    def run(self, count: int) -> Span:
        call, self._result = self.call, {}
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
        return {x.name: self._on_host(results[x.name], copy=True).reshape(x.shape) for x in self._op.outputs()}

    def _view(self, memory: Any, tensor: Tensor) -> Any:
        return tensor.to_logical(memory.view(tensor.dtype.numpy))

    def _assign(self, target: Any, values: Array) -> None:
        target[...] = values

    def _fill_result(self, result: Any, element_bytes: Array) -> None:
        result[...] = element_bytes.view(result.dtype)
