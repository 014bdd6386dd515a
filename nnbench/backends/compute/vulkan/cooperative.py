"""Finds out whether a device's matrix cores can be used, and what opening it then needs."""

from collections.abc import Collection
from typing import Any

import vulkan as vk

from nnbench.backends.compute.vulkan import spirv
from nnbench.backends.compute.vulkan.queries import PhysicalDeviceQueries
from nnbench.kernels.launch import MatrixCores
from nnbench.tensors.dtypes import BFLOAT16, FLOAT16, INT8, UINT8, DType

EXTENSIONS = frozenset(("VK_KHR_cooperative_matrix", "VK_EXT_subgroup_size_control"))
"""The second lets a pipeline ask for full subgroups, which the first requires."""
CAPABILITY = 6022
"""It is SPIR-V's CooperativeMatrixKHR."""

_TARGET = "vulkan1.2"
BFLOAT16_EXTENSION = "VK_KHR_shader_bfloat16"
_BFLOAT16_NUMBER = 1_000_141_000
"""It numbers both bfloat16's component type and its struct of features, which are newer than the bindings."""
_SINGLE, _SIGNED = vk.VK_COMPONENT_TYPE_FLOAT32_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR
_COMPONENTS = {
    FLOAT16: (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, _SINGLE),
    BFLOAT16: (_BFLOAT16_NUMBER, _SINGLE),
    INT8: (vk.VK_COMPONENT_TYPE_SINT8_KHR, _SIGNED),
}
"""Each type has the component type of its operands, and that of its sums."""


def extensions(operands: Collection[DType]) -> list[str]:
    return [*sorted(EXTENSIONS), *[BFLOAT16_EXTENSION] * (BFLOAT16 in operands)]


def features(operands: Collection[DType] = ()) -> list[Any]:
    """Returns a chain for the device's creation, last link first. Each link must be held until that call returns."""
    # Once the memory model is on, the barriers of every other shader need its device scope.
    core = vk.VkPhysicalDeviceVulkan12Features(
        shaderFloat16=True, shaderInt8=INT8 in operands, vulkanMemoryModel=True, vulkanMemoryModelDeviceScope=True
    )
    sizes = vk.VkPhysicalDeviceSubgroupSizeControlFeatures(pNext=core, computeFullSubgroups=True)
    chain = [core, sizes, vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(pNext=sizes, cooperativeMatrix=True)]
    if BFLOAT16 in operands:  # this struct too has three flags: here the type, dot products, and matrices
        chain.append(vk.VkPhysicalDeviceMultiviewFeatures(_BFLOAT16_NUMBER, chain[-1], True, False, True))
    return chain


def matrix_cores(queries: PhysicalDeviceQueries, subgroup: int, shared_bytes: int) -> MatrixCores | None:
    """Returns the largest shape that multiplies halves into floats, and the other types that have it too."""
    offered = queries.extensions
    core, sizes, matrices, *_ = chain = features([BFLOAT16] if BFLOAT16_EXTENSION in offered else [])
    queries.fill_features(chain)
    memory_model = core.vulkanMemoryModel and core.vulkanMemoryModelDeviceScope
    if not (core.shaderFloat16 and memory_model and sizes.computeFullSubgroups and matrices.cooperativeMatrix):
        return None
    listed = [
        (dtype, (each.MSize, each.NSize, each.KSize * dtype.bits // 16))
        for each in queries.matrices()
        for dtype, (operand, sums) in _COMPONENTS.items()
        if (each.AType, each.BType, each.CType, each.ResultType) == (operand, operand, sums, sums)
        and each.scope == vk.VK_SCOPE_SUBGROUP_KHR
        and not each.saturatingAccumulation
    ]
    shapes = [(m, n, k) for dtype, (m, n, k) in listed if dtype == FLOAT16 and m % 8 == n % 8 == k % 8 == 0 and k <= 16]
    if not shapes or not spirv.compiler_knows("GL_KHR_cooperative_matrix", _TARGET):
        return None
    operands = [FLOAT16]
    has_bfloat16 = (BFLOAT16, max(shapes)) in listed and BFLOAT16_EXTENSION in offered
    if has_bfloat16 and spirv.compiler_knows("GL_EXT_bfloat16", _TARGET):
        operands.append(BFLOAT16)
    if (INT8, max(shapes)) in listed and core.shaderInt8:
        operands += [INT8, UINT8]
    return MatrixCores(*max(shapes), subgroup, shared_bytes, operands=tuple(operands))
