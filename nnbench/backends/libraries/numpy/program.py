"""Runs a lowering, whose types NumPy must be able to compute in, or a user's function on a case's arrays."""

import time

import numpy as np
import threadpoolctl

from nnbench.backends.base import Program
from nnbench.backends.common.arrays import CallProgram
from nnbench.backends.common.function_call import FunctionCall, lines_run
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.numpy.steps import Steps, lowerings
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import BFLOAT16, FLOAT8, INT4, INT32, DType
from nnbench.tensors.tensor import Array, Arrays, Tensor


class NumpyBackend(Library):
    name, lowerings = "numpy", lowerings
    dtypes = (*COMMON_DTYPES, BFLOAT16, FLOAT8, INT4)

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        threadpoolctl.threadpool_limits(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        libraries = [f"{each['internal_api']} {each['version']}" for each in threadpoolctl.threadpool_info()]
        return [Device(cls.name, 0, host.cpu_name(), "cpu", ", ".join([f"NumPy {np.__version__}", *libraries]))]

    def takes(self, dtype: DType) -> bool:
        """A block format brings its own way to decode it."""
        return super().takes(dtype) or isinstance(dtype, BlockFormat)

    def lower(self, op: Op, wanted: Settings) -> Program:
        return NumpyProgram(op)

    def build_function(self, op: Op, kernel: UserKernel, wanted: Settings) -> Program:
        return NumpyFunction(op, kernel, wanted)

    def reproducer(self, failing: FailingRun) -> Reproducer | None:
        if not failing.kernel:
            return None
        call = NumpyFunction(failing.op, failing.kernel, failing.wanted).call
        return call.reproducer("libraries/numpy/repro.py.j2", failing)


class NumpyProgram(CallProgram):
    def __init__(self, op: Op) -> None:
        host.require_memory(op.bytes_moved(), "NumPy")
        super().__init__(op)
        self._steps, views = Steps(op), self._inputs | self._outputs
        self._stored: Arrays = {each.name: views[each.name].transpose(each.device_axes) for each in op.all_tensors()}
        inputs = {tensor.name: self._widened(tensor) for tensor in op.inputs()}
        outputs = {
            name: stored if stored.dtype in (self._steps.dtype, INT32.numpy) else self._steps.array(*stored.shape)
            for name, stored in self._stored.items()
            if name in op.output_names
        }
        self.variant = lowerings.find(op)(op, self._steps, *outputs.values(), **inputs)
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

    def _load(self) -> None:
        for step in self._steps.setup:
            step()

    def run(self, count: int) -> Span:
        steps = self._steps.timed
        with np.errstate(all="ignore"):
            start = time.perf_counter()
            for _ in range(count):
                for step in steps:
                    step()
            return Span(time.perf_counter() - start, None)


class NumpyFunction(CallProgram):
    call: FunctionCall

    def __init__(self, op: Op, kernel: UserKernel, wanted: Settings) -> None:
        host.require_memory(op.bytes_moved(), "NumPy")
        super().__init__(op)
        self.call = FunctionCall(op, kernel, wanted, self._inputs | self._outputs, self._memory)
        self.call.label(self)

    def run(self, count: int) -> Span:
        with np.errstate(all="ignore"):
            span = super().run(count)
        self.note = self.call.note
        return span

    def host_steps(self) -> int:
        return lines_run(self.run_plainly)
