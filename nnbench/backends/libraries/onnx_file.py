"""The user's ONNX model, for the runtimes that read ONNX."""

import onnx

from nnbench.problems.model import Link, Model


def read(model: Model) -> onnx.ModelProto:
    """With its weights, with the sizes that its inputs were given, and cut off at `until`."""
    proto = onnx.load(model.file, format="protobuf")
    graph, shapes = proto.graph, {each.name: each.shape for each in model.feeds}
    for each in graph.input:
        for dimension, size in zip(each.type.tensor_type.shape.dim, shapes.get(each.name) or (), strict=False):
            dimension.dim_value = size
    if model.until:
        del graph.node[next(index for index, node in enumerate(graph.node) if model.until in node.output) + 1 :]
        del graph.output[:]
        graph.output.add().name = model.until
    return proto


def source(model: Model) -> str | bytes:
    """The file itself where it will do, since one message holds no more than 2 GiB of weights."""
    return read(model).SerializeToString() if model.until else model.file


def layers(model: Model) -> list[Link]:
    graph, found = onnx.load(model.file, format="protobuf", load_external_data=False).graph, []
    writers: dict[str, str] = {each.name: "" for each in model.feeds}
    for node in graph.node:
        if (read := [writers[name] for name in node.input if name in writers]) and node.output[0]:
            writers |= dict.fromkeys(filter(None, node.output), node.output[0])
            label = f"{node.name or node.output[0]} ({node.op_type})"
            found.append(Link(node.output[0], label, tuple(filter(None, read))))
    return found
