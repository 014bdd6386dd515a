"""The languages that kernels are written in. A backend's registration names one, and planners ask it what it has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    name: str
    suffix: str
    """Of a source file."""
    shader: bool
    """Whether a source has one entry point and a fixed group size, and its compiler takes no options."""


OPENCL_C = Language("opencl", ".cl", shader=False)
VULKAN_GLSL = Language("vulkan", ".comp", shader=True)
GLSL_ES = Language("gles", ".comp", shader=True)
