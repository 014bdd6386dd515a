"""OpenCL, through pyopencl."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.backends.common import pocl_target, quirks
from nnbench.backends.common.packages import how_to_get
from nnbench.backends.compute.opencl import loader, nvidia, traits
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.queued import QueuedDevice
from nnbench.kernels.launch import Feature, Launch
from nnbench.measure.sampling import Span
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unavailable
from nnbench.tensors.tensor import Array


class OpenClBuffer(NamedTuple):
    whole: cl.Buffer
    inner: cl.Buffer


def _all_devices() -> list[cl.Device]:
    devices = []
    with suppress(cl.LogicError):  # which is how a loader says that it found no driver
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver for hardware that is not here
                devices += platform.get_devices()
    return devices


class OpenCL(QueuedDevice[OpenClBuffer, cl.Kernel]):
    name, repro = "opencl", "compute/opencl/repro.c.j2"
    thread_variables = quirks.OPENCL_THREAD_VARIABLES

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        super().limit_threads(threads)
        quirks.pin_pocl_threads(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        if not (devices := _all_devices()):
            raise Unavailable(f"no OpenCL driver; install your GPU's, or one for the CPU ({how_to_get('pocl')})")
        return traits.described(cls.name, devices)

    def __init__(self, device: Device) -> None:
        self.native = native = _all_devices()[device.index]
        if quirks.lacks_linker(device.driver):
            raise Unavailable(f"this PoCL links kernels with `ld`, which is not on the PATH ({how_to_get('ld')})")
        pocl_target.name_the_processor(native.platform.version, native.version, native.int_ptr)
        self._context = cl.Context([native])
        # A context gets only one queue, since NVIDIA's launches cost more in a context that has had two.
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.pci_bus = native.pci_bus_id_nv if nvidia.is_own_driver(native) else None
        self.limits = traits.limits_of(native, device.kind == "cpu")
        self.awake = self.limits.nvidia

    def allocate(self, nbytes: int) -> OpenClBuffer:
        whole = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        return OpenClBuffer(whole, whole.get_sub_region(self.guard_bytes, nbytes - self.guard_bytes))

    def write(self, buffer: OpenClBuffer, offset: int, data: Array) -> None:
        cl.enqueue_copy(self._queue, buffer.whole, data, dst_offset=offset)
        self._queue.finish()

    def read(self, buffer: OpenClBuffer, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        cl.enqueue_copy(self._queue, data, buffer.whole, src_offset=offset)
        return data

    def compile(self, launch: Launch) -> tuple[cl.Kernel, str]:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                # Oclgrind lacks some intrinsics that its optimiser makes, and the optimiser loses source lines.
                options = [*launch.options, *["-cl-opt-disable"] * self.sanitize]
                binary = self.binary(launch)
                code = ([self.native], [binary]) if binary else (launch.source,)
                program = cl.Program(self._context, *code).build(options)
        except cl.Error as error:
            raise CompileError(str(error)) from None
        traits.require_entry(launch, program.kernel_names)
        kernel = cl.Kernel(program, launch.entry)
        traits.require_arguments(launch, kernel.num_args)
        return kernel, program.get_build_info(self.native, cl.program_build_info.LOG).strip()

    def largest_group(self, kernel: cl.Kernel) -> int:
        reported = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.native)
        return traits.largest_group(int(reported), self.limits)

    def binary(self, launch: Launch) -> bytes:
        if Feature.WGMMA not in launch.needs:
            return b""
        return nvidia.for_hopper(cl.Program(self._context, launch.source).build(list(launch.options)).binaries[0])

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        start = time.perf_counter()
        return _span(*self._enqueue(calls, count), start)

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        """A user event holds a CPU's queue. Behind one, NVIDIA still feeds launches to the GPU one by one."""
        if not self.limits.cpu:
            return super().measure(calls, count, cold)
        if cold:
            self.launch(self.eviction, 1)
        gate = cl.UserEvent(self._context)
        try:
            first, last = self._enqueue(calls, count, gate)
        finally:
            start = time.perf_counter()
            gate.set_status(cl.command_execution_status.COMPLETE)
        return _span(first, last, start)

    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        holding, _ = self._enqueue([hold], 1)
        first, last = self._enqueue(calls, count)
        held = holding.command_execution_status != cl.command_execution_status.COMPLETE
        holding.wait()
        return _span(first, last, time.perf_counter()), held

    def release(self, buffers: Sequence[OpenClBuffer], kernels: Sequence[cl.Kernel]) -> None:
        for buffer in buffers:
            buffer.inner.release()
            buffer.whole.release()

    def _enqueue(self, calls: Sequence[Call], count: int, gate: cl.Event | None = None) -> tuple[cl.Event, cl.Event]:
        """Returns the first launch's event and the last's. Those between have none, as each would cost a GPU 4 us."""
        events, previous, total = [], None, count * len(calls)
        quiet = [loader.without_event(self._queue, call.kernel, call.launch) for call in calls]
        for index, call in enumerate(call for _ in range(count) for call in calls):
            if call is not previous:
                self._set_arguments(call)
            if 0 < index < total - 1:
                quiet[index % len(calls)]()
            else:
                sizes, after = (call.launch.items, call.launch.local), [gate] if gate and index == 0 else None
                events.append(cl.enqueue_nd_range_kernel(self._queue, call.kernel, *sizes, wait_for=after))
            previous = call
        if not gate:  # Oclgrind's flush waits for the queue to drain
            self._queue.flush()
        return events[0], events[-1]

    def _set_arguments(self, call: Call) -> None:
        for position, buffer in enumerate(call.buffers):
            call.kernel.set_arg(position, buffer.inner)
        if call.launch.step is not None:
            call.kernel.set_arg(len(call.buffers), np.int32(call.launch.step))


def _span(first: cl.Event, last: cl.Event, start: float) -> Span:
    last.wait()
    return Span(time.perf_counter() - start, (last.profile.end - first.profile.start) * 1e-9)
