"""An open WebGPU device: buffers, pipelines and timed compute passes."""

import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._ffi import ffi, lib

from nnbench.backends.common import quirks
from nnbench.backends.common.packages import how_to_get
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.webgpu.adapters import adapters, described, limits_of
from nnbench.kernels.launch import Launch
from nnbench.kernels.sizes import round_up
from nnbench.measure.sampling import Span
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unavailable, Unsupported
from nnbench.tensors.tensor import Array

_WORD = 4
"""Copies start and end at multiples of this."""
_TIMESTAMPS = "timestamp-query"
_FEATURES = {_TIMESTAMPS, "shader-f16", "subgroup", "shader-int64", "shader-float32-atomic"}
"""Each is switched on if the device has it, for the user's kernels."""
_USAGE = wgpu.BufferUsage
_WRITTEN = re.compile(r"@binding\s*\(\s*(\d+)[^;]*?read_write")
"""A layout must match each binding's access. wgpu cannot tell it, and its own layouts omit unused bindings."""
_PLACE = re.compile(r"┌─ \S*?:(\d+):(\d+)")


class WebGpuPipeline(NamedTuple):
    native: Any
    buffer_layout: Any


class WebGpu(ComputeDevice[Any, WebGpuPipeline]):
    name, repro = "webgpu", "compute/webgpu/repro.py.j2"
    thread_variables = (quirks.MESA_THREAD_VARIABLE,)

    @classmethod
    def devices(cls) -> list[Device]:
        if not adapters():
            fix = f"install your GPU's, or another ({how_to_get('vulkan driver')})"
            raise Unavailable(f"no Metal, Direct3D 12 or Vulkan driver; {fix}")
        return [described(cls.name, index, each) for index, each in enumerate(adapters())]

    def __init__(self, device: Device) -> None:
        adapter = adapters()[device.index]
        self.limits = limits_of(adapter, device.kind == "cpu")
        self._device = adapter.request_device_sync(required_features=sorted(_FEATURES & adapter.features))
        self._queue = self._device.queue
        self._queries = None
        if _TIMESTAMPS in adapter.features:
            self._queries = self._device.create_query_set(type="timestamp", count=2)
            self._stamps = self._device.create_buffer(size=16, usage=_USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC)
            self._tick = lib.wgpuQueueGetTimestampPeriod(self._queue._internal) * 1e-9
        self._step_layout = self._layout(["uniform", "storage"])
        self._baton = self._device.create_buffer(size=16, usage=_USAGE.STORAGE)
        """Every dispatch may write it. wgpu would otherwise let those that share no buffer run side by side."""
        self._groups: dict[object, Any] = {}

    def allocate(self, nbytes: int) -> Any:
        try:
            usage = _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST
            return self._device.create_buffer(size=round_up(nbytes, _WORD), usage=usage)
        except wgpu.GPUOutOfMemoryError:
            raise Unsupported("the device has too little free memory for the case") from None

    def write(self, buffer: Any, offset: int, data: Array) -> None:
        start, end = offset // _WORD * _WORD, round_up(offset + len(data), _WORD)
        if end - start > len(data):
            before = self.read(buffer, start, offset - start)
            after = self.read(buffer, offset + len(data), end - offset - len(data))
            data = np.concatenate([before, data, after])
        if len(data):
            self._queue.write_buffer(buffer, start, data)
            self._submit([])

    def read(self, buffer: Any, offset: int, nbytes: int) -> Array:
        if not nbytes:
            return np.empty(0, np.uint8)
        start, end = offset // _WORD * _WORD, round_up(offset + nbytes, _WORD)
        return np.frombuffer(self._queue.read_buffer(buffer, start, end - start), np.uint8)[offset - start :][:nbytes]

    def compile(self, launch: Launch) -> tuple[WebGpuPipeline, str]:
        written = set(map(int, _WRITTEN.findall(re.sub(r"//.*|(?s:/\*.*?\*/)", "", launch.source))))
        kinds = ["storage" if at in written else "read-only-storage" for at in range(len(launch.buffers))]
        layout = self._layout(kinds)
        try:
            stage = {"module": self._device.create_shader_module(code=launch.source), "entry_point": launch.entry}
            whole = self._device.create_pipeline_layout(bind_group_layouts=[layout, self._step_layout])
            return WebGpuPipeline(self._device.create_compute_pipeline(layout=whole, compute=stage), layout), ""
        except wgpu.GPUError as error:
            raise CompileError(_log(str(error))) from None

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        """A command buffer can be submitted only once."""
        stamps = {"query_set": self._queries, "beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
        encoder = self._device.create_command_encoder()
        commands, previous = encoder.begin_compute_pass(timestamp_writes=stamps if self._queries else None), None
        for call in (call for _ in range(count) for call in calls):
            if call is not previous:
                commands.set_pipeline(call.kernel.native)
                commands.set_bind_group(0, self._buffer_group(call))
                commands.set_bind_group(1, self._step_group(call.launch.step or 0))
            commands.dispatch_workgroups(*call.launch.groups)
            previous = call
        commands.end()
        if not self._queries:
            return Span(self._submit([encoder.finish()]), None)
        encoder.resolve_query_set(self._queries, 0, 2, self._stamps, 0)
        wall = self._submit([encoder.finish()])
        first, last = map(int, self.read(self._stamps, 0, 16).view(np.uint64))
        return Span(wall, max(0, last - first) * self._tick)  # the sampler disbelieves a zero

    def release(self, buffers: Sequence[Any], kernels: Sequence[WebGpuPipeline]) -> None:
        self._groups.clear()
        for buffer in buffers:
            buffer.destroy()

    def _submit(self, commands: list[Any]) -> float:
        """wgpu's own way to wait goes through a second thread, which would add its waking to the time."""
        start = time.perf_counter()
        self._queue.submit(commands)
        lib.wgpuDevicePoll(self._device._internal, True, ffi.NULL)
        return time.perf_counter() - start

    def _layout(self, kinds: list[str]) -> Any:
        visibility = wgpu.ShaderStage.COMPUTE
        entries = [{"binding": at, "visibility": visibility, "buffer": {"type": x}} for at, x in enumerate(kinds)]
        return self._device.create_bind_group_layout(entries=entries)

    def _group(self, layout: Any, buffers: Sequence[Any], offset: int) -> Any:
        ranges = ({"buffer": each, "offset": offset, "size": each.size - offset} for each in buffers)
        entries = [{"binding": at, "resource": each} for at, each in enumerate(ranges)]
        return self._device.create_bind_group(layout=layout, entries=entries)

    def _buffer_group(self, call: Call) -> Any:
        if (key := (call.kernel, call.buffers)) not in self._groups:
            self._groups[key] = self._group(call.kernel.buffer_layout, call.buffers, self.guard_bytes)
        return self._groups[key]

    def _step_group(self, step: int) -> Any:
        if step not in self._groups:
            buffer = self._device.create_buffer_with_data(data=np.full(4, step, np.int32), usage=_USAGE.UNIFORM)
            self._groups[step] = self._group(self._step_layout, [buffer, self._baton], 0)
        return self._groups[step]


def _log(text: str) -> str:
    """wgpu's message, after one line that has its place and its gist."""
    lines = [line.strip() for line in text.partition("In wgpu")[2].splitlines()[1:] if line.strip()] or [text]
    said = [line.removeprefix("= ") for line in lines if not re.match(r"┌─|\d* *[│·]", line)]
    place = _PLACE.search(text)
    gist = re.sub(r"Shader( '\w*')? (parsing|validation) error: ", "", "; ".join(dict.fromkeys(said)))
    return f"{f'kernel.wgsl:{place[1]}:{place[2]}: ' if place else ''}error: {gist}\n{text}"
