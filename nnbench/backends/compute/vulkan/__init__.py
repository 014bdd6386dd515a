"""Vulkan compute, through the `vulkan` package."""

from nnbench.backends.compute.vulkan.device import Vulkan

__all__ = ["Vulkan"]
