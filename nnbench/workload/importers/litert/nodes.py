"""LiteRT's operators in ONNX's vocabulary."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.graph import Node

_KINDS = {
    **{name.upper(): name for name in ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Sqrt", "Rsqrt", "Square", "Cast")},
    **{name.upper(): name for name in ("Relu", "Tanh", "Gelu", "Softmax", "Pad", "Transpose", "Reshape", "Squeeze")},
    **{name.upper(): name for name in ("Exp", "Log", "Abs", "Elu", "PRelu", "Gather", "Slice", "Split", "Tile")},
    **{"CONCATENATION": "Concat", "STRIDED_SLICE": "Slice", "SPLIT_V": "Split", "MIRROR_PAD": "Pad"},
    **{"HARD_SWISH": "HardSwish", "LEAKY_RELU": "LeakyRelu", "RELU_N1_TO_1": "Clip", "RELU_0_TO_1": "Clip"},
    **{"MAXIMUM": "Max", "MINIMUM": "Min", "SUM": "ReduceSum", "SELECT_V2": "Where", "BROADCAST_TO": "Expand"},
    **{"QUANTIZE": "Cast", "DEQUANTIZE": "Cast", "TRANSPOSE_CONV": "ConvTranspose"},
    **{"CUMSUM": "CumSum", "TOPK_V2": "TopK"},
    "AVERAGE_POOL_2D": "AveragePool",
    "BATCH_MATMUL": "MatMul",
    "CONV_2D": "Conv",
    "DEPTHWISE_CONV_2D": "Conv",
    "EXPAND_DIMS": "Unsqueeze",
    "FULLY_CONNECTED": "FullyConnected",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
    "MEAN": "ReduceMean",
    "PADV2": "Pad",
    "REDUCE_MAX": "ReduceMax",
    "RELU6": "Clip",
    "RESIZE_BILINEAR": "Resize",
    "RESIZE_NEAREST_NEIGHBOR": "Resize",
    "SQUARED_DIFFERENCE": "SquaredDifference",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "LSTM",
}
_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
_TRANSLATED: dict[str, Callable[[Callable[..., Any]], dict[str, Any]]] = {
    "BATCH_MATMUL": lambda get: {"transA": get("adjX"), "transB": get("adjY")},
    "GELU": lambda get: {"approximate": "tanh" if get("approximate") else "none"},
    "RELU6": lambda get: {"min": 0, "max": 6},
    "RELU_N1_TO_1": lambda get: {"min": -1, "max": 1},
    "RELU_0_TO_1": lambda get: {"min": 0, "max": 1},
    "LEAKY_RELU": lambda get: {"alpha": get("alpha")},
    "CONCATENATION": lambda get: {"axis": get("axis")},
    "GATHER": lambda get: {"axis": get("axis", 0)},
    "MIRROR_PAD": lambda get: {"mode": "symmetric" if get("mode") else "reflect"},
    "TRANSPOSE_CONV": lambda get: {"strides": [get("strideH"), get("strideW")]},
    "SOFTMAX": lambda get: {"axis": -1, "beta": get("beta", 0)},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda get: {"layout": not get("timeMajor"), "clip": get("cellClip")},
}
"""Each looks up only its own operator's options."""
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""These inputs are for peepholes, a projection and layer normalisation."""
_IRRELEVANT = (
    "newShape, squeezeDims, numSplits, *Mask, offset, keepDims, keepNumDims, depthMultiplier, padding, *DataType, "
    "potScaleInt16, quantizedBiasType, asymmetricQuantizeInputs, projClip"
)
"""The tensors' shapes and types follow from the first ones. The others matter only in forms that have no exact case."""


def translate(node: Node, table: Any, unread: list[str]) -> list[Node]:
    """Gives the node, and its fused activation as a second one.

    `table` has every option, if only at its default. `unread` is what else the operator states that no case follows.
    """
    if node.label not in _KINDS:
        return [node]
    options = Fields(vars(table))
    node.kind, node.attributes = _KINDS[node.label], _attributes(node.label, options)
    activation = _ACTIVATIONS[options.get("fusedActivationFunction", 0)]
    usual = (key for key, value in vars(type(table)()).items() if np.array_equal(getattr(table, key), value))
    node.notes += ignored(options.unread(", ".join((_IRRELEVANT, *usual))) + unread)
    if node.kind == "LSTM":
        unusual = not node.optional(1) or any(map(node.optional, _LSTM_EXTRAS))
        node.attributes.update(activations=["sigmoid", activation, activation], input_forget=unusual)
        node.inputs = [node.x, node.operand(2), node.operand(6), node.optional(13)]
        return [node]
    if activation == "NONE":
        return [node]
    y, node.outputs = node.y, [replace(node.y, is_output=False, users=[])]
    kind = _KINDS.get(activation, f"litert.{activation}")
    attributes = _attributes(activation, Fields({}))
    return [node, Node(kind, f"fused {activation}", node.name, [node.y], [y], attributes, True, fused=True)]


def _attributes(label: str, options: Fields) -> dict[str, Any]:
    if label.endswith("_2D"):
        return {
            "auto_pad": "VALID" if options["padding"] else "SAME_UPPER",
            "strides": [options["strideH"], options["strideW"]],
            "dilations": [options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)],
            "kernel_shape": [options.get("filterHeight"), options.get("filterWidth")],
            "depthwise": label.startswith("DEPTHWISE"),
        }
    if label.startswith("RESIZE"):
        corners, centres = options.get("alignCorners"), options.get("halfPixelCenters")
        return {
            "mode": "linear" if label == "RESIZE_BILINEAR" else "nearest",
            "coordinate_transformation_mode": "align_corners" if corners else "half_pixel" if centres else "asymmetric",
            "nearest_mode": "round_prefer_ceil" if corners or centres else "floor",
        }
    return _TRANSLATED[label](options.get) if label in _TRANSLATED else {}
