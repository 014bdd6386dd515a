"""Turns a graph into cases, and accounts for each node that becomes none."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from nnbench.errors import InputError, Unsupported, shown
from nnbench.importers.mapping import patterns, pointwise, products, resizing, storage, windows
from nnbench.importers.mapping.findings import Findings, build
from nnbench.importers.mapping.graph import Layer, Node, link
from nnbench.ops import Matmul, Op

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What reading raises when a model breaks its format's rules."""

_Mapper = Callable[[Node], Layer | None]
_PASSES: tuple[dict[str, _Mapper], ...] = (
    dict.fromkeys(patterns.KINDS, patterns.recognise),
    {"Conv": windows.convolution, "ConvInteger": windows.convolution, "LSTM": products.lstm}
    | {"MatMul": products.matmul, "MatMulInteger": products.matmul, "Gemm": products.gemm}
    | {"FullyConnected": products.fully_connected, "Resize": resizing.resize, "Upsample": resizing.resize}
    | dict.fromkeys(("MaxPool", "AveragePool"), windows.pool)
    | dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), windows.global_pool),
    dict.fromkeys(pointwise.FUNCTIONS, pointwise.elementwise)
    | dict.fromkeys(("LayerNormalization", "RMSNormalization"), pointwise.norm)
    | {"Softmax": pointwise.softmax},
)
"""An earlier pass has the first claim on a node that two cases could take in."""
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
_MAX_NAME = 60


def findings(path: Path, format: str, sizes: Sequence[str], nodes: Sequence[Node]) -> Findings:
    at = f" at {', '.join(sizes)}" if sizes else ""
    found = Findings(path, f"The distinct layers of the {format} model {path.name}{at}")
    working = link(nodes)
    layers: dict[Node, tuple[Layer, Op]] = {}
    reasons: dict[Node, str] = {}
    for mappers in _PASSES:
        for node in working:
            if node.taken or node.kind not in mappers:
                continue
            try:
                if layer := mappers[node.kind](node):
                    layers[node] = layer, _claim(layer)
            except Unsupported as error:
                reasons[node] = str(error)
            except MALFORMED as error:
                raise InputError(
                    f"{path}: node {shown(node.name)} is not a valid {node.label}: {error}; export the model again"
                ) from None
    for node in working:
        if node in layers:
            layer, op = layers[node]
            found.add(name := _name(node, layer), op, f"{path}: node {shown(node.name)}", layer.count, merge=True)
            for verdict, reason in dict.fromkeys(layer.form.notes):
                found.note(verdict, op.name, name, reason)
        elif node.taken:
            found.folded[node.label] += 1
        else:
            found.note("left out", node.label, _name(node), reasons.get(node) or _reason(node))
    return found


def _claim(layer: Layer) -> Op:
    conversions = storage.give_types(layer)
    op = build(layer.form.op, layer.form.values)
    if op.output().size * layer.count != math.prod(layer.y.shape):
        raise Unsupported(f"the model states an output of {list(layer.y.shape)}, which its parameters do not give")
    for node in (*layer.nodes, *conversions):
        node.taken = True
    return op


def _reason(node: Node) -> str:
    if node.inner:
        return "what runs in its subgraphs depends on the data"
    return "a view, which need not move any data" if node.kind in _VIEWS else "nnbench has no such op"


def _name(node: Node, layer: Layer | None = None) -> str:
    """Short, and if possible the name in the network's source code, which PyTorch keeps in the weights."""
    name = node.name.partition(";")[0].strip("/")
    w = layer.inputs.get("w") if layer else None
    if w and w.name.endswith(".weight") and "/" not in name:
        name = w.name.removesuffix(".weight")
    elif w or (layer and len(layer.nodes) > 1 and layer.form.op is not Matmul):
        name = name.removesuffix(f"/{node.label}")  # what is left is the module that the whole case stands for
    return re.sub(r"^[^/]*/", "", name[-_MAX_NAME:]) if len(name) > _MAX_NAME else name or node.label
