"""Reads a `.tflite` model's main graph with LiteRT's own schema."""

import mmap
import struct
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from nnbench.support.errors import InputError
from nnbench.workload.faults import reading
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.litert import nodes as litert_nodes
from nnbench.workload.importers.litert import shapes as litert_shapes
from nnbench.workload.importers.mapping import network
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.mapping.graph import MAX_KEPT, Edge, Node

_DTYPES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}
_OPERATORS = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
_READ = ("float32", "float16", "int32", "int64")
_BY_DATA = ("WHERE", "UNIQUE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "WHILE", "IF")
"""The sizes of their results depend on the values of their inputs."""
_STATEFUL = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "VAR_HANDLE")
_MOST_NEWER = 16
"""This many options past the known ones are looked for."""
_MAX_SHARING, _TABLE_BYTES = 2, 16
"""A file may unpack to this many times its size, where each table counts as so many bytes."""


def read(path: Path, dims: Dims) -> Findings:
    try:
        with reading(path), path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if data[4:8] != b"TFL3":
            raise InputError(f"{path}: not a LiteRT model, as it lacks the mark TFL3; convert or copy it again")
        _budget_after(root := tflite.Model.GetRootAs(data), _MAX_SHARING * len(data))
        model = tflite.ModelT.InitFromPackedBuf(data, 0)
        if any(buffer.offset + buffer.size > len(data) for buffer in model.buffers or ()):
            raise ValueError("a buffer lies past the end")
        return _findings(path, model, root.Subgraphs(0), dims)
    except (*network.MALFORMED, struct.error):
        raise InputError(f"{path}: a LiteRT model that is damaged or was cut short; convert or copy it again") from None


def _budget_after(value: Any, budget: int) -> int:
    """Returns the bytes left after unpacking a value. A small file can list one large table any number of times."""
    unpacked = getattr(tflite, f"{type(value).__name__}T", None)
    budget -= _TABLE_BYTES if unpacked else 1 + len(value) if isinstance(value, bytes) else 0
    if budget < 0:
        raise ValueError("it unpacks to far more than it holds")
    for field in vars(unpacked()) if unpacked else ():
        name = field[0].upper() + field[1:]
        if hasattr(value, f"{name}AsNumpy"):
            budget -= getattr(value, f"{name}Length")() * (name != "Data")  # weights are never copied
        elif hasattr(value, f"{name}Length"):
            for index in range(getattr(value, f"{name}Length")()):
                budget = _budget_after(getattr(value, name)(index), budget)
        else:
            budget = _budget_after(getattr(value, name)(), budget)
    return budget


def _findings(path: Path, model: Any, packed: Any, dims: Dims) -> Findings:
    graph = model.subgraphs[0]
    edges = [_edge(index, tensor, model) for index, tensor in enumerate(graph.tensors or ())]
    dynamic = {
        edge for edge, tensor in zip(edges, graph.tensors or (), strict=True) if -1 in _listed(tensor.shapeSignature)
    }
    inputs = {edges[index].name: index for index in _listed(graph.inputs) if edges[index] in dynamic}
    signatures = {name: _listed(graph.tensors[index].shapeSignature) for name, index in inputs.items()}
    shapes, sizes = dims.bind(path, {name: ["" if n < 0 else n for n in shape] for name, shape in signatures.items()})
    for index in _listed(graph.outputs):
        edges[index].is_output = True
    nodes = []
    for at, operator in enumerate(graph.operators or ()):
        nodes += _nodes(operator, edges, model, _has_newer_options(packed.Operators(at), operator.builtinOptions))
    if inputs:
        if getattr(model, "externalBuffers", None):
            raise InputError(f"{path}: sizing it would open its external weights; convert it with fixed sizes")
        run = any(node.label == "SHAPE" for node in nodes)
        found = litert_shapes.resized(path, {inputs[name]: shape for name, shape in shapes.items()}, run)
        for index, edge in enumerate(edges):
            edge.sizes = tuple(found[index]) if index in found else edge.sizes
    for node in nodes:
        by_data = not inputs or node.label in _BY_DATA
        unknown = next((edge for edge in node.inputs if edge and edge.sizes is None), None)
        for edge in dynamic.intersection(node.outputs) if by_data or unknown else ():
            edge.sizes, edge.why_unknown = None, "it depends on the data"
        if node.fused:
            node.x.sizes, node.x.why_unknown = node.y.sizes, node.y.why_unknown
    findings = network.findings(path, "LiteRT", sizes, nodes)
    fed = [edges[index] for index in _listed(graph.inputs)]
    findings.model = network.whole_model(path, "litert", sizes, fed, nodes)
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex:
            findings.note("left out", "signature", _text(signature.signatureKey), "only the first graph is read")
    return findings


def _nodes(operator: Any, edges: list[Edge], model: Any, newer: bool) -> list[Node]:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    label = _text(code.customCode) or _OPERATORS.get(number, f"operator {number}")
    inputs = [edges[index] if index >= 0 else None for index in _listed(operator.inputs)]
    outputs = [edges[index] for index in _listed(operator.outputs)]
    node = Node(f"litert.{label}", label, outputs[0].name if outputs else label, inputs, outputs, channels_last=True)
    options = operator.builtinOptions or getattr(operator, "builtinOptions2", None) or tflite.AddOptionsT()
    inner = (model.subgraphs[index] for key, index in vars(options).items() if key.endswith("SubgraphIndex"))
    node.inner = sum(len(graph.operators or ()) for graph in inner) if label in ("WHILE", "IF") else 0
    known = [edge for edge in inputs if edge]
    if label == "SHAPE" or (known and label not in _STATEFUL and all(edge.constant for edge in known)):
        for edge in outputs:
            edge.constant = True
        if label == "DEQUANTIZE" and node.x.dtype == "float16":
            node.y.data = node.x.data
        return [node]
    tensors = [model.subgraphs[0].tensors[index] for index in _listed(operator.inputs) if index >= 0]
    stored = {
        "sparse storage": any(each.sparsity for each in tensors),
        "quantisation by blocks or by a custom scheme": any(
            each.quantization and each.quantization.detailsType for each in tensors
        ),
        "options that are newer than this ai-edge-litert": newer,
    }
    return litert_nodes.translate(node, options, list(filter(stored.get, stored)))


def _has_newer_options(operator: Any, options: Any) -> bool:
    """Tells whether the file sets options past those that the installed schema has, which unpacking drops."""
    if not (table := operator.BuiltinOptions()):
        return False
    builder = flatbuffers.Builder(0)
    if options:
        getattr(tflite, f"{type(options).__name__.removesuffix('T')}Start")(builder)
    known = len(builder.current_vtable or ())
    return any(table.Offset(4 + 2 * slot) for slot in range(known, known + _MOST_NEWER))


def _edge(index: int, tensor: Any, model: Any) -> Edge:
    dtype, shape = _DTYPES.get(tensor.type, f"type {tensor.type}"), tuple(_listed(tensor.shape))
    edge = Edge(_text(tensor.name) or f"tensor {index}", dtype, shape)
    buffer = model.buffers[tensor.buffer] if tensor.buffer else tflite.BufferT()
    stored = buffer.data is not None and len(buffer.data) > 0
    edge.constant = stored or buffer.offset > 1 or bool(getattr(tensor, "externalBuffer", 0))
    if stored and dtype in _READ and not tensor.sparsity and len(buffer.data) <= MAX_KEPT:
        edge.data = np.frombuffer(buffer.data, dtype).reshape(shape)
    if tensor.quantization and (scales := _listed(tensor.quantization.scale)):
        edge.quant = np.array(scales), np.array(_listed(tensor.quantization.zeroPoint) or [0])
    return edge


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else list(vector.tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
