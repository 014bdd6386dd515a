"""The values of an ONNX graph's small constants, and of the nodes that work on those and on shapes alone."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from nnbench.problems.ops.dense import REDUCED_RANGE
from nnbench.tensors.tensor import Array
from nnbench.workload.importers.mapping.graph import MAX_KEPT, Edge, Node

ELEMENTS = {name.lower(): code for name, code in TensorProto.DataType.items()}
ELEMENTS |= {"float32": ELEMENTS.pop("float"), "float64": ELEMENTS.pop("double")}
DTYPES = {code: name for name, code in ELEMENTS.items()}
MAX_FOLDED = 1024

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_WINDOWS = ("Conv", "ConvInteger", "ConvTranspose", "Pool", "Col2Im")


class ConstantFolder:
    """Remembers its results, since each block of a network computes the same shapes."""

    def __init__(self, opsets: dict[str, int]) -> None:
        self._opsets = opsets
        self._folded: dict[tuple[Any, ...], list[Array]] = {}

    def fold(self, proto: NodeProto, node: Node) -> None:
        known = [edge for edge in node.inputs if edge]
        if node.kind in ("Shape", "Size"):
            node.y.constant = True
            if (sizes := node.x.sizes) is not None:
                part = sizes[node.attributes.get("start", 0) : node.attributes.get("end")]
                node.y.data = np.array(part if node.kind == "Shape" else math.prod(sizes), np.int64)
            return
        if node.inner or node.kind.startswith(_RANDOM) or not all(edge.constant for edge in known):
            return
        for edge in node.outputs:
            edge.constant = bool(known) or node.kind == "Constant"
        if node.kind.endswith(_WINDOWS) or any(edge.dtype == "string" for edge in node.outputs):
            return  # a small shape does not bound the memory that these take
        small = all(edge.sizes is not None and math.prod(edge.sizes) <= MAX_FOLDED for edge in node.outputs)
        feeds = {name: edge.data for name, edge in zip(proto.input, node.inputs, strict=True) if edge}
        if not (small or node.kind == "NonZero") or any(
            each is None for each in (*feeds.values(), *map(attribute, proto.attribute))
        ):
            return
        key = (node.kind, *(each.SerializeToString() for each in proto.attribute), len(node.outputs))
        key += tuple(
            edge and edge.data is not None and (edge.dtype, edge.sizes, edge.data.tobytes()) for edge in node.inputs
        )
        if key not in self._folded:
            self._folded[key] = _evaluate(proto, self._opsets, feeds)
        for edge, values in zip(node.outputs, self._folded[key], strict=False):
            edge.data, edge.sizes = values, values.shape


def _evaluate(proto: NodeProto, opsets: dict[str, int], feeds: dict[str, Any]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and a plain convolutional network never needs it

    # Whatever the evaluator lacks or refuses stays unknown, and what depends on it is listed as left out.
    with suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        graph = helper.make_graph([proto], "fold", [], [onnx.ValueInfoProto(name=name) for name in proto.output])
        return [np.asarray(values) for values in ReferenceEvaluator(graph, opsets).run(None, feeds)]
    return []


def constant(name: str, tensor: TensorProto) -> Edge:
    edge = Edge(name, DTYPES[tensor.data_type], tuple(tensor.dims), constant=True, data=_array(tensor))
    if edge.dtype == "int8" and (stored := np.frombuffer(tensor.raw_data, np.int8)).size:
        edge.reduced_range = bool(stored.min() >= -REDUCED_RANGE and stored.max() <= REDUCED_RANGE)
    return edge


def _array(tensor: TensorProto) -> Array | None:
    if tensor.data_location == TensorProto.EXTERNAL or tensor.data_type == TensorProto.STRING:
        return None
    with suppress(ValueError):  # the weights were stripped
        return numpy_helper.to_array(tensor) if math.prod(tensor.dims) <= MAX_KEPT else None
    return None


def attribute(proto: AttributeProto) -> Any:
    value = helper.get_attribute_value(proto)
    if proto.type == AttributeProto.STRINGS:
        return [each.decode(errors="replace") for each in value]
    if proto.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if proto.type == AttributeProto.SPARSE_TENSOR:
        return None
    return _array(value) if proto.type == AttributeProto.TENSOR else value
