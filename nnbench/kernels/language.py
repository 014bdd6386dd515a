"""The languages that kernels are written in. A backend's registration names one, and planners ask it what it has."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nnbench.kernels import wgsl


@dataclass(frozen=True)
class Language:
    name: str
    suffix: str
    shader: bool
    """It says whether a source has one entry point and a fixed group size, and its compiler takes no options."""
    prelude: str
    """It is the template that turns the C which the built-in kernels are written in into this language."""
    version: str = ""
    """It is what follows `#version`, in a language that has that line."""
    push_constants: bool = False
    """It says whether a shader gets a launch's `step` as a push constant, and not as a uniform."""
    pointers: bool = False
    inline_ptx: bool = False
    """It says whether NVIDIA's matrix cores are reached through PTX, and not as cooperative matrices."""
    entry_prefix: str = ""
    """It keeps the built-in kernels' names apart from those of the language's own functions."""
    register_option: str = ""
    """With a number after it, it caps the registers of a work item on NVIDIA's compiler."""
    driver_chooses_groups: bool = False
    dynamic_shared: bool = False
    """It says whether a launch can say how much shared memory a group gets."""
    tensor_maps: bool = False
    """It says whether the compiler is new enough to write tensor maps for Hopper's copy engine."""
    conversions: str = ""
    """It is the template in which `conform` writes its kernels, if there is one."""
    from_glsl: Callable[[str, str], str] | None = None
    """A language with no preprocessor is translated by this from GLSL. Its shaders' entry points have names."""

    def translated(self, source: str, entry: str) -> str:
        return self.from_glsl(source, entry) if self.from_glsl else source


OPENCL_C = Language(
    "opencl",
    ".cl",
    shader=False,
    prelude="core/prelude_opencl.j2",
    pointers=True,
    inline_ptx=True,
    register_option="-cl-nv-maxrregcount=",
    driver_chooses_groups=True,
    conversions="opencl",
)
CUDA = Language(
    "cuda",
    ".cu",
    shader=False,
    prelude="core/prelude_cuda.j2",
    pointers=True,
    inline_ptx=True,
    entry_prefix="nn_",
    register_option="--maxrregcount=",
    dynamic_shared=True,
    tensor_maps=True,
    conversions="cuda",
)
GLSL_ES = Language("gles", ".comp", shader=True, prelude="core/prelude_glsl.j2", version="310 es", conversions="glsl")
VULKAN_GLSL = replace(GLSL_ES, name="vulkan", version="450", push_constants=True)
WGSL = replace(GLSL_ES, name="wgsl", suffix=".wgsl", from_glsl=wgsl.from_glsl)
PYTHON = Language("python", ".py", shader=False, prelude="")
"""Only the user's kernels are written in it."""
