"""From an ONNX model to an IREE module."""

import io
from importlib import metadata

import onnx
import onnx.version_converter
from iree import compiler
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.support import host
from nnbench.support.disk_cache import cached
from nnbench.support.errors import CompileError

VERSION = metadata.version("iree-base-compiler")
OPTIMISED = "--iree-opt-level=O2"
_LEAST_OPSET = 17
"""IREE's importer takes no older model."""


def importable(whole: Model) -> onnx.ModelProto:
    model = onnx_file.read(whole)
    model.graph.name = "main"
    if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < _LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def compile_model(model: onnx.ModelProto, flags: list[str]) -> bytes:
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
