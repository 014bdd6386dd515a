"""Reads the user's ONNX model, whole, cut off at a tensor, or in pieces."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import onnx
import onnx.inliner
from onnx import GraphProto, NodeProto, helper

from nnbench.problems.models.model import Model, Partition

_COMPUTED = "/computed"
"""A piece's result gets this suffix, since the next piece reads the reference's tensor by the plain name."""


def read(model: Model, weights: bool = True) -> onnx.ModelProto:
    """Loads the model with the sizes that its inputs were given."""
    proto = onnx.load(model.file, format="protobuf", load_external_data=False)
    if proto.functions:
        proto = inlined(proto)
    if weights:
        onnx.load_external_data_for_model(proto, str(Path(model.file).parent))
    graph, shapes = proto.graph, {each.name: each.shape for each in model.feeds}
    for each in graph.input:
        for dimension, size in zip(each.type.tensor_type.shape.dim, shapes.get(each.name) or (), strict=False):
            dimension.dim_value = size
    if model.pieces:
        _cut_in_pieces(graph, model.pieces)
    if model.until:
        del graph.node[next(index for index, node in enumerate(graph.node) if model.until in node.output) + 1 :]
        del graph.output[:]
        graph.output.add().name = model.until
    return proto


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    imported = {opset.domain for opset in model.opset_import}
    needed = {opset.domain: opset for function in model.functions for opset in function.opset_import}
    model.opset_import.extend(opset for domain, opset in needed.items() if domain not in imported)
    return onnx.inliner.inline_local_functions(model, convert_version=True)


def source(model: Model) -> str:
    """Returns the model's file. A changed one is written for the worker, since a message holds only 2 GiB."""
    if not (model.until or model.pieces):
        return model.file
    path = Path(tempfile.gettempdir(), "changed.onnx")
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(read(model), path, save_as_external_data=True, location="changed.data", size_threshold=2**20)
    return str(path)


def external_files(path: Path, model: onnx.ModelProto) -> list[Path]:
    stored = (*model.graph.initializer, *(each.t for node in model.graph.node for each in node.attribute))
    names = {each.value for tensor in stored for each in tensor.external_data if each.key == "location"} - {""}
    return [path.parent / name for name in sorted(names)]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yields each node, and after it those of its subgraphs."""
    for node in nodes:
        yield node
        for each in node.attribute:
            yield from nested(each.g.node)


def reads(node: NodeProto) -> list[str]:
    """Returns the names that a node and its subgraphs read."""
    return list(dict.fromkeys(name for each in nested([node]) for name in each.input if name))


def label(node: NodeProto) -> str:
    return f"{node.name or node.output[0]} ({node.op_type})"


def taken_nodes(graph: GraphProto, condition: Callable[[NodeProto], bool]) -> Iterator[NodeProto]:
    """Yields the nodes, with those of the branch that is taken in place of each If."""
    for node in graph.node:
        if node.op_type != "If":
            yield node
            continue
        wanted = "then_branch" if condition(node) else "else_branch"
        branch = next(each.g for each in node.attribute if each.name == wanted)
        yield from (helper.make_node("Constant", [], [each.name], value=each) for each in branch.initializer)
        yield from taken_nodes(branch, condition)
        for inner, outer in zip(branch.output, node.output, strict=True):
            yield helper.make_node("Identity", [inner.name], [outer], node.name)


def _cut_in_pieces(graph: GraphProto, pieces: Partition) -> None:
    nodes = []
    for node in taken_nodes(graph, lambda each: pieces.taken[each.output[0]]):
        if not (fed := pieces.fed.keys() & node.output) or not fed.isdisjoint(pieces.expected):
            nodes.append(NodeProto.FromString(node.SerializeToString()))
            nodes[-1].output[:] = [name + _COMPUTED * (name in fed) for name in node.output]
    for each in (graph.node, graph.output, graph.value_info):
        del each[:]
    graph.node.extend(nodes)
    for name, values in pieces.fed.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
    for name, values in pieces.expected.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        graph.output.append(helper.make_tensor_value_info(name + _COMPUTED * (name in pieces.fed), kind, None))
