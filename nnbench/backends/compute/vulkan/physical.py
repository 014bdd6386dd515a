"""Finds Vulkan's physical devices and reads their limits.

The bindings free a struct's members with the struct, so each struct is held in a variable until its call returns.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import vulkan as vk

from nnbench.backends.common import quirks
from nnbench.backends.compute.vulkan import cooperative, dot_product
from nnbench.backends.sanitizers import ValidationLayers
from nnbench.device import Kind
from nnbench.errors import Unavailable
from nnbench.kernels.core.language import VULKAN_GLSL
from nnbench.kernels.core.launch import Limits

_NVIDIA = 0x10DE
_KINDS: dict[int, Kind] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "cpu",
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: "other",
}


@dataclass(frozen=True)
class Physical:
    handle: Any
    name: str
    kind: Kind
    driver: str
    target: str
    """The environment to compile shaders for."""
    extensions: frozenset[str]
    family: int
    """A queue family that can compute."""
    timestamp_bits: int
    timestamp_period: float
    memory_types: tuple[tuple[int, int], ...]
    """Each type's flags and its heap's size."""
    limits: Limits
    pci_bus: int | None


@cache
def instance(validated: bool) -> Any:
    offered = {each.extensionName for each in vk.vkEnumerateInstanceExtensionProperties(None)}
    portable = [name for name in ("VK_KHR_portability_enumeration",) if name in offered]  # for MoltenVK
    layers, checks = [ValidationLayers.LAYER] * validated, _checks() if validated else None
    extensions = portable + ["VK_EXT_validation_features"] * validated
    application = vk.VkApplicationInfo(pApplicationName="nnbench", apiVersion=vk.VK_MAKE_VERSION(1, 2, 0))
    info = vk.VkInstanceCreateInfo(
        pNext=checks,
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
        pApplicationInfo=application,
        enabledLayerCount=len(layers),
        ppEnabledLayerNames=layers,
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=extensions,
    )
    return vk.vkCreateInstance(info, None)


def _checks() -> Any:
    """Besides the layers' usual ones: each shader's accesses, and the order of commands."""
    if all(each.layerName != ValidationLayers.LAYER for each in vk.vkEnumerateInstanceLayerProperties()):
        raise Unavailable(ValidationLayers.missing)
    return vk.VkValidationFeaturesEXT(
        pEnabledValidationFeatures=[
            vk.VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT,
            vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT,
        ]
    )


def physical_devices(validated: bool = False) -> list[Physical]:
    try:
        handles = vk.vkEnumeratePhysicalDevices(instance(validated))
    except (vk.VkErrorIncompatibleDriver, vk.VkErrorInitializationFailed):  # the loader's words for no driver
        return []
    return [device for handle in handles if (device := _describe(instance(validated), handle))]


def _describe(owner: Any, handle: Any) -> Physical | None:
    properties = vk.vkGetPhysicalDeviceProperties(handle)
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
    computing = [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    minor = min(2, vk.VK_VERSION_MINOR(properties.apiVersion))  # shaders for 1.3 need the maintenance4 feature
    if not computing or minor < 1:
        return None
    family = max(computing, key=lambda index: families[index].timestampValidBits > 0)
    extensions = frozenset(each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(handle, None))
    memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
    types = tuple(
        (
            memory.memoryTypes[index].propertyFlags,
            memory.memoryHeaps[memory.memoryTypes[index].heapIndex].size,
        )
        for index in range(memory.memoryTypeCount)
    )
    kind, native = _KINDS.get(properties.deviceType, "gpu"), properties.limits

    driver = f"driver {properties.driverVersion:#x}"
    if minor >= 2 or "VK_KHR_driver_properties" in extensions:
        named = _extended(handle, vk.VkPhysicalDeviceDriverProperties())
        driver = " ".join(vk.ffi.string(text).decode() for text in (named.driverName, named.driverInfo))
    units = quirks.mesa_threads() if kind == "cpu" else quirks.UNKNOWN_GPU_UNITS
    if "VK_NV_shader_sm_builtins" in extensions:
        units = _extended(handle, vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV()).shaderSMCount
    allocation = _extended(handle, vk.VkPhysicalDeviceMaintenance3Properties()).maxMemoryAllocationSize
    cores = None
    if minor >= 2 and extensions >= cooperative.EXTENSIONS:
        subgroup = _extended(handle, vk.VkPhysicalDeviceSubgroupProperties()).subgroupSize
        cores = cooperative.matrix_cores(owner, handle, extensions, subgroup, native.maxComputeSharedMemorySize)
    shape, counts = native.maxComputeWorkGroupSize, native.maxComputeWorkGroupCount
    limits = Limits(
        language=VULKAN_GLSL,
        cpu=kind == "cpu",
        group_size=native.maxComputeWorkGroupInvocations,
        group_shape=(shape[0], shape[1], shape[2]),
        group_counts=(counts[0], counts[1], counts[2]),
        shared_bytes=native.maxComputeSharedMemorySize,
        buffer_bytes=min(native.maxStorageBufferRange, allocation),
        memory_bytes=max(size for flags, size in types if flags & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT),
        units=units,
        loop_limit=quirks.loop_limit(properties.deviceName),
        nvidia=properties.vendorID == _NVIDIA,
        matrix_cores=cores,
        packed_dot=dot_product.EXTENSION in extensions
        and dot_product.is_fast(_extended(handle, vk.VkPhysicalDeviceShaderIntegerDotProductProperties())),
    )
    timestamps = families[family].timestampValidBits, native.timestampPeriod
    return Physical(
        handle,
        properties.deviceName,
        kind,
        driver,
        f"vulkan1.{minor}",
        extensions,
        family,
        *timestamps,
        types,
        limits,
        _extended(handle, vk.VkPhysicalDevicePCIBusInfoPropertiesEXT()).pciBus
        if "VK_EXT_pci_bus_info" in extensions
        else None,
    )


def _extended(handle: Any, struct: Any) -> Any:
    chain = vk.VkPhysicalDeviceProperties2(pNext=struct)
    vk.lib.vkGetPhysicalDeviceProperties2(handle, vk.ffi.addressof(chain))
    return struct
