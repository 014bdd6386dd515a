"""OpenCL, through pyopencl."""

import os
import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.backends.base import GUARD_BYTES, Device, Kind
from nnbench.backends.compute import Call, ComputeDevice
from nnbench.errors import CompileError, Unavailable
from nnbench.kernels.launch import Launch, Limits
from nnbench.measure.sampling import Span
from nnbench.ops.tensor import Array

_NVIDIA = 0x10DE


class Buffer(NamedTuple):
    whole: cl.Buffer
    inner: cl.Buffer


def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # which is how a loader says that it found no driver
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver for hardware that is not here
            continue
    return devices


def _kind(device: cl.Device) -> Kind:
    if device.type & cl.device_type.CPU or "llvmpipe" in device.name:
        return "cpu"
    return "gpu" if device.type & cl.device_type.GPU else "other"


class OpenCL(ComputeDevice[Buffer, cl.Kernel]):
    name = "opencl"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        for variable in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "DPCPP_CPU_NUM_CUS"):
            os.environ[variable] = str(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        if not (devices := _all_devices()):
            raise Unavailable("no OpenCL driver; install your GPU's, or for the CPU: apt install pocl-opencl-icd")
        return [
            Device(cls.name, index, each.name.strip(), _kind(each), f"{each.platform.name} {each.driver_version}")
            for index, each in enumerate(devices)
        ]

    def __init__(self, device: Device) -> None:
        self._device = native = _all_devices()[device.index]
        self._context = cl.Context([native])
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        x, y, z = native.max_work_item_sizes[:3]
        cpu = device.kind == "cpu"
        self.limits = Limits(
            language="opencl",
            cpu=cpu,
            group_size=native.max_work_group_size,
            group_shape=(x, y, z),
            group_counts=(2**31 - 1,) * 3,
            shared_bytes=native.local_mem_size,
            buffer_bytes=native.max_mem_alloc_size,
            memory_bytes=native.global_mem_size,
            units=native.max_compute_units,
            lanes=min(16, max(4, native.native_vector_width_float)) if cpu else 4,
            nvidia=native.vendor_id == _NVIDIA and "cl_nv_compiler_options" in native.extensions,
        )

    def allocate(self, nbytes: int) -> Buffer:
        whole = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        return Buffer(whole, whole.get_sub_region(GUARD_BYTES, nbytes - GUARD_BYTES))

    def write(self, buffer: Buffer, offset: int, data: Array) -> None:
        cl.enqueue_copy(self._queue, buffer.whole, data, dst_offset=offset)
        self._queue.finish()

    def read(self, buffer: Buffer, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        cl.enqueue_copy(self._queue, data, buffer.whole, src_offset=offset)
        return data

    def compile(self, launch: Launch) -> tuple[cl.Kernel, str]:
        program = cl.Program(self._context, launch.source)
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program.build(list(launch.options))
        except cl.Error as error:
            raise CompileError(str(error)) from None
        entries = program.kernel_names.split(";")
        if launch.entry not in entries:
            raise CompileError(f"error: the source has no kernel named {launch.entry}; it has: {', '.join(entries)}")
        kernel = cl.Kernel(program, launch.entry)
        if kernel.num_args != len(launch.buffers) + (launch.step is not None):
            buffers = ", ".join(launch.buffers)
            raise CompileError(f"error: {launch.entry} takes {kernel.num_args} arguments, but is given {buffers}")
        return kernel, program.get_build_info(self._device, cl.program_build_info.LOG).strip()

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        # Python enqueues more slowly than a GPU runs short kernels, so the queue is held until it is full.
        gate = cl.UserEvent(self._context) if count * len(calls) > 1 else None
        start, events = time.perf_counter(), []
        try:
            for _ in range(count):
                for call in calls:
                    events.append(self._enqueue(call, [gate] if gate and not events else None))
        finally:
            if gate:
                start = time.perf_counter()
                gate.set_status(cl.command_execution_status.COMPLETE)
        events[-1].wait()
        wall = time.perf_counter() - start
        return Span(wall, (events[-1].profile.end - events[0].profile.start) * 1e-9)

    def release(self, buffers: Sequence[Buffer], kernels: Sequence[cl.Kernel]) -> None:
        for buffer in buffers:
            buffer.inner.release()
            buffer.whole.release()

    def _enqueue(self, call: Call, after: list[cl.Event] | None) -> cl.Event:
        kernel, launch = call.kernel, call.launch
        for index, buffer in enumerate(call.buffers):
            kernel.set_arg(index, buffer.inner)
        if launch.step is not None:
            kernel.set_arg(len(call.buffers), np.int32(launch.step))
        return cl.enqueue_nd_range_kernel(self._queue, kernel, launch.items, launch.local, wait_for=after)
