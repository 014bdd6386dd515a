"""Turns a graph into cases, and accounts for each node that becomes none."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from nnbench.problems.models.model import Feed, Format, Model
from nnbench.problems.ops import Matmul, Op
from nnbench.support.errors import InputError, Unsupported, shown
from nnbench.tensors.dtypes import FLOATS, INT8, coarsest
from nnbench.workload.importers.mapping import (
    attention,
    movement,
    omissions,
    patterns,
    pointwise,
    products,
    resizing,
    storage,
    unread,
    windows,
)
from nnbench.workload.importers.mapping.findings import Findings, build
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node, link

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""Reading raises one of these when a model breaks its format's rules."""

_Mapper = Callable[[Node], Layer | None]
_PASSES: tuple[dict[str, _Mapper], ...] = (
    {"Softmax": attention.written_out, "nnbench.Attention": attention.fused},
    dict.fromkeys(patterns.KINDS, patterns.recognise),
    {"Conv": windows.convolution, "ConvInteger": windows.convolution, "LSTM": products.lstm}
    | {"MatMul": products.matmul, "MatMulInteger": products.matmul, "Gemm": products.gemm}
    | {"FullyConnected": products.fully_connected, "Resize": resizing.resize, "Upsample": resizing.resize}
    | {"ConvTranspose": windows.deconvolution, "nnbench.MatMulNBits": products.matmul_nbits}
    | dict.fromkeys(("InstanceNormalization", "GroupNormalization"), pointwise.image_norm)
    | dict.fromkeys(("MaxPool", "AveragePool"), windows.pool)
    | dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), windows.global_pool),
    dict.fromkeys(pointwise.FUNCTIONS, pointwise.elementwise)
    | dict.fromkeys(("LayerNormalization", "RMSNormalization"), pointwise.norm)
    | dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceSum"), movement.reduce)
    | {"Softmax": pointwise.softmax, "nnbench.Case": products.as_stated, "Gather": movement.gather}
    | {"Pad": movement.pad, "Transpose": movement.transpose, "Concat": movement.concat}
    | {"Slice": movement.slice_, "Split": movement.split, "CumSum": movement.cumsum, "TopK": movement.topk},
    dict.fromkeys(("Cast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"), movement.cast),
)
"""An earlier pass has the first claim on a node that two cases could take in."""
_MAX_NAME = 60


def findings(path: Path, format: str, sizes: Sequence[str], nodes: Sequence[Node]) -> Findings:
    at = f" at {', '.join(sizes)}" if sizes else ""
    found = Findings(path, f"The distinct layers of the {format} model {path.name}{at}", whole=True)
    working = link(nodes)
    weights = omissions.weights(working)
    ops: dict[Node, Op] = {}
    reasons: dict[Node, str] = {}
    for mappers in _PASSES:
        for node in working:
            if node.taken_by or node.kind not in mappers:
                continue
            try:
                if omissions.is_view(node):
                    continue
                if layer := mappers[node.kind](node):
                    ops[node] = _claim(layer)
            except Unsupported as error:
                reasons[node] = str(error)
            except MALFORMED as error:
                raise InputError(
                    f"{path}: node {shown(node.name)} is not a valid {node.label}: {error}; export the model again"
                ) from None
    for node in working:
        if (layer := node.taken_by) and node is layer.nodes[0]:
            op = ops[node]
            found.add(name := _name(node, layer), op, f"{path}: node {shown(node.name)}", layer.count, merge=True)
            for verdict, reason in dict.fromkeys(layer.spec.notes):
                found.note(verdict, op.name, name, reason)
        elif node.taken_by:
            found.folded[node.label] += 1
        elif omissions.is_view(node):
            found.views[node.label] += 1
        else:
            usual = "what runs in its subgraphs depends on the data" if node.inner else "nnbench has no such op"
            work = omissions.work_of(node, weights)
            found.leave_out(node.label, _name(node), reasons.get(node) or usual, work, omissions.weights([node]))
    stored = (node for node in nodes if node.kind == "DequantizeLinear" and node.y.constant)
    for node in (*working, *stored):
        stood_for = node.taken_by or node.y.constant or omissions.is_view(node)
        for reason in node.notes + (unread.reasons(node) if stood_for else []):
            found.note("approximated", node.label, _name(node), reason)
    return found


def whole_model(
    path: Path, format: Format, sizes: Sequence[str], inputs: Sequence[Edge], nodes: Sequence[Node]
) -> Model:
    """Describes the whole model. `findings` must have linked the nodes."""
    feeds = tuple(Feed(edge.name, edge.dtype, edge.sizes, _table_length(edge)) for edge in inputs)
    types = {edge.dtype for node in nodes for edge in node.inputs if edge and not edge.constant}
    in_bytes = any(node.attributes.get("accuracy_level") == 4 for node in nodes)  # MatMulNBits then quantises x
    quantised = any("Quantize" in node.kind or (node.outputs and node.y.quant) for node in nodes)
    dtype = INT8 if in_bytes or quantised else coarsest(each for each in FLOATS if each in types)
    kinds = {node.kind for node in nodes}
    stored = any(node.kind == "DequantizeLinear" and node.y.constant for node in nodes)
    return Model(
        file=str(path),
        format=format,
        dim=tuple(sizes),
        feeds=feeds,
        dtype=dtype,
        convolves=bool(kinds & {"Conv", "ConvTranspose"}),
        integer_weights="nnbench.MatMulNBits" in kinds or (stored and "QuantizeLinear" not in kinds),
    )


def _table_length(edge: Edge) -> int:
    """Returns the length of the shortest table that an input's integers are looked up in."""
    lengths = []
    for user in edge.users:
        if user.kind == "Gather" and user.optional(1) is edge and user.x.sizes:
            lengths.append(user.x.sizes[user.attributes.get("axis", 0)])
        elif user.kind in (*omissions.VIEWS, "Cast") and user.x is edge:
            lengths += filter(None, [_table_length(user.y)])
    return min(lengths, default=0)


def _claim(layer: Layer) -> Op:
    conversions = storage.assign_types(layer)
    op = build(layer.spec.op, layer.spec.values)
    if reason := op.unsupported_reason():
        raise Unsupported(reason)
    if op.output().size * layer.count != math.prod(layer.y.shape):
        raise Unsupported(f"the model states an output of {list(layer.y.shape)}, which its parameters do not give")
    for node in (*layer.nodes, *conversions):
        node.taken_by = layer
    return op


def _name(node: Node, layer: Layer | None = None) -> str:
    """Returns a short name, if possible that of the network's source code, which PyTorch keeps in the weights."""
    name = node.name.partition(";")[0].strip("/")
    w = layer.inputs.get("w") if layer else None
    if w and w.name.endswith(".weight") and "/" not in name:
        name = w.name.removesuffix(".weight")
    elif w or (layer and len(layer.nodes) > 1 and layer.spec.op is not Matmul):
        name = name.removesuffix(f"/{node.label}")  # what is left is the module that the whole case stands for
    return re.sub(r"^[^/]*/", "", name[-_MAX_NAME:]) if len(name) > _MAX_NAME else name or node.label
