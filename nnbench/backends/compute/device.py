"""Runs plans of launches on a thin device. OpenCL, Vulkan and OpenGL ES share all of this."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nnbench import host
from nnbench.backends.base import GUARD, GUARD_BYTES, Backend, Program, guard_damage
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.errors import Unsupported
from nnbench.kernels import planning
from nnbench.kernels.core.launch import Launch, Limits, Plan, Settings
from nnbench.kernels.core.sizes import round_up
from nnbench.kernels.probes.evict import eviction_launch
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import Span
from nnbench.ops import Op
from nnbench.ops.tensor import Array, Arrays

Buffer = TypeVar("Buffer")
Kernel = TypeVar("Kernel")

_MAX_QUEUED_LAUNCHES = 256


class Call(NamedTuple):
    launch: Launch
    kernel: Any
    buffers: tuple[Any, ...]


class ComputeDevice(Backend, Generic[Buffer, Kernel]):
    """A device that compiles and launches kernels, and knows nothing about ops."""

    limits: Limits
    compiling: Callable[[Launch], None] | None = None
    """Is told of each launch of a plan before it is compiled, since a compiler may crash."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """`nbytes` includes both guard bands. Kernels see the buffer from the end of the first."""

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: Array) -> None: ...

    @abstractmethod
    def read(self, buffer: Buffer, offset: int, nbytes: int) -> Array: ...

    @abstractmethod
    def compile(self, launch: Launch) -> tuple[Kernel, str]:
        """The kernel and the compiler's log."""

    @abstractmethod
    def launch(self, calls: Sequence[Call], count: int) -> Span:
        """Make the calls `count` times over, each after the one before, and wait."""

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        """As `launch`, where that keeps the host's share of launching out of the span."""
        if cold:
            self.launch(self.eviction, 1)
        return self.launch(calls, count)

    @abstractmethod
    def release(self, buffers: Sequence[Buffer], kernels: Sequence[Kernel]) -> None: ...

    def build(self, op: Op, kernel: UserKernel | None) -> Program:
        return self.build_with(op, kernel, {})

    def build_with(self, op: Op, kernel: UserKernel | None, wanted: Settings) -> Program:
        """`wanted` overrules the rules, setting by setting."""
        return PlanProgram(self, op, planning.plan(op, kernel, self.limits, wanted))

    @cached_property
    def eviction(self) -> list[Call]:
        """Launches that read more memory than the device's caches hold."""
        total = eviction_bytes(self.limits.cpu)
        each = min(total, self.limits.buffer_bytes // 2)
        launch = eviction_launch(each, self.limits)
        kernel, _ = self.compile(launch)
        calls = [Call(launch, kernel, (self.allocate(each + 2 * GUARD_BYTES),)) for _ in range(-(-total // each))]
        for call in calls:
            self.write(call.buffers[0], GUARD_BYTES, np.ones(each, np.uint8))
        return calls


class Repeated:
    """Calls, as the sampler wants them."""

    def __init__(self, device: ComputeDevice[Any, Any], calls: Sequence[Call]) -> None:
        self._device, self._calls = device, calls
        self.max_batch = max(1, _MAX_QUEUED_LAUNCHES // len(calls))

    def run(self, count: int) -> Span:
        return self._device.measure(self._calls, count, cold=False)

    def run_plainly(self) -> None:
        self._device.launch(self._calls, 1)

    def run_cold(self) -> Span:
        return self._device.measure(self._calls, 1, cold=True)


class PlanProgram(Repeated, Program):
    def __init__(self, device: ComputeDevice[Any, Any], op: Op, plan: Plan) -> None:
        self._plan = plan
        self._inputs, self._outputs = op.inputs(), op.outputs()
        launches = [*plan.prepare, *plan.launches]
        used = {name for launch in launches for name in launch.buffers}
        sizes = {tensor.name: tensor.nbytes for tensor in op.all_tensors()}
        sizes |= plan.scratch | {name: packed.nbytes for name, packed in plan.packed.items()}
        self._sizes = {name: size for name, size in sizes.items() if name in used}
        _require_room(self._sizes, device.limits)
        for launch in launches:
            _require_fit(launch, device.limits)

        self._buffers: dict[str, Any] = {}
        self._kernels: dict[Launch, Any] = {}
        for launch in dict.fromkeys(map(_code, launches)):
            if device.compiling:
                device.compiling(launch)
            self._kernels[launch], log = device.compile(launch)
            self.log += log
        self.variant, self.settings, self.kernel_hash = plan.variant, plan.describe(), plan.digest()
        self.transform, self.amplification = bool(plan.amplification), plan.amplification

        for name, size in self._sizes.items():
            self._buffers[name] = buffer = device.allocate(2 * GUARD_BYTES + round_up(size, 16))
            device.write(buffer, 0, np.full(GUARD_BYTES, GUARD, np.uint8))
            device.write(buffer, GUARD_BYTES + size, np.full(GUARD_BYTES, GUARD, np.uint8))
        super().__init__(device, self._bind(plan.launches))

    def upload(self, inputs: Arrays) -> None:
        for tensor in self._inputs:
            if tensor.name in self._buffers:
                self._write(tensor.name, tensor.to_bytes(inputs[tensor.name]))
        for name, packed in self._plan.packed.items():
            if name in self._buffers:
                self._write(name, packed.make(inputs))
        if self._plan.prepare:
            self._device.launch(self._bind(self._plan.prepare), 1)

    def poison(self, byte: int) -> None:
        for tensor in self._outputs:
            self._write(tensor.name, np.full(tensor.nbytes, byte, np.uint8))
        prepared = {name for launch in self._plan.prepare for name in launch.buffers}
        for name in self._plan.scratch.keys() & self._buffers.keys() - prepared:
            self._write(name, np.full(self._sizes[name], GUARD, np.uint8))

    def download(self) -> Arrays:
        return {
            each.name: each.from_bytes(self._device.read(self._buffers[each.name], GUARD_BYTES, each.nbytes))
            for each in self._outputs
        }

    def guard_violation(self) -> str:
        for name, buffer in self._buffers.items():
            bands = (self._device.read(buffer, at, GUARD_BYTES) for at in (0, GUARD_BYTES + self._sizes[name]))
            if damage := guard_damage(name, *bands):
                return damage
        return ""

    def close(self) -> None:
        self._device.release(list(self._buffers.values()), list(self._kernels.values()))

    def _bind(self, launches: list[Launch]) -> list[Call]:
        return [
            Call(launch, self._kernels[_code(launch)], tuple(self._buffers[name] for name in launch.buffers))
            for launch in launches
        ]

    def _write(self, name: str, data: Array) -> None:
        self._device.write(self._buffers[name], GUARD_BYTES, data.reshape(-1).view(np.uint8))


def _code(launch: Launch) -> Launch:
    """The launch without what may vary between the calls of one compiled kernel."""
    return replace(launch, step=None if launch.step is None else 0)


def _require_room(sizes: dict[str, int], limits: Limits) -> None:
    for name, size in sizes.items():
        if size + 2 * GUARD_BYTES + 16 > limits.buffer_bytes:
            raise Unsupported(
                f"{name} needs {host.size_text(size)} and its guard bands, and the device's largest buffer is "
                f"{host.size_text(limits.buffer_bytes)}"
            )
    total = sum(sizes.values())
    if limits.cpu:
        host.require_memory(total, "the device")
    if limits.memory_bytes and total > limits.memory_bytes:
        raise Unsupported(
            f"the case needs {host.size_text(total)}; the device has {host.size_text(limits.memory_bytes)}"
        )


def _require_fit(launch: Launch, limits: Limits) -> None:
    if not launch.local:
        return
    if math.prod(launch.local) > limits.group_size or any(map(int.__gt__, launch.local, limits.group_shape)):
        raise Unsupported(f"a work group of {launch.local} is beyond the device's {limits.group_size} items")
    if any(map(int.__gt__, launch.groups, limits.group_counts)):
        raise Unsupported(f"{launch.groups} work groups are beyond the device's {limits.group_counts}")
