"""Nodes that keep their input's shape: activations, sums, softmax and normalisation."""

import math
from dataclasses import replace

from nnbench.problems.ops import Elementwise, Norm, Softmax
from nnbench.problems.ops.activations import SLOPES
from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import specs
from nnbench.workload.importers.mapping.findings import shortest
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec

FUNCTIONS = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Relu", "Clip", "Sigmoid", "Tanh", "Gelu")}
FUNCTIONS |= {"Sum": "add", "Swish": "silu", "Exp": "exp", "Sqrt": "sqrt", "BatchNormalization": "scale_shift"}
FUNCTIONS |= {"LeakyRelu": "leaky_relu", "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "Neg": "mul"}
_STAND_INS = {"Max": "add", "Min": "add", "PRelu": "mul", "Square": "mul", "Reciprocal": "div", "Rsqrt": "sqrt"}
_STAND_INS |= {"Abs": "relu", "Elu": "sigmoid", "Selu": "sigmoid", "Log": "exp", "SquaredDifference": "sub"}
"""Each is run as a function of about the same cost, on the same tensors."""
FUNCTIONS |= _STAND_INS
_BINARY = ("add", "sub", "mul", "div")
_LARGEST = 3e38
_MORE_COMPLETE = "it has a scale or bias for each channel that the model's lacks"


def bounds(node: Node) -> tuple[float, float]:
    """Returns the bounds of a Clip."""
    given = node.setting("min", 1, -math.inf), node.setting("max", 2, math.inf)
    low, high = (float(str(schema.listed(bound)[0])) for bound in given)
    return shortest(max(low, -_LARGEST)), shortest(min(high, _LARGEST))


def elementwise(node: Node) -> Layer:
    fn, attributes = FUNCTIONS[node.kind], node.attributes
    if attributes.get("training_mode"):
        raise Unsupported("it is in training mode, and takes its statistics from the batch")
    if fn == "clip":
        fn = {(0.0, 6.0): "relu6", (0.0, _LARGEST): "relu"}.get(bounds(node), fn)
    elif fn == "gelu" and attributes.get("approximate") == "tanh":
        fn = "gelu_tanh"
    layer = _binary(node, fn) if fn in _BINARY else function([node], {"x": node.x}, node.y, fn)
    values = layer.spec.values
    if fn == "clip":
        values["low"], values["high"] = bounds(node)
    elif fn in SLOPES:
        values["slope"] = shortest(attributes.get("alpha", SLOPES[fn]))
    differences = {
        f"it computes {fn} in place of {node.label}": node.kind in _STAND_INS,
        "its silu has no alpha": fn == "silu" and attributes.get("alpha", 1) != 1,
        "its offset is 0.5": fn == "hard_sigmoid" and attributes.get("beta", 0.5) != 0.5,
        "it is a case of its own, though the model fuses it into the layer before": node.fused,
    }
    layer.spec.approximate(*filter(differences.get, differences))
    return layer


def _binary(node: Node, fn: str) -> Layer:
    shape = node.y.shape
    if len(node.inputs) > 2:
        raise Unsupported("nnbench adds two tensors at a time")
    if shape in ((), (1,)):
        raise Unsupported("it works on two single numbers, such as scales")
    x, x2 = node.x, node.optional(1) or replace(node.x, sizes=shape if node.kind == "Square" else ())
    if swapped := math.prod(x.shape) < math.prod(x2.shape):
        x, x2 = x2, x
    layer = function([node], {"x": x, "x2": x2}, node.y, fn)
    layer.spec.values |= specs.broadcast(shape, x2.shape, node.channels_last)
    if swapped and fn in ("sub", "div"):
        layer.spec.approximate("its operands have changed places, since only the second can be broadcast")
    if math.prod(x.shape) != math.prod(shape):
        layer.spec.approximate("its first operand is stored in full, though the model broadcasts both")
    return layer


def function(nodes: list[Node], inputs: dict[str, Edge], y: Edge, fn: str) -> Layer:
    return Layer(OpSpec(Elementwise, specs.image(y.shape, nodes[0].channels_last) | {"fn": fn}), nodes, inputs, y)


def softmax(node: Node) -> Layer:
    shape = node.x.shape
    axis = range(len(shape))[node.attributes["axis"]]
    if node.attributes.get("flattens"):
        shape = (*shape[:axis], math.prod(shape[axis:]))
    values = specs.along(shape, axis, node.channels_last) | {"logit_scale": shortest(node.attributes.get("beta", 1))}
    return Layer(OpSpec(Softmax, values), [node], {"x": node.x}, node.y)


def norm(node: Node) -> Layer:
    form = "layer" if node.kind == "LayerNormalization" else "rms"
    channels = math.prod(node.x.shape[node.attributes.get("axis", -1) :])
    whole = [each and math.prod(each.shape) == channels for each in map(node.optional, (1, 2))]
    complete = whole[0] and (whole[1] or form == "rms")
    return normalisation([node], node.x, node.y, form, channels, node.attributes.get("epsilon", 1e-5), bool(complete))


def image_norm(node: Node) -> Layer:
    """PyTorch exports a group norm as an instance norm between two reshapes, and then a scale and a shift."""
    x, nodes, groups = node.x, [node], node.attributes.get("num_groups")
    before, after = node.x.sole_producer("Reshape"), node.y.sole_user("Reshape")
    if not groups and before and after and len(x.shape) == 3 and before.x.shape[:2] == after.y.shape[:2]:
        x, groups, nodes = before.x, x.shape[1], [node, before, after]
    values = specs.image(x.shape, False) | {"form": "group" if groups else "instance", "groups": groups}
    spec = OpSpec(Norm, values | {"epsilon": shortest(max(node.attributes.get("epsilon", 1e-5), 1e-30))})
    layer = Layer(spec, nodes, {"x": x}, nodes[-1].y)
    if not node.optional(2):
        spec.approximate(_MORE_COMPLETE)
    while len(nodes) > 1 and (step := layer.y.sole_user("Mul", "Add")) and for_each_channel(step, layer.y, 1):
        layer.take(step)
    return layer


def for_each_channel(node: Node, y: Edge, axis: int) -> bool:
    """Tells whether the node's other operand is one constant for each channel of y."""
    other = node.other(y)
    if not other.constant or other.sizes is None or node.y.sizes != y.sizes:
        return False
    return math.prod(other.sizes) == ((1,) * (len(y.shape) - len(other.sizes)) + other.sizes)[axis]


def normalisation(nodes: list[Node], x: Edge, y: Edge, form: str, channels: int, eps: float, complete: bool) -> Layer:
    """`complete` is whether the source has a scale for each channel, and for the layer form a bias."""
    values = {"batch": math.prod(x.shape) // channels, "channels": channels, "form": form}
    layer = Layer(OpSpec(Norm, values | {"epsilon": shortest(max(eps, 1e-30))}), nodes, {"x": x}, y)
    if eps < 1e-30:
        layer.spec.approximate("its epsilon is 1e-30, the least that nnbench takes")
    if not complete:
        layer.spec.approximate(_MORE_COMPLETE)
    return layer
