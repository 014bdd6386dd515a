"""One adapter for each API or library. Only workers import them, so the parent never loads a driver."""

from importlib import import_module
from typing import NamedTuple

from nnbench.backends.base import Backend, Device, Program
from nnbench.errors import Unavailable


class Registration(NamedTuple):
    location: str
    install: str
    """How to get what the adapter imports."""


BACKENDS = {
    "numpy": Registration("nnbench.backends.numpy:NumpyBackend", "pip install numpy"),
    "opencl": Registration("nnbench.backends.opencl:OpenCL", "pip install 'pyopencl[pocl]'"),
    "vulkan": Registration(
        "nnbench.backends.vulkan:Vulkan", "install the Vulkan loader (Debian: apt install libvulkan1)"
    ),
    "gles": Registration("nnbench.backends.gles:Gles", "install them (Debian: apt install libegl1 libgles2)"),
    "torch": Registration("nnbench.backends.torch:Torch", "pip install torch"),
}


def load(name: str) -> type[Backend]:
    module, _, attribute = BACKENDS[name].location.partition(":")
    try:
        backend: type[Backend] = getattr(import_module(module), attribute)
    except (ImportError, OSError) as error:
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        raise Unavailable(f"{reason}; {BACKENDS[name].install}") from None
    return backend


__all__ = ["BACKENDS", "Backend", "Device", "Program", "load"]
