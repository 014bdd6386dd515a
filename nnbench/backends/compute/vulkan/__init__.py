"""Vulkan compute, through the `vulkan` package."""
