"""Finds out whether a device has a fast packed dot product, and what opening it then needs."""

from functools import cache
from typing import Any

import vulkan as vk

from nnbench.backends.compute.vulkan import spirv
from nnbench.support.errors import CompileError

EXTENSION = "VK_KHR_shader_integer_dot_product"
"""A device that has it has its feature too, though perhaps only in software."""


def feature(after: Any) -> Any:
    """A link in the chain for the device's creation."""
    return vk.VkPhysicalDeviceShaderIntegerDotProductFeatures(pNext=after, shaderIntegerDotProduct=True)


def is_fast(properties: Any) -> bool:
    return bool(properties.integerDotProduct4x8BitPackedSignedAccelerated) and _compiler_can_name_it()


@cache
def _compiler_can_name_it() -> bool:
    try:
        spirv.compile_glsl("#version 450\n#extension GL_EXT_spirv_intrinsics : require\nvoid main() {}", "vulkan1.1")
    except CompileError:
        return False
    return True
