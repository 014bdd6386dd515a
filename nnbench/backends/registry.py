"""The backends by name, and what each declares about itself. Nothing else may tell them apart by their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata

from nnbench.backends.base import Backend
from nnbench.backends.common.packages import how_to_get
from nnbench.backends.sanitizers import ComputeSanitizer, Oclgrind, Sanitizer, ValidationLayers
from nnbench.kernels.language import CUDA, GLSL_ES, OPENCL_C, PYTHON, VULKAN_GLSL, WGSL, Language
from nnbench.kernels.variants import COMPILED, MEMORY_FORMAT
from nnbench.problems.models.model import ONNX_FORMATS, PYTORCH_FORMATS, Format
from nnbench.support.device import Device, Kind
from nnbench.support.errors import Unavailable


@dataclass(frozen=True)
class Registration:
    location: str
    """The adapter's class, as `module:name`."""
    packages: tuple[str, ...] = ()
    """A run records the versions of these."""
    install: str = ""
    """It says how to get what the adapter imports, unless that is to install the `packages` with pip."""
    language: Language | None = None
    """A backend that compiles a language runs nnbench's kernels and the user's, and can be tuned."""
    caches_code: bool = False
    """Whether it keeps what it compiles on disk, as every backend with a `language` does."""
    function_modules: tuple[str, ...] = ()
    """With any, it runs the user's Python functions. One that uses such a module takes its tensors."""
    devices_option: str = ""
    """The option in which the user lists its devices. It is left out of a run that has none, and runs on them all."""
    sanitizer: Sanitizer | None = None
    only_by_name: tuple[Kind, ...] = ()
    """These kinds of device are never its default."""
    model_formats: tuple[Format, ...] = ()
    """It can load whole models of these formats. One that takes ONNX gets PyTorch's through an export."""
    remote: str = ""
    """The adapter's class under `--remote`. Without one, the backend runs only on this machine."""
    variants: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """A library's algorithms that `--variant` can force, each with its ops."""
    settings: tuple[str, ...] = ()
    """A library takes only these of `--settings`."""


_COMPUTE, _LIBRARIES = "nnbench.backends.compute", "nnbench.backends.libraries"
_REMOTE = "nnbench.backends.remote.devices"

BACKENDS = {
    "numpy": Registration(
        f"{_LIBRARIES}.numpy.program:NumpyBackend", ("numpy",), function_modules=("numpy", "scipy", "numba")
    ),
    "opencl": Registration(
        f"{_COMPUTE}.opencl.device:OpenCL",
        ("pyopencl", "pocl-binary-distribution"),
        "pip install 'pyopencl[pocl]'",
        language=OPENCL_C,
        sanitizer=Oclgrind(),
        remote=f"{_REMOTE}.opencl:RemoteOpenCL",
    ),
    "vulkan": Registration(
        f"{_COMPUTE}.vulkan.device:Vulkan",
        ("vulkan",),
        f"install the Vulkan loader ({how_to_get('vulkan loader')})",
        language=VULKAN_GLSL,
        sanitizer=ValidationLayers(),
        remote=f"{_REMOTE}.vulkan:RemoteVulkan",
    ),
    "gles": Registration(
        f"{_COMPUTE}.gles.bindings:Gles",
        ("PyOpenGL",),
        f"install them ({how_to_get('gles libraries')})",
        language=GLSL_ES,
        remote=f"{_REMOTE}.gles:RemoteGles",
    ),
    "webgpu": Registration(f"{_COMPUTE}.webgpu.device:WebGpu", ("wgpu",), language=WGSL),
    "cuda": Registration(
        f"{_COMPUTE}.cuda.device:Cuda",
        ("cuda-bindings", "nvidia-cuda-nvrtc"),
        "pip install cuda-bindings 'cuda-toolkit[nvrtc,cudart,cccl,crt]'",
        language=CUDA,
        sanitizer=ComputeSanitizer(),
    ),
    "torch": Registration(
        f"{_LIBRARIES}.torch.device:Torch",
        ("torch",),
        function_modules=("torch", "triton", "cupy"),
        model_formats=PYTORCH_FORMATS,
        variants={COMPILED: ("model",)},
        sanitizer=ComputeSanitizer(),
    ),
    "iree": Registration(
        f"{_LIBRARIES}.iree.device:Iree",
        ("iree-base-compiler", "iree-base-runtime", "onnx"),
        caches_code=True,
        model_formats=ONNX_FORMATS,
        remote=f"{_LIBRARIES}.iree.remote:RemoteIree",
    ),
    "litert": Registration(
        f"{_LIBRARIES}.litert.device:LiteRT",
        ("ai-edge-litert",),
        only_by_name=("gpu", "other"),
        model_formats=("litert",),
        remote=f"{_LIBRARIES}.litert.remote:RemoteLiteRT",
    ),
    "onnxruntime": Registration(
        f"{_LIBRARIES}.onnxruntime.device:OnnxRuntime",
        ("onnxruntime", "onnx"),
        only_by_name=("other",),  # such as CoreML, which chooses its own chip and precision
        model_formats=ONNX_FORMATS,
        remote=f"{_LIBRARIES}.onnxruntime.remote:RemoteOnnxRuntime",
        settings=(MEMORY_FORMAT,),
    ),
    "openvino": Registration(
        f"{_LIBRARIES}.openvino:OpenVINO",
        ("openvino", "onnx"),
        only_by_name=("other",),
        model_formats=ONNX_FORMATS,
        settings=(MEMORY_FORMAT,),
    ),
    "ncnn": Registration(f"{_LIBRARIES}.ncnn.device:Ncnn", ("ncnn",)),
    "ggml": Registration(f"{_LIBRARIES}.ggml.device:Ggml", only_by_name=("other",), model_formats=("gguf",)),
    "clblast": Registration(f"{_LIBRARIES}.clblast:CLBlast", install=f"install CLBlast ({how_to_get('clblast')})"),
    "armcl": Registration(
        f"{_LIBRARIES}.armcl.device:ArmCL",
        remote=f"{_LIBRARIES}.armcl.device:ArmCL",
        variants=dict.fromkeys(("direct", "gemm", "winograd", "fft"), ("conv",)),
    ),
    "nnapi": Registration(f"{_LIBRARIES}.nnapi.device:Nnapi", remote=f"{_LIBRARIES}.nnapi.device:Nnapi"),
    "program": Registration(
        f"{_LIBRARIES}.program:Executable", devices_option="programs", remote=f"{_LIBRARIES}.program:RemoteExecutable"
    ),
}


@cache
def registered() -> dict[str, Registration]:
    """Returns the built-in backends, then those that other packages add. None can take a built-in name."""
    added = {
        point.name.lower(): Registration(point.value, install="reinstall the package that adds it")
        for point in sorted(metadata.entry_points(group="nnbench.backends"), key=lambda point: point.name)
    }
    return BACKENDS | {name: each for name, each in added.items() if name not in BACKENDS}


def languages() -> dict[str, Language]:
    """Returns the language of each backend that compiles kernels."""
    return {name: each.language for name, each in registered().items() if each.language}


def function_backends() -> dict[str, tuple[str, ...]]:
    """Returns each backend's `function_modules`. NumPy's come last, since any function may use NumPy."""
    return {name: each.function_modules for name, each in reversed(registered().items()) if each.function_modules}


def user_languages() -> dict[str, Language]:
    """Returns the language of each backend that runs the user's kernels."""
    return languages() | dict.fromkeys(function_backends(), PYTHON)


def runtimes_of(format: str, remote: str = "") -> list[str]:
    """Lists the backends that load such a model, beginning with the one that is named after the format."""
    able = (name for name, each in reachable(remote).items() if format in each.model_formats)
    return sorted(able, key=lambda name: not name.startswith(format))


def sanitizer_of(device: Device) -> Sanitizer | None:
    sanitizer = registered()[device.backend].sanitizer
    return sanitizer if sanitizer and sanitizer.covers(device) else None


def reachable(remote: str) -> dict[str, Registration]:
    """Returns the backends that can run there, or all of them if no device is named."""
    return {name: each for name, each in registered().items() if each.remote or not remote}


def builtin_module(name: str, remote: str = "") -> str:
    """Returns the module of one of nnbench's own adapters, which is known to load no driver as it is imported."""
    return (BACKENDS[name].remote if remote else BACKENDS[name].location).partition(":")[0] if name in BACKENDS else ""


def load(name: str, remote: str = "") -> type[Backend]:
    if name not in reachable(remote):
        raise Unavailable(f"it runs only on this machine; with --remote, choose from {', '.join(reachable(remote))}")
    entry = registered()[name]
    module, _, attribute = (entry.remote if remote else entry.location).partition(":")
    try:
        backend: type[Backend] = getattr(import_module(module), attribute)
    except (ImportError, OSError) as error:
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        usual = f"pip install {' '.join(entry.packages)}" if entry.packages else "reinstall nnbench"
        raise Unavailable(f"{reason}; {entry.install or usual}") from None
    return backend
