"""What can be asked of a physical device. The answers are the bindings' structs."""

from collections.abc import Sequence
from typing import Any

import vulkan as vk


class PhysicalDeviceQueries:
    def __init__(self, instance: Any, handle: Any) -> None:
        self._instance, self.handle = instance, handle
        self.properties = vk.vkGetPhysicalDeviceProperties(handle)
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
        self.families: Sequence[Any] = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
        listed = vk.vkEnumerateDeviceExtensionProperties(handle, None)
        self.extensions: frozenset[str] = frozenset(each.extensionName for each in listed)

    def extended(self, struct: Any) -> Any:
        """Fills in a struct of further properties, and returns it."""
        chain = vk.VkPhysicalDeviceProperties2(pNext=struct)
        vk.lib.vkGetPhysicalDeviceProperties2(self.handle, vk.ffi.addressof(chain))
        return struct

    def fill_features(self, chain: Sequence[Any]) -> None:
        """Fills in a chain of structs, in which each link points to the one before it."""
        wanted = vk.VkPhysicalDeviceFeatures2(pNext=chain[-1])
        vk.lib.vkGetPhysicalDeviceFeatures2(self.handle, vk.ffi.addressof(wanted))

    def matrices(self) -> Any:
        """Lists the shapes and types of cooperative matrices. The bindings' wrapper leaves each struct's type unset."""
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(self._instance, name.encode()))
        count = vk.ffi.new("uint32_t*")
        query(self.handle, count, vk.ffi.NULL)
        listed = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", count[0])
        for each in listed:
            each.sType = vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
        query(self.handle, count, listed)
        return listed
