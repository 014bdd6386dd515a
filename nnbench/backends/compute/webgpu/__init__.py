"""WebGPU through wgpu, which runs on Metal, Direct3D 12 and Vulkan."""
