"""Translates nnbench's own GLSL into WGSL.

It knows the part of GLSL ES that the built-in kernels use, which has no implicit conversions. wgpu reads GLSL too,
but has no atomics there, and a barrier that Direct3D cannot run.
"""

from functools import lru_cache


@lru_cache(maxsize=64)
def from_glsl(source: str, entry: str) -> str:
    from nnbench.kernels.wgsl.module import translate  # only a WebGPU worker needs a C parser

    return translate(source, entry)
