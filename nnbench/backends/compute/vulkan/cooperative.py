"""Finds out whether a device's matrix cores can be used, and what opening it then needs."""

from functools import cache
from typing import Any

import vulkan as vk

from nnbench.backends.compute.vulkan import spirv
from nnbench.errors import CompileError
from nnbench.kernels.core.launch import MatrixCores

EXTENSIONS = frozenset(("VK_KHR_cooperative_matrix", "VK_EXT_subgroup_size_control"))
"""The second lets a pipeline ask for full subgroups, which the first requires."""
CAPABILITY = 6022
"""SPIR-V's CooperativeMatrixKHR."""

_HALF, _SINGLE = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR


def features() -> list[Any]:
    """A chain for the device's creation, last link first. Each link must be held until that call returns."""
    # Once the memory model is on, the barriers of every other shader need its device scope.
    core = vk.VkPhysicalDeviceVulkan12Features(
        shaderFloat16=True, vulkanMemoryModel=True, vulkanMemoryModelDeviceScope=True
    )
    sizes = vk.VkPhysicalDeviceSubgroupSizeControlFeatures(pNext=core, computeFullSubgroups=True)
    return [core, sizes, vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(pNext=sizes, cooperativeMatrix=True)]


def matrix_cores(instance: Any, handle: Any, subgroup: int, shared_bytes: int) -> MatrixCores | None:
    """The largest shape that multiplies halves into floats, on a device that has the extensions."""
    core, sizes, matrices = chain = features()
    wanted = vk.VkPhysicalDeviceFeatures2(pNext=chain[-1])
    vk.lib.vkGetPhysicalDeviceFeatures2(handle, vk.ffi.addressof(wanted))
    memory_model = core.vulkanMemoryModel and core.vulkanMemoryModelDeviceScope
    if not (core.shaderFloat16 and memory_model and sizes.computeFullSubgroups and matrices.cooperativeMatrix):
        return None
    shapes = [
        MatrixCores(each.MSize, each.NSize, each.KSize, subgroup, shared_bytes)
        for each in _properties(instance, handle)
        if (each.AType, each.BType, each.CType, each.ResultType) == (_HALF, _HALF, _SINGLE, _SINGLE)
        and each.scope == vk.VK_SCOPE_SUBGROUP_KHR
        and each.MSize % 8 == each.NSize % 8 == each.KSize % 8 == 0
        and each.KSize <= 16
    ]
    return max(shapes) if shapes and _compiler_knows_them() else None


def _properties(instance: Any, handle: Any) -> Any:
    """The bindings' own wrapper leaves each struct's type unset."""
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
    count = vk.ffi.new("uint32_t*")
    query(handle, count, vk.ffi.NULL)
    listed = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", count[0])
    for each in listed:
        each.sType = vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
    query(handle, count, listed)
    return listed


@cache
def _compiler_knows_them() -> bool:
    try:
        spirv.compile_glsl("#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}", "vulkan1.2")
    except CompileError:
        return False
    return True
