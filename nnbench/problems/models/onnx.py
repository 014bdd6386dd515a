"""Reads the user's ONNX model, and runs it for reference."""

from typing import Any

import numpy as np
import onnx

from nnbench.problems.models.model import Model, ModelLayer
from nnbench.tensors.tensor import Arrays


def read(model: Model) -> onnx.ModelProto:
    """Loads the model with its weights and the sizes that its inputs were given, and cuts it off at `until`."""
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
    """Returns the file itself where it will do, since one message holds no more than 2 GiB of weights."""
    return read(model).SerializeToString() if model.until else model.file


def layers(model: Model) -> list[ModelLayer]:
    graph, found = onnx.load(model.file, format="protobuf", load_external_data=False).graph, []
    writers: dict[str, str] = {each.name: "" for each in model.feeds}
    for node in graph.node:
        if (read := [writers[name] for name in node.input if name in writers]) and node.output[0]:
            writers |= dict.fromkeys(filter(None, node.output), node.output[0])
            label = f"{node.name or node.output[0]} ({node.op_type})"
            found.append(ModelLayer(node.output[0], label, tuple(filter(None, read))))
    return found


def reference_run(model: Model, inputs: Arrays) -> Arrays:
    """Runs the model in ONNX Runtime on the CPU, with no graph optimisation."""
    import onnxruntime as ort  # which the other runtimes' workers need not load

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    ort.disable_telemetry_events()
    session = ort.InferenceSession(source(model), options, ["CPUExecutionProvider"])
    return numeric_outputs(session, session.run(None, inputs))


def numeric_outputs(session: Any, results: list[Any]) -> Arrays:
    outputs = zip(session.get_outputs(), results, strict=True)
    return {each.name: y for each, y in outputs if isinstance(y, np.ndarray) and y.dtype.kind in "biuf"}
