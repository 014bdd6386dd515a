"""Finds what only a run can tell of an ONNX model: the branches that it takes, and shapes that depend on values."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx

from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Feed, Model
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping.graph import Node

_SECONDS = 60
_SIZING_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "If", "NonZero", "Unique"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK", "Upsample"), (1,)),
    **{"Loop": (0, 1), "NonMaxSuppression": (0, 1), "Range": (0, 1, 2), "Resize": (2, 3), "Slice": (1, 2)},
}
"""The values of these inputs decide an output's shape, or what runs."""
_HEAVY = ("Conv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "Attention")


class Trace(NamedTuple):
    tensors: dict[str, tuple[str, tuple[int, ...]]]
    """It holds each tensor's type and shape."""
    taken: dict[str, bool]


def deciding_inputs(graph: onnx.GraphProto, feeds: Sequence[Feed]) -> dict[str, bool]:
    """Names the feeds whose values decide a shape or a branch, each with whether much work may hang on that."""
    values, shapes = {each.name: {each.name} for each in feeds}, dict[str, set[str]]()
    lengths, deciding = {each.name for each in feeds if each.dtype in ("int32", "int64") and not each.table}, set[str]()
    for node in graph.node:
        read, at = onnx_file.reads(node), _SIZING_INPUTS.get(node.op_type, ())
        sizing = (values.get(name, ()) for index, name in enumerate(node.input) if index in at)
        shape = set[str]().union(*sizing, *(shapes.get(name, ()) for name in read))
        by_value = () if node.op_type in ("Shape", "Size") else (values.get(name, ()) for name in read)
        shapes |= dict.fromkeys(filter(None, node.output), shape)
        values |= dict.fromkeys(filter(None, node.output), shape.union(*by_value))
        heavy = shape and any(kind in each.op_type for each in onnx_file.nested([node]) for kind in _HEAVY)
        deciding |= shape if heavy else shape & lengths
    sizing_any = set[str]().union(*shapes.values())
    return {each.name: each.name in deciding for each in feeds if each.name in sizing_any}


def trace(model: Model, nodes: Sequence[Node]) -> Trace | None:
    """Runs the reference if `nodes` leave something unknown. A loop might never end, so it is not tried."""
    kinds, edges = {node.kind for node in nodes}, [edge for node in nodes for edge in (*node.inputs, *node.outputs[:1])]
    if "Loop" in kinds or not ("If" in kinds or any(edge and edge.name and edge.sizes is None for edge in edges)):
        return None
    known = {edge.name: edge for edge in edges if edge}.values()
    if sum(each.nbytes for each in known if each.constant) + max(each.nbytes for each in known) > host.spare_memory():
        return None
    from nnbench.problems.models.onnx_reference import ReferenceRun  # slow to import, and most models need no trace

    tensors, deadline = dict[str, tuple[str, tuple[int, ...]]](), time.monotonic() + _SECONDS
    # Without its weights or an operator, a model keeps the shapes that could be worked out.
    with suppress(Unsupported, MemoryError, OSError, ValueError, onnx.checker.ValidationError):
        run = ReferenceRun(proto := onnx_file.read(model), model.own_inputs(0))
        if any(each.op_type == "Loop" for each in onnx_file.nested(proto.graph.node)):
            return None
        for node in run:
            if time.monotonic() > deadline:
                return None
            results = ((name, run.values.get(name)) for name in node.output)
            tensors |= {name: (y.dtype.name, y.shape) for name, y in results if isinstance(y, np.ndarray)}
        return Trace(tensors, run.taken)
    return None
