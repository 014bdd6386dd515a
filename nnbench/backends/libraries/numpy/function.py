"""Runs a user's Python function on NumPy's arrays."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnbench.backends.common.eviction import evict_host
from nnbench.backends.common.fence import FencedProgram
from nnbench.backends.common.function_call import FunctionCall, lines_run
from nnbench.checking.steps import Region
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.tensors.tensor import Array, Arrays


class NumpyCall(FunctionCall):
    def as_tensor(self, result: Any) -> Array | None:
        return np.asarray(result) if hasattr(result, "__array__") else None

    def is_finished(self, result: Any, like: Array, inputs: list[Array]) -> bool:
        if type(result) is not np.ndarray or not result.flags.writeable:
            return False
        in_order = result.squeeze().strides == like.squeeze().strides
        return in_order and not any(np.may_share_memory(result, each) for each in inputs)

    def copy(self, source: Array, target: Array) -> None:
        np.copyto(target, source)


class NumpyFunction(FencedProgram):
    variant = "eager"

    def __init__(self, op: Op, kernel: UserKernel, wanted: Settings) -> None:
        stored = self.fence_arrays(op.all_tensors())
        self._op, self._tensors = op, {each.name: each.to_logical(stored[each.name]) for each in op.all_tensors()}
        self._result: Array | Arrays = {name: self._tensors[name] for name in op.output_names}
        self.call = NumpyCall(op, kernel, wanted, self._tensors)
        self.call.label(self)

    def upload(self, inputs: Arrays) -> None:
        self._store(inputs, constant=True)
        self.call.load()
        self.feed(inputs)

    def feed(self, inputs: Arrays) -> None:
        self._store(inputs, constant=False)

    def _store(self, inputs: Arrays, constant: bool) -> None:
        for each in self._op.inputs():
            if each.constant == constant:
                self._tensors[each.name][...] = inputs[each.name]

    def read_inputs(self) -> Arrays:
        return {each.name: self._tensors[each.name] for each in self._op.inputs()}

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        # An output that the function allocates has no guard bands, but the next run often gets the same memory.
        for name, result in self._op.by_output(self._result).items():
            result[...] = np.full(result.itemsize, fills[Region(name, outside=False)], np.uint8).view(result.dtype)

    def run(self, count: int) -> Span:
        call, self._result = self.call, {}
        with np.errstate(all="ignore"):
            start = time.perf_counter()
            for _ in range(count - 1):
                call()
            self._result = call()
            seconds = time.perf_counter() - start
        self.note = call.note
        return Span(seconds, None)

    def run_cold(self) -> Span:
        evict_host()
        return self.run(1)

    def host_steps(self) -> int:
        return lines_run(self.run_plainly)

    def download(self) -> Arrays:
        results = self._op.by_output(self._result)
        return {each.name: np.array(results[each.name]).reshape(each.shape) for each in self._op.outputs()}
