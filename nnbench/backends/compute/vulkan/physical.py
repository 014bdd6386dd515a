"""Finds Vulkan's physical devices and reads their limits.

The bindings free a struct's members with the struct, so each struct is held in a variable until its call returns.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import vulkan as vk

from nnbench.backends.common import quirks
from nnbench.backends.compute.vulkan import cooperative, spirv
from nnbench.backends.compute.vulkan.queries import PhysicalDeviceQueries
from nnbench.backends.sanitizers import ValidationLayers
from nnbench.kernels.language import VULKAN_GLSL
from nnbench.kernels.launch import Limits
from nnbench.support.device import Kind
from nnbench.support.errors import Unavailable

_NVIDIA = 0x10DE
_KINDS: dict[int, Kind] = {vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "cpu", vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: "other"}
_DOT_PRODUCT = "VK_KHR_shader_integer_dot_product"
"""A device that has this extension has its feature too, though perhaps only in software."""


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
    queries: PhysicalDeviceQueries

    def to_enable(self) -> tuple[list[str], list[Any]]:
        """Returns the extensions to open it with, and a chain of features, last link first."""
        extensions, features = sorted(self.extensions & {"VK_KHR_portability_subset"}), []
        if cores := self.limits.matrix_cores:
            extensions += cooperative.extensions(cores.operands)
            features = cooperative.features(cores.operands)
        if _DOT_PRODUCT in self.extensions:
            extensions.append(_DOT_PRODUCT)
            last = features[-1] if features else None
            features += [vk.VkPhysicalDeviceShaderIntegerDotProductFeatures(pNext=last, shaderIntegerDotProduct=True)]
        return extensions, features

    def needs_full_subgroups(self, binary: bytes) -> bool:
        return bool(self.limits.matrix_cores) and cooperative.CAPABILITY in spirv.capabilities(binary)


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
        ppEnabledLayerNames=layers,
        ppEnabledExtensionNames=extensions,
    )
    return vk.vkCreateInstance(info, None)


def _checks() -> Any:
    """Adds to the layers' usual checks those of each shader's accesses, and of the order of commands."""
    if all(each.layerName != ValidationLayers.LAYER for each in vk.vkEnumerateInstanceLayerProperties()):
        raise Unavailable(ValidationLayers.missing)
    return vk.VkValidationFeaturesEXT(
        pEnabledValidationFeatures=[
            vk.VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT,
            vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT,
        ]
    )


def physical_devices(validated: bool) -> list[Physical]:
    try:
        handles = vk.vkEnumeratePhysicalDevices(instance(validated))
    except (vk.VkErrorIncompatibleDriver, vk.VkErrorInitializationFailed):  # the loader's words for no driver
        return []
    return [device for handle in handles if (device := describe(PhysicalDeviceQueries(instance(validated), handle)))]


def describe(queries: PhysicalDeviceQueries) -> Physical | None:
    """Returns None for a device that nnbench cannot use."""
    properties, families, extensions, memory = queries.properties, queries.families, queries.extensions, queries.memory
    computing = [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    minor = min(2, vk.VK_VERSION_MINOR(properties.apiVersion))  # shaders for 1.3 need the maintenance4 feature
    if not computing or minor < 1:
        return None
    family = max(computing, key=lambda index: families[index].timestampValidBits > 0)
    listed = memory.memoryTypes[0 : memory.memoryTypeCount]
    types = tuple((each.propertyFlags, memory.memoryHeaps[each.heapIndex].size) for each in listed)
    kind, native = _KINDS.get(properties.deviceType, "gpu"), properties.limits

    driver = f"driver {properties.driverVersion:#x}"
    if minor >= 2 or "VK_KHR_driver_properties" in extensions:
        named = queries.extended(vk.VkPhysicalDeviceDriverProperties())
        driver = " ".join(vk.ffi.string(text).decode() for text in (named.driverName, named.driverInfo))
    units = quirks.mesa_threads() if kind == "cpu" else quirks.UNKNOWN_GPU_UNITS
    if "VK_NV_shader_sm_builtins" in extensions:
        units = queries.extended(vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV()).shaderSMCount
    allocation = queries.extended(vk.VkPhysicalDeviceMaintenance3Properties()).maxMemoryAllocationSize
    cores = None
    if minor >= 2 and extensions >= cooperative.EXTENSIONS:
        subgroup = queries.extended(vk.VkPhysicalDeviceSubgroupProperties()).subgroupSize
        cores = cooperative.matrix_cores(queries, subgroup, native.maxComputeSharedMemorySize)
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
        packed_dot=_DOT_PRODUCT in extensions and _has_fast_dot_product(queries),
    )
    pci_bus = None
    if "VK_EXT_pci_bus_info" in extensions:
        pci_bus = queries.extended(vk.VkPhysicalDevicePCIBusInfoPropertiesEXT()).pciBus
    name, target = properties.deviceName, f"vulkan1.{minor}"
    timestamps = families[family].timestampValidBits, native.timestampPeriod
    described = queries.handle, name, kind, driver, target, extensions, family
    return Physical(*described, *timestamps, types, limits, pci_bus, queries)


def _has_fast_dot_product(queries: PhysicalDeviceQueries) -> bool:
    properties = queries.extended(vk.VkPhysicalDeviceShaderIntegerDotProductProperties())
    accelerated = bool(properties.integerDotProduct4x8BitPackedSignedAccelerated)
    return accelerated and spirv.compiler_knows("GL_EXT_spirv_intrinsics", "vulkan1.1")
