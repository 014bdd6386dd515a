"""A thin device whose methods cross the pipe to an agent. Buffers and kernels are the agent's numbers for them."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import chain

from nnbench.backends.common import quirks
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.queued import QueuedDevice
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.measure.sampling import Span, ticks_between
from nnbench.tensors.tensor import Array


class LaunchMode(IntEnum):
    """They are numbered as in native/device.h."""

    PLAIN, GATED, HELD = range(3)


class RemoteDevice(OnAgent, ComputeDevice[int, int]):
    remote = True
    thread_variables = (quirks.MESA_THREAD_VARIABLE,)  # which the planner reads on this machine too
    tick_bits, tick_nanoseconds = 64, 1.0

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        super().limit_threads(threads)
        for name in (*quirks.OPENCL_THREAD_VARIABLES, quirks.MESA_THREAD_VARIABLE):
            cls.connect().set_variable(name, str(threads))

    def allocate(self, nbytes: int) -> int:
        return self.agent.allocate(nbytes, self.guard_bytes)

    def write(self, buffer: int, offset: int, data: Array) -> None:
        self.agent.write(buffer, offset, data)

    def read(self, buffer: int, offset: int, nbytes: int) -> Array:
        return self.agent.read(buffer, offset, nbytes)

    def release(self, buffers: Sequence[int], kernels: Sequence[int]) -> None:
        self.agent.call("release kernels", len(kernels), *kernels)
        self.agent.release(buffers)

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        return self._launch(LaunchMode.PLAIN, calls, count)[0]

    def _launch(self, mode: LaunchMode, calls: Sequence[Call], count: int, *hold: Call) -> tuple[Span, bool]:
        """Both times are taken on the device, so the link is in neither."""
        reply = self.agent.call("launch", mode, len(calls), count, *chain(*map(_fields, (*hold, *calls))))
        wall, held, timed = reply.real(), reply.integer(0, 1), reply.integer(0, 1)
        ticks = ticks_between(reply.integer(), reply.integer(), self.tick_bits)
        return Span(max(wall, 1e-9), ticks * self.tick_nanoseconds * 1e-9 if timed else None), bool(held)


class RemoteQueuedDevice(RemoteDevice, QueuedDevice[int, int]):
    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        return self._launch(LaunchMode.HELD, calls, count, hold)


def _fields(call: Call) -> list[int]:
    launch = call.launch
    sizes = chain(*zip(launch.items, launch.local or (0, 0, 0), strict=True))
    return [call.kernel, launch.step is not None, launch.step or 0, *map(int, sizes), len(call.buffers), *call.buffers]
