"""Vulkan on a remote device. Its shaders are compiled here, and its structs are read with this machine's bindings."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import vulkan as vk

from nnbench.backends.compute.vulkan import spirv
from nnbench.backends.compute.vulkan.device import Vulkan
from nnbench.backends.compute.vulkan.physical import Physical, describe
from nnbench.backends.compute.vulkan.queries import PhysicalDeviceQueries
from nnbench.backends.remote.devices.device import RemoteDevice
from nnbench.backends.remote.devices.vulkan_abi import Abi
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.wire import Malformed
from nnbench.kernels.launch import Launch
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable

_MOST_DEVICES = 64


def _flags(features: Any) -> Any:
    """Returns what follows the type and the pointer of a struct of features. It lies the same on every machine."""
    return vk.ffi.buffer(vk.ffi.addressof(features))[vk.ffi.sizeof("VkBaseOutStructure") :]


class RemotePhysicalDeviceQueries(PhysicalDeviceQueries):
    def __init__(self, agent: Agent, index: int) -> None:
        self._agent, self.handle, reply = agent, index, agent.call("vulkan describe", index)
        self._abi = Abi(reply.integer(4, 8), reply.integer(4, 8))
        self.properties = vk.StrWrap(self._new("VkPhysicalDeviceProperties", reply.bytes()))
        self.memory = self._new("VkPhysicalDeviceMemoryProperties", reply.bytes())
        if self.memory.memoryTypeCount > len(self.memory.memoryTypes):
            raise Malformed("it lists too many types of memory")
        listed, size = reply.bytes(), vk.ffi.sizeof(kind := "VkQueueFamilyProperties")
        self.families = [self._new(kind, listed[at : at + size]) for at in range(0, len(listed), size)]
        self.extensions = frozenset(reply.each(reply.text))

    def _new(self, kind: str, data: bytes) -> Any:
        return self._abi.read(vk.ffi.new(f"{kind}*")[0], data)

    def extended(self, struct: Any, features: bool = False) -> Any:
        return self._abi.read(struct, self._agent.call("vulkan query", self.handle, features, struct.sType).bytes())

    def fill_features(self, chain: Sequence[Any]) -> None:
        for link in chain:
            self.extended(link, features=True)

    def matrices(self) -> Sequence[Any]:
        reply = self._agent.call("vulkan matrices", self.handle)
        return [self._new("VkCooperativeMatrixPropertiesKHR", data) for data in reply.each(reply.bytes)]


@cache
def physicals(agent: Agent) -> list[Physical]:
    count = agent.call("vulkan devices").integer(0, _MOST_DEVICES)
    return [each for index in range(count) if (each := describe(RemotePhysicalDeviceQueries(agent, index)))]


class RemoteVulkan(RemoteDevice):
    name, repro = Vulkan.name, Vulkan.repro

    @classmethod
    def devices(cls) -> list[Device]:
        if not (found := physicals(cls.connect())):
            raise Unavailable("the device has no Vulkan 1.1 driver")
        spirv.compiler()
        return [Device(cls.name, index, each.name, each.kind, each.driver) for index, each in enumerate(found)]

    def __init__(self, device: Device) -> None:
        self._physical = physical = physicals(self.agent)[device.index]
        self.limits = physical.limits
        self.tick_bits, self.tick_nanoseconds = physical.timestamp_bits, physical.timestamp_period
        extensions, features = physical.to_enable()
        links = chain(*((link.sType, _flags(link)) for link in features))
        queue = physical.handle, physical.family, bool(physical.timestamp_bits)
        self.agent.call("vulkan open", *queue, len(extensions), *extensions, len(features), *links)

    def compile(self, launch: Launch) -> tuple[int, str]:
        binary, log = spirv.compile_glsl(launch.source, self._physical.target)
        full_subgroups = self._physical.needs_full_subgroups(binary)
        return self.agent.call("vulkan compile", len(launch.buffers), full_subgroups, binary).integer(), log

    def binary(self, launch: Launch) -> bytes:
        return spirv.compile_glsl(launch.source, self._physical.target)[0]
