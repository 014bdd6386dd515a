"""Holds a case's arrays, and widens and narrows the types that NumPy cannot compute in."""

import time
from typing import TYPE_CHECKING

import numpy as np
import threadpoolctl

from nnbench.backends.base import Backend, Program
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.common.fence import FencedProgram
from nnbench.backends.libraries.numpy.function import NumpyFunction
from nnbench.backends.libraries.numpy.recipes import recipe
from nnbench.backends.libraries.numpy.steps import Steps
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.tensors.dtypes import DType
from nnbench.tensors.formats import BlockFormat
from nnbench.tensors.tensor import Array, Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel


class NumpyBackend(Backend):
    name = "numpy"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        threadpoolctl.threadpool_limits(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        libraries = [f"{each['internal_api']} {each['version']}" for each in threadpoolctl.threadpool_info()]
        return [Device(cls.name, 0, host.cpu_name(), "cpu", ", ".join([f"NumPy {np.__version__}", *libraries]))]

    def __init__(self, device: Device) -> None:
        pass

    def takes(self, dtype: DType) -> bool:
        return True

    def build(self, op: Op, kernel: "UserKernel | None", wanted: Settings = DEFAULTS) -> Program:
        host.require_memory(op.bytes_moved(), "NumPy")
        return NumpyFunction(op, kernel, wanted) if kernel else NumpyProgram(op)

    def reproducer(self, failing: FailingRun) -> Reproducer | None:
        if not failing.kernel:
            return None
        return NumpyFunction(failing.op, failing.kernel, failing.wanted).call.reproducer(
            "libraries/numpy/repro.py.j2", failing
        )


class NumpyProgram(FencedProgram):
    def __init__(self, op: Op) -> None:
        self._op = op
        self._stored, self._steps = self.fence_arrays(op.all_tensors()), Steps(op)
        inputs = {tensor.name: self._widened(tensor) for tensor in op.inputs()}
        outputs = {
            name: stored if stored.dtype == self._steps.dtype else self._steps.array(*stored.shape)
            for name, stored in self._stored.items()
            if name in op.output_names
        }
        self.variant = recipe(op, self._steps, *outputs.values(), **inputs)
        for tensor in op.outputs():
            self._narrow(tensor, outputs[tensor.name])

    def _narrow(self, tensor: Tensor, wide: Array) -> None:
        stored, steps = self._stored[tensor.name], self._steps
        if tensor.quant and not self._op.copies:
            steps.add(np.rint, wide, out=wide)
            steps.add(np.add, wide, tensor.quant.zero_point, out=wide)
            steps.add(np.clip, wide, *tensor.dtype.limits, out=wide)
        if tensor.dtype.saturates:
            steps.add(np.clip, wide, -tensor.dtype.largest, tensor.dtype.largest, out=wide)
        if wide is not stored:
            steps.add(np.copyto, stored, wide, casting="unsafe")

    def _widened(self, tensor: Tensor) -> Array:
        stored, steps = self._stored[tensor.name], self._steps
        if stored.dtype == steps.dtype or (tensor.bounds and not tensor.constant):  # indices stay integers
            return stored
        if isinstance(tensor.dtype, BlockFormat):
            decoded = steps.array(*tensor.dtype.value_shape(tensor.shape))
            steps.once(lambda: np.copyto(decoded, tensor.dtype.dequantise(stored)))
            return decoded
        wide, add = steps.array(*stored.shape), steps.once if tensor.constant else steps.add
        add(np.copyto, wide, stored)
        if tensor.quant and tensor.quant.zero_point:
            add(np.subtract, wide, tensor.quant.zero_point, out=wide)
        return wide

    def upload(self, inputs: Arrays) -> None:
        self._store(inputs, constant=True)
        self.feed(inputs)
        for step in self._steps.setup:
            step()

    def feed(self, inputs: Arrays) -> None:
        self._store(inputs, constant=False)

    def _store(self, inputs: Arrays, constant: bool) -> None:
        for tensor in self._op.inputs():
            if tensor.constant == constant:
                self._stored[tensor.name][...] = tensor.to_device(inputs[tensor.name])

    def read_inputs(self) -> Arrays:
        return {each.name: each.to_logical(self._stored[each.name]) for each in self._op.inputs()}

    def run(self, count: int) -> Span:
        steps = self._steps.timed
        with np.errstate(all="ignore"):
            start = time.perf_counter()
            for _ in range(count):
                for step in steps:
                    step()
            return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        evict_host()
        return self.run(1)

    def download(self) -> Arrays:
        return {each.name: each.to_logical(self._stored[each.name].copy()) for each in self._op.outputs()}
