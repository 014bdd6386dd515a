"""ncnn: each case is a small network of its layers. Its devices are the CPU and each Vulkan device."""
