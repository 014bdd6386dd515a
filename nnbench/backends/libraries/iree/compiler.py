"""From an ONNX model to an IREE module."""

import io
from importlib import metadata

import onnx
from iree import compiler
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

from nnbench.support import host
from nnbench.support.disk_cache import cached
from nnbench.support.errors import CompileError

VERSION = metadata.version("iree-base-compiler")
TARGETS = {
    "local-task": (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-opt-data-tiling",
        "--iree-global-opt-use-im2col-for-convs=true",
    ),
    "vulkan": ("--iree-hal-target-device=vulkan",),
    "cuda": ("--iree-hal-target-device=cuda",),
}


def flags_for(driver: str) -> list[str]:
    return [*TARGETS[driver], "--iree-opt-level=O2"]


def compile_model(model: onnx.ModelProto, driver: str) -> bytes:
    flags = flags_for(driver)

    def make() -> bytes:
        try:
            info = onnx_importer.ModelInfo(model)
            module = info.create_module(context=Context()).operation
            onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
            module.write_bytecode(source := io.BytesIO())
            return bytes(compiler.compile_str(source.getvalue(), input_type="onnx", extra_args=flags))
        except (compiler.CompilerToolError, onnx_importer.OnnxImportError) as error:
            raise CompileError(str(error)) from None

    return cached(
        "iree", repr((VERSION, flags, host.cpu_name(), host.cpu_flags())).encode() + model.SerializeToString(), make
    )
