"""Rewrites quantised and fused operators, ONNX Runtime's own among them, as the plain nodes that they stand for."""

from collections.abc import Mapping
from typing import Any

from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from nnbench.importers.mapping.graph import Edge
from nnbench.importers.onnx import fused
from nnbench.importers.onnx.constants import ELEMENTS
from nnbench.importers.onnx.steps import Steps

OWN_OPSET = "nnbench_opset"
"""An attribute of a lowered node, which overrules the model's version."""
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


def lower(node: NodeProto, edges: Mapping[str, Edge]) -> list[NodeProto]:
    """Empty if the node stays as it is."""
    if node.domain not in ("", "ai.onnx", "com.microsoft"):
        return []
    steps, own = Steps(node), node.domain.startswith("com")
    if fused.lower(f"{node.domain}.{node.op_type}" if own else node.op_type, steps, list(node.input), edges):
        steps.nodes[-1].output[0] = node.output[0]
        written = {name for each in steps.nodes for name in each.output}
        steps.nodes[-1].output.extend(name for name in node.output if name and name not in written)
        return steps.nodes
    if not own and node.op_type == "Attention":
        return _defined(node, edges)
    if not own and node.op_type not in (*_QUANTISED, *_RENAMED):
        return []
    kind, given, attributes = node.op_type, list(node.input), steps.attributes
    if attributes.pop("channels_last", 0) or attributes.get("transBatchA") or attributes.get("transBatchB"):
        return []
    if kind in _QUANTISED:
        _quantised(steps, _QUANTISED[kind], given)
    elif kind in ("QuantizeLinear", "DequantizeLinear"):
        steps.add(kind, *given, **attributes)
    elif kind in ("Gelu", "BiasGelu", "FastGelu"):
        x = steps.add("Add", *given) if any(given[1:]) else given[0]
        steps.add("Gelu", x, approximate="tanh" if kind == "FastGelu" else "none")
    elif kind == "QuickGelu":
        steps.add("Swish", given[0], alpha=attributes.get("alpha", 1.702))
    elif kind in ("FusedConv", "FusedGemm"):
        _activated(steps, kind.removeprefix("Fused"), given)
    elif kind == "FusedMatMul":
        flips = zip(given, (attributes.get("transA"), attributes.get("transB")), strict=True)
        operands = (steps.turned(name, edges[name]) if flip else name for name, flip in flips)
        steps.add("Mul", steps.add("MatMul", *operands), steps.number(attributes.get("alpha", 1), edges[given[0]]))
    elif kind in _RENAMED:
        _norm(steps, node, given)
    else:
        return []
    steps.nodes[-1].output[0] = node.output[0]
    return steps.nodes


def _defined(node: NodeProto, edges: Mapping[str, Edge]) -> list[NodeProto]:
    """The nodes that ONNX defines the operator by."""
    if edges[node.input[0]].dtype not in ("float32", "float16") or any(node.input[6:]):  # later versions' inputs
        return []
    kinds = [
        helper.make_tensor_type_proto(ELEMENTS[edges[name].dtype], edges[name].sizes) if name else TypeProto()
        for name in node.input
    ]
    schema: Any = defs.get_schema(node.op_type, _ATTENTION_OPSET)
    try:
        body = schema.get_context_dependent_function(node.SerializeToString(), [k.SerializeToString() for k in kinds])
    except RuntimeError:
        return []
    function = FunctionProto.FromString(body)
    outer = dict(zip(function.input, node.input, strict=False)) | dict(zip(function.output, node.output, strict=False))
    for step in function.node:
        step.name = node.name
        for names in (step.input, step.output):
            names[:] = [name and (outer.get(name) or f"{node.output[0]} {name}") for name in names]
    return list(function.node)


def _quantised(steps: Steps, kind: str, given: list[str]) -> None:
    """Each operand comes with its scale and zero point."""
    given += [""] * 9
    if kind == "Concat":
        result, operands, bias = given[:2], [name for name in given[2:] if name], ""
    elif kind == "Gemm":
        operands, bias, result = given[:6], given[6], given[7:9]
    else:
        end = 6 if kind in ("Conv", "MatMul", "Add", "Mul") else 3
        operands, result, bias = given[:end], given[end : end + 2], given[end + 2]
    real = [steps.add("DequantizeLinear", *operands[at : at + 3]) for at in range(0, len(operands), 3)]
    if bias:
        real.append(steps.add("Cast", bias, to=TensorProto.FLOAT))
    if kind == "Softmax":  # it has the meaning of its own opset, whatever the model's is, and another default axis
        steps.attributes = {"axis": steps.attributes.get("axis", -1), OWN_OPSET: steps.attributes.get("opset", 13)}
    y = steps.add(kind, *real, **steps.attributes)
    if result[0]:
        steps.add("QuantizeLinear", y, *result)


def _activated(steps: Steps, kind: str, given: list[str]) -> None:
    activation = steps.attributes.pop("activation", b"").decode()
    bounds = steps.attributes.get("activation_params", [])
    own = {key: value for key, value in steps.attributes.items() if not key.startswith("activation_")}
    y = steps.add(kind, *given[:3], **own)
    if any(given[3:]):
        y = steps.add("Add", y, given[3])
    if activation:
        like = Edge("", "float32")
        steps.add(activation, y, *(steps.number(bound, like) for bound in bounds if activation == "Clip"))


def _norm(steps: Steps, node: NodeProto, given: list[str]) -> None:
    kind, x, constants = _RENAMED[node.op_type], given[0], given[1:]
    attributes = {"epsilon": 1e-5} | steps.attributes
    if node.op_type.startswith("Skip"):
        count = 2 if kind == "LayerNormalization" else 1
        constants, attributes = given[2 : 2 + count], {"epsilon": 1e-12} | steps.attributes
        for term in filter(None, (*given[2 + count :], given[1])):
            x = steps.add("Add", x, term)
        if any(node.output[3:]):
            x = steps.nodes[-1].output[0] = node.output[3]
    steps.add(kind, x, *constants, **attributes)
