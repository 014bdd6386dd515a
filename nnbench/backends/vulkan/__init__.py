"""Vulkan compute, through the `vulkan` package."""

from nnbench.backends.vulkan.device import Vulkan

__all__ = ["Vulkan"]
