"""CUDA, through NVIDIA's own bindings of the driver and of NVRTC. Compiling needs no GPU."""
