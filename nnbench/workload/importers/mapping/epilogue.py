"""What a convolution or a product takes in of the nodes after it, as runtimes do when they load a model."""

from contextlib import suppress

from nnbench.problems.ops.activations import ACTIVATIONS, CLAMPS
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import pointwise, storage
from nnbench.workload.importers.mapping.findings import build
from nnbench.workload.importers.mapping.graph import FLOATS, Edge, Layer, Node


def weighted(layer: Layer, axis: int) -> Layer:
    """Folds the scales and shifts of each output channel into the weights and bias, and then an activation."""
    values = layer.spec.values
    dequantisation(layer)
    while node := layer.y.sole_user("BatchNormalization", "Add", "Mul"):
        if node.kind == "BatchNormalization":
            fixed = all(edge and edge.constant for edge in node.inputs[1:]) and not node.attributes.get("training_mode")
            if not fixed or axis % len(layer.y.shape) != 1:
                break
        elif not pointwise.for_each_channel(node, layer.y, axis):
            break
        values["bias"] = values["bias"] or node.kind != "Mul"
        layer.take(node)
    _fuse_activation(layer)
    if layer.inputs["w"].producer and not layer.inputs["w"].constant:
        layer.spec.approximate("its weights are constants, though the model computes them at run time")
    return layer


def _fuse_activation(layer: Layer) -> None:
    """A clamp joins a layer of any type. Another activation joins one that computes in floats, if its case is exact."""
    if not (after := _layer_after(layer.y)) or (fn := after.spec.values.get("fn")) not in ACTIVATIONS:
        return
    if fn in CLAMPS and after.nodes[0].kind in ("Relu", "Clip"):
        layer.y = after.y  # so that the layer may also take in a quantisation of the clamped values
    elif after.spec.notes or layer.y.dtype not in FLOATS or storage.real_input(layer).dtype != layer.y.dtype:
        return
    layer.spec.values |= {"activation": fn, "slope": after.spec.values.get("slope")}
    layer.nodes += after.nodes


def _layer_after(y: Edge) -> Layer | None:
    """Returns the function that alone reads y. An earlier pass has found any that is written out as arithmetic."""
    if y.users and not y.is_output and (found := y.users[0].taken_by):
        return found if {*y.users} <= {*found.nodes} else None
    with suppress(Unsupported, ValueError):  # the node's own pass reports it
        if node := y.sole_user(*pointwise.FUNCTIONS):
            found = pointwise.elementwise(node)
            build(found.spec.op, found.spec.values)
            return found
    return None


def dequantisation(layer: Layer) -> None:
    """Dynamic quantisation casts the int32 sums and multiplies them by the scales."""
    if not layer.nodes[0].kind.endswith("Integer") or not (cast := layer.y.sole_user("Cast")):
        return
    if (scale := cast.y.sole_user("Mul")) and (sizes := scale.other(cast.y).sizes) is not None and len(sizes) < 2:
        factors = scale.other(cast.y).sole_producer("Mul")
        layer.nodes += [factors] if factors else []
        layer.take(cast)
        layer.take(scale)


def factor(node: Node | None, operand: Edge) -> float | None:
    """Returns the number that a Mul or Div applies to its operand."""
    if not node or not (number := node.other(operand).scalar) or not 1e-30 < abs(number) < 1e30:
        return None
    if node.y.sizes != operand.sizes or operand.quant:
        return None
    return number if node.kind == "Mul" else 1 / number if node.x is operand else None
