"""Translates nnbench's own GLSL into WGSL.

It knows the part of GLSL ES that the built-in kernels use, which has no implicit conversions. wgpu reads GLSL too,
but has no atomics there, and a barrier that Direct3D cannot run.
"""

from functools import cache, lru_cache
from pathlib import Path

from nnbench.support.disk_cache import cached


@lru_cache(maxsize=64)
def from_glsl(source: str, entry: str) -> str:
    """Translating takes longer than the driver's compiling, and each round would do it again."""

    def translated() -> bytes:
        from nnbench.kernels.wgsl.module import translate  # only a WebGPU worker needs a C parser

        return translate(source, entry).encode()

    return cached("wgsl", f"{entry}\0{source}\0".encode() + _translator(), translated).decode()


@cache
def _translator() -> bytes:
    return b"".join(each.read_bytes() for each in sorted(Path(__file__).parent.iterdir()) if each.is_file())
