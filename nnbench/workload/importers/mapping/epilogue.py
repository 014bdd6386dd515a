"""What a convolution or a product takes in of the nodes after it, as runtimes do when they load a model."""

from nnbench.problems.ops import Elementwise, Op
from nnbench.problems.ops.activations import ACTIVATIONS
from nnbench.problems.ops.weighted import Weighted
from nnbench.workload.importers.mapping import pointwise
from nnbench.workload.importers.mapping.findings import build
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node


def weighted(layer: Layer, axis: int) -> Layer:
    """Scales and shifts of each output channel go into the weights and bias; then an activation."""
    values = layer.form.values
    dequantisation(layer)
    while node := layer.y.follower("BatchNormalization", "Add", "Mul"):
        if node.kind == "BatchNormalization":
            fixed = all(edge and edge.constant for edge in node.inputs[1:]) and not node.attributes.get("training_mode")
            if not fixed or axis % len(layer.y.shape) != 1:
                break
        elif not pointwise.for_each_channel(node, layer.y, axis):
            break
        values["bias"] = values["bias"] or node.kind != "Mul"
        layer.take(node)
    if (node := layer.y.follower("Relu", "Clip")) and (activation := pointwise.clamp(node)):
        values["activation"] = activation
        layer.take(node)
    if layer.inputs["w"].producer and not layer.inputs["w"].constant:
        layer.form.approximate("its weights are constants, though the model computes them at run time")
    return layer


def fuse_activations(layers: dict[Node, tuple[Layer, Op]]) -> None:
    """Joins each float activation to the convolution or product before it, so that a runtime may fuse the two."""
    writers = {layer.y: node for node, (layer, op) in layers.items() if isinstance(op, Weighted)}
    for node, (layer, op) in list(layers.items()):
        if not isinstance(op, Elementwise) or op.fn not in ACTIVATIONS or layer.form.notes:
            continue
        if (x := layer.inputs["x"]) not in writers or x.is_output or not {*x.users} <= {*layer.nodes}:
            continue
        first, before = layers[writers[x]]
        if before.parameters()["activation"] == "none" and op.dtype.is_float and before.dtype == op.dtype:
            values = first.form.values | {"activation": op.fn, "slope": layer.form.values.get("slope")}
            layers[writers[x]] = first, build(first.form.op, values)
            del layers[node]


def dequantisation(layer: Layer) -> None:
    """Dynamic quantisation casts the int32 sums and multiplies them by the scales."""
    if not layer.nodes[0].kind.endswith("Integer") or not (cast := layer.y.follower("Cast")):
        return
    if (scale := cast.y.follower("Mul")) and (sizes := scale.other(cast.y).sizes) is not None and len(sizes) < 2:
        factors = scale.other(cast.y).leader("Mul")
        layer.nodes += [factors] if factors else []
        layer.take(cast)
        layer.take(scale)


def factor(node: Node | None, operand: Edge) -> float | None:
    """The number that a Mul or Div applies to its operand."""
    if not node or not (number := node.other(operand).scalar) or not 1e-30 < abs(number) < 1e30:
        return None
    if node.y.sizes != operand.sizes or operand.quant:
        return None
    return number if node.kind == "Mul" else 1 / number if node.x is operand else None
