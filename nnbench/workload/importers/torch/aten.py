"""Gives a node of PyTorch's ATen operators the kind, inputs and attributes that it would have in ONNX."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from nnbench.support import schema
from nnbench.workload.importers.fields import Fields, ignored, irrelevant_to
from nnbench.workload.importers.mapping.graph import Edge, Node

_VIEWS = ("view", "view_as", "reshape", "reshape_as", "unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze")
_SAME = {
    **{name.lower(): name for name in ("Relu", "Sigmoid", "Tanh", "Exp", "Sqrt", "Rsqrt", "Neg", "Erf", "Abs", "Log")},
    **{name.lower(): name for name in ("Reciprocal", "Square", "Elu", "Selu", "PRelu", "HardSwish", "Expand", "Where")},
    **dict.fromkeys(_VIEWS, "Reshape"),
    **dict.fromkeys(("clone", "contiguous", "alias", "detach", "dropout", "lift_fresh_copy"), "Identity"),
    **dict.fromkeys(("to", "to_copy", "type_as"), "Cast"),
    **dict.fromkeys(("matmul", "mm", "bmm"), "MatMul"),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "unbind"), "Split"),
    **dict.fromkeys(("tril", "triu"), "Trilu"),
    **{"silu": "Swish", "linear": "FullyConnected", "embedding": "Gather", "select": "Slice", "narrow": "Slice"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "pow": "Pow", "maximum": "Max", "minimum": "Min"}
_RENAMED = {
    "gelu": ("Gelu", {"approximate": "approximate"}),
    "leaky_relu": ("LeakyRelu", {"negative_slope": "alpha"}),
    "clamp": ("Clip", {"min": "min", "max": "max"}),
    "clamp_min": ("Clip", {"min": "min"}),
    "hardtanh": ("Clip", {"min_val": "min", "max_val": "max"}),
    "relu6": ("Clip", {}),
    "hardsigmoid": ("HardSigmoid", {}),
    "softmax": ("Softmax", {"dim": "axis"}),
    "safe_softmax": ("Softmax", {"dim": "axis"}),
    "cat": ("Concat", {"dim": "axis"}),
    "index_select": ("Gather", {"dim": "axis"}),
    "mean": ("ReduceMean", {"dim": "axes"}),
    "sum": ("ReduceSum", {"dim": "axes"}),
    "cumsum": ("CumSum", {"dim": "axis"}),
    "topk": ("TopK", {"dim": "axis"}),
    "amax": ("ReduceMax", {"dim": "axes"}),
    "batch_norm": ("BatchNormalization", {"training": "training_mode"}),
    "native_batch_norm_legit_no_training": ("BatchNormalization", {}),
    "group_norm": ("GroupNormalization", {"num_groups": "num_groups", "eps": "epsilon"}),
    "native_group_norm": ("GroupNormalization", {"group": "num_groups", "eps": "epsilon"}),
    "instance_norm": ("InstanceNormalization", {"eps": "epsilon"}),
    "scaled_dot_product_attention": ("nnbench.Attention", {"is_causal": "is_causal", "scale": "scale"}),
}
"""Each has its kind, and the attribute that each argument becomes."""
_DEFAULTS: dict[str, dict[str, Any]] = {
    "hardtanh": {"min": -1, "max": 1},
    "relu6": {"min": 0, "max": 6},
    "hardsigmoid": {"alpha": 1 / 6},
    "cat": {"axis": 0},
}
_RMS_EPSILON = float(np.finfo("float32").eps)
_IRRELEVANT = {
    "Reshape Expand Slice Split": "size, sizes, shape, dim, *_dim, index, start, end, length, chunks, split_size*",
    "Cast Identity Reshape Softmax ReduceMean ReduceSum CumSum Gemm MatMul": "dtype, out_dtype",
    "Cast Identity": "device, layout, pin_memory, non_blocking, copy, memory_format=[14], p, train=false",
    "Expand": "implicit",
    "TopK": "k, largest=true, sorted=true",
    "ReduceMean ReduceSum ReduceMax": "keepdim",
    "Conv ConvTranspose": "output_padding",
    "MaxPool AveragePool Resize": "output_size",
    "BatchNormalization InstanceNormalization": "momentum, eps, cudnn_enabled, use_input_stats=true",
    "GroupNormalization LayerNormalization": "N, C, HxW, cudnn_enable*",
    "Gather": "padding_idx, scale_grad_by_freq, sparse",
    "Elu": "alpha, scale, input_scale",
    "Trilu Where Less LessOrEqual Greater GreaterOrEqual": "diagonal, self, other",
    "nnbench.Attention": "dropout_p=0, enable_gqa",
    "nnbench.Case": "has_biases, dropout, train=false",
}
"""For each kind, these arguments follow from the shapes and types, or change nothing in inference."""


def translate(node: Node, arguments: dict[str, Any]) -> None:
    """Takes the arguments by name. An operator that has no such form keeps its own name."""
    original, name = node.kind, node.kind.strip("_")
    given = Fields({key: each for key, each in arguments.items() if each is not None})
    if name in _SAME:
        node.kind = _SAME[name]
        node.inputs = node.inputs[:1] if node.kind in ("Reshape", "Cast") else node.inputs
    elif name in _BINARY:
        _binary(node, _BINARY[name], given)
    elif name in _RENAMED:
        node.kind, keys = _RENAMED[name]
        node.attributes = _DEFAULTS.get(name, {}) | {new: given[old] for old, new in keys.items() if old in given}
    elif (rule := _RULES.get(name)) and node.x.sizes and node.y.sizes is not None:
        rule(node, given)
    if node.kind != original:
        inputs = (key for key, each in arguments.items() if any(isinstance(x, Edge) for x in schema.listed(each)))
        node.notes += ignored(given.unread(", ".join((irrelevant_to(node.kind, _IRRELEVANT), *inputs))))


def _binary(node: Node, kind: str, given: Fields) -> None:
    """`alpha` is a factor on the second operand."""
    x, x2 = (given[key] for key in list(given)[:2])
    alpha = given.get("alpha", 1)
    if not isinstance(x2, Edge):
        x2 *= alpha
    elif alpha == -1:
        kind = "Sub" if kind == "Add" else "Add"
    elif alpha != 1:
        node.notes.append(f"its second operand is not multiplied by alpha={alpha}")
    if mode := given.get("rounding_mode"):
        node.notes.append(f"its quotient is not rounded, and the model has rounding_mode={mode}")
    node.kind, node.inputs = kind, [_operand(each, node.y) for each in (x, x2)]


def _operand(value: Any, like: Edge) -> Edge:
    return value if isinstance(value, Edge) else Edge("", like.dtype, (), constant=True, data=np.array(value or 0))


def _window(node: Node, given: Fields, stride: Any = 1) -> dict[str, Any]:
    def each(key: str, default: Any) -> list[int]:
        return list(np.broadcast_to(given.get(key) or default, len(node.x.shape) - 2).tolist())

    found = {"strides": each("stride", stride), "dilations": each("dilation", 1)}
    if isinstance(padding := given.get("padding"), str):
        return found | {"auto_pad": "SAME_UPPER" if padding == "same" else "VALID"}
    return found | {"pads": each("padding", 0) * 2} | {"kernel_shape": each("kernel_size", 1)}


def _convolution(node: Node, given: Fields) -> None:
    if len(node.x.shape) == len(node.operand(1).shape):  # or it has no batch
        node.kind = "ConvTranspose" if given.get("transposed") or "transpose" in node.kind else "Conv"
        node.attributes = _window(node, given) | {"group": given.get("groups", 1)}


def _has_batch(pool: Node) -> bool:
    return len(pool.x.shape) == 3 + ("2d" in pool.kind) + 2 * ("3d" in pool.kind)


def _pool(node: Node, given: Fields) -> None:
    if _has_batch(node) and "divisor_override" not in given:
        node.kind = "MaxPool" if "max" in node.kind else "AveragePool"
        node.attributes = _window(node, given, given["kernel_size"]) | {"ceil_mode": given.get("ceil_mode")}
        node.attributes["count_include_pad"] = given.get("count_include_pad", True)


def _adaptive_pool(node: Node, given: Fields) -> None:
    pairs = [divmod(size, out) for size, out in zip(node.x.shape[2:], node.y.shape[2:], strict=True)]
    if _has_batch(node) and not any(rest for _, rest in pairs):
        _pool(node, Fields({"kernel_size": [kernel for kernel, _ in pairs]}))


def _addmm(node: Node, given: Fields) -> None:
    node.kind, node.inputs = "Gemm", [given["mat1"], given["mat2"], given["self"]]
    node.attributes = {key: given[key] for key in ("alpha", "beta") if key in given}


def _transpose(node: Node, given: Fields) -> None:
    axes = list(range(len(node.x.shape)))
    first, second = given.get("dim0", 0), given.get("dim1", -1)
    order = [axes[each] for each in given.get("dims", axes)]
    if "dims" not in given:
        order[first], order[second] = order[second], order[first]
    node.kind, node.attributes = "Transpose", {"perm": order}


def _slice(node: Node, given: Fields) -> None:
    node.kind, node.attributes = "Slice", {"axes": [given.get("dim", 0)], "steps": [given.get("step", 1)]}


def _norm(node: Node, given: Fields) -> None:
    node.kind = "RMSNormalization" if (rms := "rms" in node.kind) else "LayerNormalization"
    node.attributes = {
        "axis": -len(given["normalized_shape"]),
        "epsilon": given.get("eps", _RMS_EPSILON if rms else 1e-5),
    }


def _pad(node: Node, given: Fields) -> None:
    """PyTorch lists the two ends of the last axis first."""
    pads = (given["pad"] + [0] * 2 * len(node.x.shape))[: 2 * len(node.x.shape)]
    mode = given.get("mode", "constant").replace("replicate", "edge")
    node.kind = "Pad"
    node.attributes = {"pads": pads[-2::-2] + pads[::-2], "mode": mode, "value": given.get("value", 0)}


def _resize(node: Node, given: Fields) -> None:
    nearest = "nearest" in node.kind
    coords = "asymmetric" if nearest else "align_corners" if given.get("align_corners") else "half_pixel"
    node.kind, node.attributes = "Resize", {"mode": "nearest" if nearest else "linear", "nearest_mode": "floor"}
    node.attributes.update(coordinate_transformation_mode=coords, scales_input=1)
    if all(scales := given.get("scale_factors") or [given.get("scales_h"), given.get("scales_w")]):
        node.attributes["scales"] = [1, 1, *scales]


def _lstm(node: Node, given: Fields) -> None:
    if not given["bidirectional"] and len(given["params"]) == 4 * given["num_layers"]:
        steps, batch = node.x.shape[1::-1] if given["batch_first"] else node.x.shape[:2]
        values = {"batch": batch, "steps": steps, "input_size": node.x.shape[-1], "hidden_size": node.y.shape[-1]}
        case = ["lstm", values | {"layers": given["num_layers"]}]
        if not all(each.producer and "zeros" in each.producer.label for each in given["hx"]):
            node.notes.append("it starts from a zero state, whatever the model's is")
        if given["batch_first"] and min(steps, batch) > 1:
            node.notes.append("its sequences are stored step by step, not batch first")
        node.kind, node.attributes = "nnbench.Case", {"case": json.dumps(case)}


_RULES: dict[str, Callable[[Node, Fields], None]] = {
    "convolution": _convolution,
    **{
        name.format(rank): rule
        for rank in (1, 2, 3)
        for names, rule in (
            (("conv{}d", "conv_transpose{}d"), _convolution),
            (("max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d"), _pool),
            (("adaptive_avg_pool{}d", "adaptive_max_pool{}d"), _adaptive_pool),
        )
        for name in names
    },
    **dict.fromkeys(("permute", "transpose", "t"), _transpose),
    **dict.fromkeys(("layer_norm", "native_layer_norm", "rms_norm"), _norm),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("upsample_nearest2d", "upsample_bilinear2d"), _resize),
    **{"addmm": _addmm, "slice": _slice, "lstm": _lstm},
}
