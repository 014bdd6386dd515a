"""An open Vulkan device: device-local buffers, staged transfers, pipelines and timed command buffers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import vulkan as vk

from nnbench.backends.common import quirks
from nnbench.backends.common.packages import how_to_get
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.vulkan import spirv
from nnbench.backends.compute.vulkan.physical import physical_devices
from nnbench.backends.compute.vulkan.pipeline import VulkanPipeline, descriptor_pool
from nnbench.kernels.launch import Launch
from nnbench.measure.sampling import Span, ticks_between
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable
from nnbench.tensors.tensor import Array

_STAGING_BYTES = 16 * 2**20
_FOREVER = 2**64 - 1
_COMPUTE, _TRANSFER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_HOST = vk.VK_PIPELINE_STAGE_HOST_BIT
_ACCESSES = {
    _COMPUTE: vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
    _TRANSFER: vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT,
    _HOST: vk.VK_ACCESS_HOST_READ_BIT,
}


class VulkanBuffer(NamedTuple):
    handle: Any
    memory: Any
    nbytes: int


class Recording(NamedTuple):
    """A batch's commands and descriptor sets, which are dropped whenever a buffer is, since handles are reused."""

    commands: Any
    descriptor_pool: Any
    calls: Sequence[Call]
    """Holding on to them keeps their id, by which the recording is found, from being used again."""


class Vulkan(ComputeDevice[VulkanBuffer, VulkanPipeline]):
    name, repro = "vulkan", "compute/vulkan/repro.py.j2"
    thread_variables = (quirks.MESA_THREAD_VARIABLE,)

    @classmethod
    def devices(cls) -> list[Device]:
        if not (found := physical_devices(cls.sanitize)):
            raise Unavailable(f"no Vulkan 1.1 driver; install your GPU's, or another ({how_to_get('vulkan driver')})")
        spirv.compiler()
        return [Device(cls.name, index, each.name, each.kind, each.driver) for index, each in enumerate(found)]

    def __init__(self, device: Device) -> None:
        self._physical = physical = physical_devices(self.sanitize)[device.index]
        self.limits, self.pci_bus = physical.limits, physical.pci_bus
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=physical.family, pQueuePriorities=[1.0])
        extensions, features = physical.to_enable()
        info = vk.VkDeviceCreateInfo(
            pNext=features[-1] if features else None, pQueueCreateInfos=[queue], ppEnabledExtensionNames=extensions
        )
        self._device = vk.vkCreateDevice(physical.handle, info, None)
        self._queue = vk.vkGetDeviceQueue(self._device, physical.family, 0)
        pool = vk.VkCommandPoolCreateInfo(queueFamilyIndex=physical.family)
        self._pool = vk.vkCreateCommandPool(self._device, pool, None)
        self._fence = vk.vkCreateFence(self._device, vk.VkFenceCreateInfo(), None)
        queries = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        self._queries = vk.vkCreateQueryPool(self._device, queries, None) if physical.timestamp_bits else None
        visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        self._staging = self._buffer(_STAGING_BYTES, visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible)
        self._mapped = np.frombuffer(vk.vkMapMemory(self._device, self._staging.memory, 0, _STAGING_BYTES, 0), np.uint8)
        self._recorded: dict[tuple[int, int], Recording] = {}

    def allocate(self, nbytes: int) -> VulkanBuffer:
        return self._buffer(nbytes, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

    def write(self, buffer: VulkanBuffer, offset: int, data: Array) -> None:
        for at in range(0, len(data), _STAGING_BYTES):
            part = data[at : at + _STAGING_BYTES]
            self._mapped[: len(part)] = part
            self._copy(self._staging, buffer, vk.VkBufferCopy(0, offset + at, len(part)))

    def read(self, buffer: VulkanBuffer, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        for at in range(0, nbytes, _STAGING_BYTES):
            part = data[at : at + _STAGING_BYTES]
            self._copy(buffer, self._staging, vk.VkBufferCopy(offset + at, 0, len(part)))
            part[:] = self._mapped[: len(part)]
        return data

    def compile(self, launch: Launch) -> tuple[VulkanPipeline, str]:
        binary, log = spirv.compile_glsl(launch.source, self._physical.target, lines=self.sanitize)
        full_subgroups = self._physical.needs_full_subgroups(binary)
        return VulkanPipeline(self._device, binary, len(launch.buffers), full_subgroups), log

    def binary(self, launch: Launch) -> bytes:
        return spirv.compile_glsl(launch.source, self._physical.target)[0]

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        if (key := (id(calls), count)) not in self._recorded:
            self._recorded[key] = self._record(calls, count)
        wall = self._submit(self._recorded[key].commands)
        if not self._queries:
            return Span(wall, None)
        stamps = vk.ffi.new("uint64_t[2]")
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        vk.vkGetQueryPoolResults(self._device, self._queries, 0, 2, 16, stamps, 8, flags)
        ticks = ticks_between(stamps[0], stamps[1], self._physical.timestamp_bits)
        return Span(wall, ticks * self._physical.timestamp_period * 1e-9)

    def release(self, buffers: Sequence[VulkanBuffer], kernels: Sequence[VulkanPipeline]) -> None:
        for recording in self._recorded.values():
            vk.vkFreeCommandBuffers(self._device, self._pool, 1, [recording.commands])
            vk.vkDestroyDescriptorPool(self._device, recording.descriptor_pool, None)
        self._recorded.clear()
        for kernel in kernels:
            kernel.destroy()
        for buffer in buffers:
            vk.vkDestroyBuffer(self._device, buffer.handle, None)
            vk.vkFreeMemory(self._device, buffer.memory, None)

    def _buffer(self, nbytes: int, *wanted: int) -> VulkanBuffer:
        """`wanted` lists the memory's flags, best first."""
        usage = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        usage |= vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        handle = vk.vkCreateBuffer(self._device, vk.VkBufferCreateInfo(size=nbytes, usage=usage), None)
        needs = vk.vkGetBufferMemoryRequirements(self._device, handle)
        index = next(
            index
            for flags in wanted
            for index, (offered, _) in enumerate(self._physical.memory_types)
            if needs.memoryTypeBits >> index & 1 and offered & flags == flags
        )
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
        memory = vk.vkAllocateMemory(self._device, info, None)
        vk.vkBindBufferMemory(self._device, handle, memory, 0)
        return VulkanBuffer(handle, memory, nbytes)

    def _copy(self, source: VulkanBuffer, target: VulkanBuffer, region: Any) -> None:
        with self._recording() as commands:
            _barrier(commands, _COMPUTE | _TRANSFER, _TRANSFER)
            vk.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, [region])
            # A fence alone does not make the copy visible to the host.
            _barrier(commands, _TRANSFER, _HOST)
        self._submit(commands)
        vk.vkFreeCommandBuffers(self._device, self._pool, 1, [commands])

    def _record(self, calls: Sequence[Call], count: int) -> Recording:
        bindings, guard = dict.fromkeys((call.kernel, call.buffers) for call in calls), self.guard_bytes
        pool = descriptor_pool(self._device, len(bindings), sum(len(buffers) for _, buffers in bindings))
        sets = {
            (pipeline, buffers): pipeline.descriptor_set(pool, [(x.handle, guard, x.nbytes - guard) for x in buffers])
            for pipeline, buffers in bindings
        }
        with self._recording() as commands:
            _barrier(commands, _COMPUTE | _TRANSFER, _COMPUTE)
            if self._queries:
                vk.vkCmdResetQueryPool(commands, self._queries, 0, 2)
                vk.vkCmdWriteTimestamp(commands, _COMPUTE, self._queries, 0)
            previous = None
            for launch, pipeline, buffers in (call for _ in range(count) for call in calls):
                if previous:
                    _barrier(commands, _COMPUTE, _COMPUTE)
                if launch is not previous or len(calls) > 1:
                    pipeline.bind(commands, sets[pipeline, buffers], launch.step or 0)
                vk.vkCmdDispatch(commands, *launch.groups)
                previous = launch
            if self._queries:
                vk.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._queries, 1)
        return Recording(commands, pool, calls)

    @contextmanager
    def _recording(self) -> Iterator[Any]:
        info = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        commands = vk.vkAllocateCommandBuffers(self._device, info)[0]
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        yield commands
        vk.vkEndCommandBuffer(commands)

    def _submit(self, commands: Any) -> float:
        info = vk.VkSubmitInfo(pCommandBuffers=[commands])
        vk.vkResetFences(self._device, 1, [self._fence])
        start = time.perf_counter()
        vk.vkQueueSubmit(self._queue, 1, [info], self._fence)
        vk.vkWaitForFences(self._device, 1, [self._fence], vk.VK_TRUE, _FOREVER)
        return time.perf_counter() - start


def _barrier(commands: Any, after: int, before: int) -> None:
    """Orders every access of the stages `after` before those of the stage `before`."""
    written = sum(accesses for stage, accesses in _ACCESSES.items() if stage & after)
    barrier = vk.VkMemoryBarrier(srcAccessMask=written, dstAccessMask=_ACCESSES[before])
    vk.vkCmdPipelineBarrier(commands, after, before, 0, 1, [barrier], 0, None, 0, None)
