"""OpenCL on a remote device."""

import os
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import pyopencl as cl

from nnbench.backends.compute.opencl import nvidia, traits
from nnbench.backends.compute.opencl.device import OpenCL
from nnbench.backends.compute.program import Call
from nnbench.backends.remote.devices.device import LaunchMode, RemoteQueuedDevice
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.wire import AgentReply
from nnbench.kernels.launch import Feature, Launch
from nnbench.measure.sampling import Span
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unavailable

_TEXTS = ("name", "driver_version", "extensions", "profile")
_MOST_DEVICES = 64


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


class RemoteClDevice:
    """Answers as pyopencl's Device does. What the driver does not know is zero."""

    def __init__(self, agent: Agent, index: int) -> None:
        self._agent, self._index = agent, index
        platform = agent.call("opencl platform info", index, cl.platform_info.NAME)
        self.platform = SimpleNamespace(name=_text(platform.bytes()))
        sizes, count = self._info("max_work_item_sizes"), max(3, self.max_work_item_dimensions)
        width = len(sizes) // count  # of the device's size_t
        self.max_work_item_sizes = [int.from_bytes(sizes[axis * width :][:width], "little") for axis in range(3)]

    def __getattr__(self, name: str) -> Any:
        data = self._info(name)
        return _text(data) if name in _TEXTS else int.from_bytes(data[:8], "little")

    def _info(self, name: str) -> bytes:
        return self._agent.call("opencl device info", self._index, getattr(cl.device_info, name.upper())).bytes()


@cache
def _natives(agent: Agent) -> list[Any]:
    return [RemoteClDevice(agent, index) for index in range(agent.call("opencl devices").integer(0, _MOST_DEVICES))]


class RemoteOpenCL(RemoteQueuedDevice):
    name, repro = OpenCL.name, OpenCL.repro

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        super().limit_threads(threads)
        if cls.cores_on(cls.connect().machine) == tuple(range(threads)):  # quirks.py says why, and why only then
            cls.connect().set_variable("POCL_AFFINITY", os.environ.get("POCL_AFFINITY", "1"), replace=False)

    @classmethod
    def devices(cls) -> list[Device]:
        if not (natives := _natives(cls.connect())):
            raise Unavailable("the device has an OpenCL loader, but no driver")
        return traits.described(cls.name, natives)

    def __init__(self, device: Device) -> None:
        self.native = _natives(self.agent)[device.index]
        self.limits = traits.limits_of(self.native, device.kind == "cpu")
        self._largest_groups: dict[int, int] = {}
        self.agent.call("opencl open", device.index)

    def compile(self, launch: Launch) -> tuple[int, str]:
        binary = self.binary(launch)
        code = bool(binary), binary or launch.source, " ".join(launch.options)
        reply = self.agent.call("opencl compile", launch.entry, *code)
        log = _build_log(reply)
        traits.require_entry(launch, _text(reply.bytes()))
        if not reply:
            raise CompileError(f"error: the driver built {launch.entry}, and then refused to load it\n{log}")
        kernel = reply.integer()
        traits.require_arguments(launch, reply.integer())
        self._largest_groups[kernel] = reply.integer(1)
        return kernel, log

    def largest_group(self, kernel: int) -> int:
        return traits.largest_group(self._largest_groups[kernel], self.limits)

    def binary(self, launch: Launch) -> bytes:
        if Feature.WGMMA not in launch.needs:
            return b""
        _build_log(reply := self.agent.call("opencl binary", False, launch.source, " ".join(launch.options)))
        return nvidia.for_hopper(reply.bytes())

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        if not self.limits.cpu:
            return super().measure(calls, count, cold)
        if cold:
            self.launch(self.eviction, 1)
        return self._launch(LaunchMode.GATED, calls, count)[0]


def _build_log(reply: AgentReply) -> str:
    status, log = reply.integer(), reply.text().strip("\0 \n")
    if status:
        raise CompileError(log or f"error: clBuildProgram failed with status {status}")
    return log
