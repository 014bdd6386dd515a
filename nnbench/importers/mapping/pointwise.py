"""Nodes that keep their input's shape: activations, sums, softmax and normalisation."""

import math

from nnbench import schema
from nnbench.errors import Unsupported
from nnbench.importers.mapping import forms
from nnbench.importers.mapping.findings import shortest
from nnbench.importers.mapping.forms import Form
from nnbench.importers.mapping.graph import Edge, Layer, Node
from nnbench.ops import Elementwise, Norm, Softmax

FUNCTIONS = {"Add": "add", "Sum": "add", "Mul": "mul", "Relu": "relu", "Clip": "", "Sigmoid": "sigmoid"} | {
    "Tanh": "tanh",
    "Gelu": "gelu",
    "Swish": "silu",
}


def clamp(node: Node) -> str:
    """relu or relu6, or "" for other bounds."""
    if node.kind == "Relu":
        return "relu"
    try:
        bounds = node.setting("min", 1, -math.inf), node.setting("max", 2, math.inf)
    except Unsupported:
        return ""
    low, high = (schema.listed(bound)[0] for bound in bounds)
    return "" if low != 0 else "relu6" if high == 6 else "relu" if float(str(high)) > 3e38 else ""


def elementwise(node: Node) -> Layer:
    fn, inputs = FUNCTIONS[node.kind] or clamp(node), {"x": node.x}
    if not fn:
        raise Unsupported("nnbench clips only from 0 up, or from 0 to 6")
    if fn in ("add", "mul"):
        if len(node.inputs) != 2:
            raise Unsupported("nnbench adds two tensors at a time")
        if node.y.shape in ((), (1,)):
            raise Unsupported("it works on two single numbers, such as scales")
        inputs["x2"] = node.operand(1)
        if any(math.prod(each.shape) != math.prod(node.y.shape) for each in inputs.values()):
            raise Unsupported("nnbench's add and mul do not broadcast")
    elif fn == "gelu" and node.attributes.get("approximate") == "tanh":
        fn = "gelu_tanh"
    elif fn == "silu" and node.attributes.get("alpha", 1) != 1:
        raise Unsupported("nnbench's silu has no alpha")
    layer = function([node], inputs, node.y, fn)
    if node.fused:
        layer.form.approximate("it is a case of its own, though the model fuses it into the layer before")
    return layer


def function(nodes: list[Node], inputs: dict[str, Edge], y: Edge, fn: str) -> Layer:
    return Layer(Form(Elementwise, forms.image(y.shape, nodes[0].channels_last) | {"fn": fn}), nodes, inputs, y)


def softmax(node: Node) -> Layer:
    shape = node.x.shape
    axis = range(len(shape))[node.attributes["axis"]]
    if node.attributes.get("flattens"):
        shape = (*shape[:axis], math.prod(shape[axis:]))
    values = forms.along(shape, axis, node.channels_last) | {"logit_scale": shortest(node.attributes.get("beta", 1))}
    return Layer(Form(Softmax, values), [node], {"x": node.x}, node.y)


def norm(node: Node) -> Layer:
    form = "layer" if node.kind == "LayerNormalization" else "rms"
    channels = math.prod(node.x.shape[node.attributes.get("axis", -1) :])
    whole = [each and math.prod(each.shape) == channels for each in map(node.optional, (1, 2))]
    complete = whole[0] and (whole[1] or form == "rms")
    return normalisation([node], node.x, node.y, form, channels, node.attributes.get("epsilon", 1e-5), bool(complete))


def normalisation(nodes: list[Node], x: Edge, y: Edge, form: str, channels: int, eps: float, complete: bool) -> Layer:
    """`complete` is whether the source has a scale for each channel, and for the layer form a bias."""
    values = {"batch": math.prod(x.shape) // channels, "channels": channels, "form": form}
    layer = Layer(Form(Norm, values | {"epsilon": shortest(max(eps, 1e-30))}), nodes, {"x": x}, y)
    if eps < 1e-30:
        layer.form.approximate("its epsilon is 1e-30, the least that nnbench takes")
    if not complete:
        layer.form.approximate("it has a scale or bias for each channel that the model's lacks")
    return layer
