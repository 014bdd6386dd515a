"""WebGPU through wgpu, which runs on Metal, Direct3D 12 and Vulkan."""

from nnbench.backends.compute.webgpu.device import WebGpu

__all__ = ["WebGpu"]
