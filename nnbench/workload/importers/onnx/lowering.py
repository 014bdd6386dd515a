"""Rewrites quantised and fused operators, ONNX Runtime's own among them, as the plain nodes that they stand for."""

from collections.abc import Mapping
from typing import Any

from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from nnbench.workload.importers.fields import ignored
from nnbench.workload.importers.mapping.graph import Edge
from nnbench.workload.importers.onnx import fused
from nnbench.workload.importers.onnx.constants import ELEMENTS
from nnbench.workload.importers.onnx.decomposition import Decomposition

OWN_OPSET = "nnbench_opset"
"""This attribute of a lowered node overrules the model's version."""
_ATTENTION_OPSET = 23
_QUANTISED = {
    **{f"QLinear{kind}": kind for kind in ("Conv", "MatMul", "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax")},
    **{f"QLinear{kind}": kind for kind in ("AveragePool", "GlobalAveragePool", "Concat")},
    "QGemm": "Gemm",
}
_RENAMED = {
    "SimplifiedLayerNormalization": "RMSNormalization",
    "SkipLayerNormalization": "LayerNormalization",
    "SkipSimplifiedLayerNormalization": "RMSNormalization",
}


def lower(node: NodeProto, edges: Mapping[str, Edge]) -> Decomposition | None:
    """Gives None if the node stays as it is."""
    kind, own = node.op_type, node.domain == "com.microsoft"
    if not own and (node.domain not in ("", "ai.onnx") or kind not in (*fused.LOWERINGS, *_QUANTISED, *_RENAMED)):
        return None
    steps = Decomposition(node, edges)
    if entry := fused.LOWERINGS.get(f"{node.domain}.{kind}" if own else kind):
        rewrite, irrelevant = entry
        known = all(edges[name].sizes is not None for name in node.input if name)
        if known and (x := steps.edge(0)) and x.sizes and rewrite(steps, x) is not False:
            return steps.finish(irrelevant)
        return None if own or kind != "Attention" else _defined(node, edges)
    attributes = steps.attributes
    if attributes.pop("channels_last", 0) or attributes.get("transBatchA") or attributes.get("transBatchB"):
        return None
    if kind in _QUANTISED:
        _quantised(steps, _QUANTISED[kind], len(node.input))
    elif kind in ("QuantizeLinear", "DequantizeLinear"):
        steps.add(kind, *steps.inputs(0, 1, 2), **attributes)
    elif kind in ("Gelu", "BiasGelu", "FastGelu"):
        x_name, bias = steps.inputs(0, 1)
        approximate = "tanh" if kind == "FastGelu" else "none"
        steps.add("Gelu", steps.add("Add", x_name, bias) if bias else x_name, approximate=approximate)
    elif kind == "QuickGelu":
        steps.add("Swish", steps.input(0), alpha=attributes.get("alpha", 1.702))
    elif kind in ("FusedConv", "FusedGemm"):
        _activated(steps, kind.removeprefix("Fused"))
    elif kind == "FusedMatMul":
        flips = zip(given := steps.inputs(0, 1), (attributes.get("transA"), attributes.get("transB")), strict=True)
        operands = (steps.transposed(name, edges[name]) if flip else name for name, flip in flips)
        steps.add("Mul", steps.add("MatMul", *operands), steps.number(attributes.get("alpha", 1), edges[given[0]]))
    elif kind in _RENAMED:
        _norm(steps, kind)
    else:
        return None
    return steps.finish()


def _defined(node: NodeProto, edges: Mapping[str, Edge]) -> Decomposition | None:
    """Returns the nodes that ONNX defines the operator by."""
    if edges[node.input[0]].dtype not in ("float32", "float16") or any(node.input[6:]):  # later versions' inputs
        return None
    kinds = [
        helper.make_tensor_type_proto(ELEMENTS[edges[name].dtype], edges[name].sizes) if name else TypeProto()
        for name in node.input
    ]
    schema: Any = defs.get_schema(node.op_type, _ATTENTION_OPSET)
    try:
        body = schema.get_context_dependent_function(node.SerializeToString(), [k.SerializeToString() for k in kinds])
    except RuntimeError:
        return None
    function = FunctionProto.FromString(body)
    outer = dict(zip(function.input, node.input, strict=False)) | dict(zip(function.output, node.output, strict=False))
    for step in function.node:
        step.name = node.name
        for names in (step.input, step.output):
            names[:] = [name and (outer.get(name) or f"{node.output[0]} {name}") for name in names]
    steps = Decomposition(node, edges)
    steps.nodes += function.node
    steps.notes += ignored(steps.attributes.unread(", ".join((*schema.attributes, "*_window_size=-1"))))
    return steps


def _quantised(steps: Decomposition, kind: str, count: int) -> None:
    """Each operand comes with its scale and zero point."""
    if kind == "Concat":
        result, operands, bias = steps.inputs(0, 1), steps.inputs(*range(2, count)), ""
    elif kind == "Gemm":
        operands, bias, result = steps.inputs(*range(6)), steps.input(6), steps.inputs(7, 8)
    else:
        end = 6 if kind in ("Conv", "MatMul", "Add", "Mul") else 3
        operands, result = steps.inputs(*range(end)), steps.inputs(end, end + 1)
        bias = steps.input(end + 2) if kind == "Conv" else ""
    real = [steps.add("DequantizeLinear", *operands[at : at + 3]) for at in range(0, len(operands), 3)]
    if bias:
        real.append(steps.add("Cast", bias, to=TensorProto.FLOAT))
    attributes = dict(steps.attributes)
    if kind == "Softmax":  # it has the meaning of its own opset, whatever the model's is, and another default axis
        attributes = {"axis": -1, OWN_OPSET: attributes.pop("opset", 13)} | attributes
    y = steps.add(kind, *real, **attributes)
    if result[0]:
        steps.add("QuantizeLinear", y, *result)


def _activated(steps: Decomposition, kind: str) -> None:
    attributes = steps.attributes
    activation, listed = attributes.pop("activation", b"").decode(), attributes.pop("activation_params", [])
    y = steps.add(kind, *steps.inputs(0, 1, 2), **{key: attributes[key] for key in attributes if "activ" not in key})
    if steps.input(3):
        y = steps.add("Add", y, steps.input(3))
    if activation == "Clip":
        steps.add(activation, y, *(steps.number(bound, Edge("", "float32")) for bound in listed))
    elif activation:
        names = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}.get(activation, ())
        given = {name: attributes[f"activation_{name}"] for name in names if f"activation_{name}" in attributes}
        steps.add(activation, y, **dict(zip(names, listed, strict=False)) | given)


def _norm(steps: Decomposition, fused_kind: str) -> None:
    kind, x, skips = _RENAMED[fused_kind], steps.input(0), fused_kind.startswith("Skip")
    first = 2 if skips else 1
    end = first + (2 if kind == "LayerNormalization" else 1)
    if skips:
        for term in filter(None, steps.inputs(end, 1)):
            x = steps.add("Add", x, term)
        if steps.output(3):
            x = steps.nodes[-1].output[0] = steps.output(3)
    attributes = {"epsilon": 1e-12 if skips else 1e-5} | dict(steps.attributes)
    steps.add(kind, x, *steps.inputs(*range(first, end)), **attributes)
