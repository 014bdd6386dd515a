"""One adapter for each API or library. Only workers import them, so the parent never loads a driver."""

from functools import cache
from importlib import import_module, metadata
from typing import NamedTuple

from nnbench.backends.base import Backend, Device, Program
from nnbench.errors import Unavailable


class Registration(NamedTuple):
    location: str
    install: str
    """How to get what the adapter imports."""


BACKENDS = {
    "numpy": Registration("nnbench.backends.libraries.numpy:NumpyBackend", "pip install numpy"),
    "opencl": Registration("nnbench.backends.compute.opencl.device:OpenCL", "pip install 'pyopencl[pocl]'"),
    "vulkan": Registration(
        "nnbench.backends.compute.vulkan:Vulkan", "install the Vulkan loader (Debian: apt install libvulkan1)"
    ),
    "gles": Registration("nnbench.backends.compute.gles:Gles", "install them (Debian: apt install libegl1 libgles2)"),
    "torch": Registration("nnbench.backends.libraries.torch:Torch", "pip install torch"),
    "iree": Registration(
        "nnbench.backends.libraries.iree:Iree", "pip install iree-base-compiler iree-base-runtime onnx"
    ),
    "litert": Registration("nnbench.backends.libraries.litert:LiteRT", "pip install ai-edge-litert"),
    "onnxruntime": Registration("nnbench.backends.libraries.onnxruntime:OnnxRuntime", "pip install onnxruntime onnx"),
    "clblast": Registration(
        "nnbench.backends.libraries.clblast:CLBlast", "install CLBlast (Debian: apt install libclblast1)"
    ),
    "program": Registration("nnbench.backends.libraries.program:Executable", "reinstall nnbench"),
}


@cache
def registered() -> dict[str, Registration]:
    """The built-in backends, then those that other packages add. None can take a built-in name."""
    added = {
        point.name.lower(): Registration(point.value, "reinstall the package that adds it")
        for point in sorted(metadata.entry_points(group="nnbench.backends"), key=lambda point: point.name)
    }
    return BACKENDS | {name: each for name, each in added.items() if name not in BACKENDS}


def load(name: str) -> type[Backend]:
    module, _, attribute = registered()[name].location.partition(":")
    try:
        backend: type[Backend] = getattr(import_module(module), attribute)
    except (ImportError, OSError) as error:
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        raise Unavailable(f"{reason}; {registered()[name].install}") from None
    return backend


__all__ = ["BACKENDS", "Backend", "Device", "Program", "load", "registered"]
