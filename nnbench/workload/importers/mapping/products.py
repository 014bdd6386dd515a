"""Matrix products: dense where one side is a layer's weights, else matmul. And LSTMs."""

import json
import math
from dataclasses import replace

from nnbench.problems.ops import OPS, Dense, Lstm
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import epilogue, specs
from nnbench.workload.importers.mapping.findings import shortest
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec

_LSTM_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


def fully_connected(node: Node) -> Layer:
    filters, channels = node.operand(1).shape
    return _dense(node, channels, filters, bool(node.optional(2)))


def gemm(node: Node) -> Layer:
    b, c = node.operand(1), node.optional(2)
    alpha, beta = node.attributes.get("alpha", 1), node.attributes.get("beta", 1) if c else 0
    is_bias = bool(c and beta == 1 and c.shape[-1:] == (math.prod(c.shape),) == node.y.shape[1:])
    if alpha == 1 and not node.attributes.get("transA") and (is_bias if beta else b.constant):
        return _dense(node, node.x.shape[1], node.y.shape[1], is_bias)
    layer = product(node, alpha)
    if c and beta:
        layer.spec.values["beta"], layer.inputs["c"] = shortest(beta), c
        if math.prod(c.shape) != math.prod(node.y.shape):
            layer.spec.approximate("c is a whole matrix, though the model broadcasts it")
    return _scaled(layer)


def matmul(node: Node) -> Layer:
    b = node.operand(1)
    if b.constant and len(b.shape) == 2 and not node.attributes.get("transA"):
        channels, filters = reversed(b.shape) if node.attributes.get("transB") else b.shape
        return _dense(node, channels, filters, False)
    layer = product(node, node.attributes.get("alpha", 1))
    epilogue.dequantisation(layer)
    return _scaled(layer)


def matmul_nbits(node: Node) -> Layer:
    """Maps ONNX Runtime's MatMulNBits."""
    attributes = node.attributes
    layer = _dense(node, channels := attributes["K"], attributes["N"], False)
    w_dtype, group = "int4" if attributes.get("bits", 4) <= 4 else "uint8", math.gcd(attributes["block_size"], channels)
    layer.spec.values |= {"dtype": node.x.dtype, "w_dtype": w_dtype, "group_size": group}
    layer.typed = True
    if node.optional(3) or attributes.get("bits", 4) not in (4, 8) or group != attributes["block_size"]:
        layer.spec.approximate(f"its weights are {w_dtype} in groups of {group}, with no zero points")
    return layer


def as_stated(node: Node) -> Layer:
    """Maps a node whose case a reader has worked out."""
    name, values = json.loads(node.attributes["case"])
    return Layer(OpSpec(OPS[name], values), [node], {"x": replace(node.y, producer=None)}, node.y)


def _dense(node: Node, channels: int, filters: int, bias: bool) -> Layer:
    values = {"batch": math.prod(node.x.shape) // channels, "channels": channels, "out_channels": filters}
    layer = Layer(OpSpec(Dense, values | {"bias": bias}), [node], {"x": node.x, "w": node.operand(1)}, node.y)
    return epilogue.weighted(layer, -1)


def product(node: Node, alpha: float) -> Layer:
    nodes, inputs, shapes, stored = [node], {}, [], []
    for index, name in enumerate("ab"):
        edge, flipped = node.operand(index), bool(node.attributes.get(f"trans{name.upper()}"))
        shape = edge.shape if len(edge.shape) > 1 else (edge.shape[0], 1) if index else (1, edge.shape[0])
        shapes.append((*shape[:-2], shape[-1], shape[-2]) if flipped else shape)
        edge, scale, transposed = _operand(edge, nodes)
        inputs[name], alpha = edge, alpha * scale
        stored.append(flipped != transposed)
    spec = specs.product(shapes[0], shapes[1], *stored)
    spec.values["alpha"] = alpha
    return Layer(spec, nodes, inputs, node.y)


def _operand(edge: Edge, nodes: list[Node]) -> tuple[Edge, float, bool]:
    """Goes back over the factors and transposes that a product can apply itself, and adds them to `nodes`."""
    scale, transposed = 1.0, False
    while not edge.constant and (node := edge.sole_producer("Mul", "Div", "Transpose")) and node not in nodes:
        source = node.other(node.x) if node.kind == "Mul" and node.x.constant else node.x
        if node.kind != "Transpose":
            if not (number := epilogue.factor(node, source)):
                break
            scale *= number
        else:
            axes = list(range(len(edge.shape)))
            order = node.setting("perm", 1, axes[::-1])
            if len(axes) < 2 or order[-2] != axes[-1]:
                break
            transposed = not transposed
            if order[:-2] != axes[:-2]:  # as for attention's keys: the rest of the move stays a node of its own
                break
        nodes.append(node)
        edge = source
    return edge, scale, transposed


def _scaled(layer: Layer) -> Layer:
    values = layer.spec.values
    while (node := layer.y.sole_user("Mul", "Div")) and (number := epilogue.factor(node, layer.y)):
        values |= {key: values.get(key, 0) * number for key in ("alpha", "beta")}
        layer.take(node)
    # Seven digits, since factors that were each rounded to float32 only come near the number that was meant.
    values |= {key: float(f"{values.get(key, 0):.7g}") for key in ("alpha", "beta")}
    return layer


def lstm(node: Node) -> Layer:
    attributes, direction = node.attributes, node.attributes.get("direction", "forward")
    count = 2 if direction == "bidirectional" else 1
    activations = [name.lower() for name in attributes.get("activations", _LSTM_ACTIVATIONS * count)]
    if activations != _LSTM_ACTIVATIONS * count or attributes.get("input_forget") or node.optional(7):
        raise Unsupported("nnbench's LSTM has four gates, sigmoid and tanh, and no peepholes, projection or norm")
    steps, batch, features = node.x.shape
    steps, batch = (batch, steps) if attributes.get("layout") else (steps, batch)
    spec = OpSpec(Lstm, {"batch": batch, "steps": steps, "input_size": features, "hidden_size": node.y.shape[-1]})
    states = filter(None, map(node.optional, (5, 6)))
    differences = {
        "each direction runs forward, as a case of its own": direction != "forward",
        "its sequences are stored step by step, not batch first": attributes.get("layout") and batch > 1,
        "it has a bias that the model's lacks": not node.optional(3),
        "every sequence has the full length": node.optional(4),
        "it starts from a zero state, whatever the model's is": not all(map(_zero, states)),
        "its weights are floats, and the model's have 8 bits": node.label == "DynamicQuantizeLSTM",
        "its values are not clipped": attributes.get("clip"),
    }
    spec.approximate(*filter(differences.get, differences))
    return Layer(spec, [node], {"x": node.x, "w": node.operand(1)}, node.y, count)


def _zero(edge: Edge) -> bool:
    while edge.data is None and edge.producer and edge.producer.kind in ("Expand", "Slice", "Unsqueeze", "Squeeze"):
        edge = edge.producer.x
    if edge.data is None and edge.producer and edge.producer.kind == "ConstantOfShape":
        return not edge.producer.attributes.get("value", 0)
    return edge.data is not None and not edge.data.any()
