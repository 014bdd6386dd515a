"""ONNX's attention, and ONNX Runtime's operators for language models, as nodes that state their own case."""

import math
from collections.abc import Mapping
from typing import Any

from onnx import TensorProto

from nnbench.importers.mapping.graph import Edge
from nnbench.importers.onnx.steps import Steps

Given = list[Edge | None]


def lower(kind: str, steps: Steps, names: list[str], edges: Mapping[str, Edge]) -> bool:
    """False if it is another operator, or one that no case can stand for."""
    given: Given = [edges[name] if name else None for name in names] + [None] * 12
    names = names + [""] * 12
    if kind not in _LOWERINGS or not (x := given[0]) or not x.sizes:
        return False
    if any(each.sizes is None for each in given if each):
        return False
    return _LOWERINGS[kind](steps, names, given, x) is not False


def _sizes(edge: Edge | None) -> tuple[int, ...]:
    if not edge or not edge.sizes:
        raise ValueError("an input that it needs is missing")
    return edge.sizes


def _attention(steps: Steps, inputs: list[str], x: Edge, y: tuple[int, ...], **values: Any) -> None:
    attributes = steps.attributes
    values["causal"] = bool(values["causal"]) and 1 < values["queries"] <= values["keys"]
    if (window := attributes.get("local_window_size", -1)) > 0:
        values |= {"window": window, "causal": True}
    if (scale := attributes.get("scale")) and not math.isclose(scale, values["head_size"] ** -0.5, rel_tol=1e-6):
        values["logit_scale"] = float(f"{scale:.7g}")
    notes = ["its logits are not capped"] * bool(attributes.get("softcap"))
    if attributes.get("do_rotary"):
        for heads in (values["heads"], values.get("kv_heads", values["heads"])):
            sizes = {"batch": values["batch"], "heads": heads, "steps": values["queries"]}
            turned = sizes | {"head_size": values["head_size"]}
            steps.case("rope", inputs[:1], x, tuple(turned.values()), turned | {"interleaved": _interleaved(steps)})
    steps.case("attention", inputs, x, y, values, notes)


def _interleaved(steps: Steps) -> bool:
    return bool(steps.attributes.get("interleaved") or steps.attributes.get("rotary_interleaved"))


def _standard(steps: Steps, names: list[str], given: Given, x: Edge) -> bool | None:
    q, k, v, attributes = x.shape, _sizes(given[1]), _sizes(given[2]), steps.attributes
    heads, kv_heads = (q[1], k[1]) if len(q) == 4 else (attributes["q_num_heads"], attributes["kv_num_heads"])
    past = _sizes(given[4])[2] if given[4] else 0
    if k[-1] != v[-1] or any(steps.outputs[3:]) or (attributes.get("is_causal") and q[-2] != k[-2]):
        return False
    for cache, new, present in zip(names[4:6], names[1:3], steps.outputs[1:3], strict=False):
        if cache and present and len(q) == 4:
            steps.add("Concat", cache, new, axis=2)
            steps.nodes[-1].output[0] = present
    sizes = {"batch": q[0], "heads": heads, "kv_heads": kv_heads, "queries": q[-2], "keys": past + k[-2]}
    size = q[-1] if len(q) == 4 else q[-1] // heads
    _attention(steps, names[:3], x, q, **sizes, head_size=size, causal=attributes.get("is_causal"), mask=bool(given[3]))
    return None


def _projecting(steps: Steps, names: list[str], given: Given, x: Edge) -> bool | None:
    """It makes its own queries, keys and values. QAttention does that from 8 bits."""
    quantised, (batch, queries, _), hidden = x.dtype.endswith("int8"), x.shape, _sizes(given[1])[1] // 3
    if len(set(steps.attributes.get("qkv_hidden_sizes", ()))) > 1:
        return False
    if quantised:
        joined, x = _integer_product(steps, names[0], names[1], names[6], names[7], names[4]), Edge("", "float32")
    else:
        joined = steps.add("MatMul", *names[:2])
    joined = steps.add("Add", joined, names[2]) if names[2] else joined
    mask, past = (given[5], given[8]) if quantised else (given[3] or given[5], given[4])
    heads, keys = steps.attributes["num_heads"], queries + (_sizes(past)[3] if past else 0)
    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys, "head_size": hidden // heads}
    causal = steps.attributes.get("unidirectional")
    _attention(steps, [joined], x, (batch, queries, hidden), **sizes, causal=causal, mask=bool(mask))
    return None


def _multi_head(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    q, heads = x.shape, steps.attributes["num_heads"]
    size, k = q[-1] if len(q) == 5 else q[-1] // heads, _sizes(given[1] or x)
    keys = k[2 if len(k) == 4 else 1] + (_sizes(given[6])[2] if given[6] else 0)
    sizes = {"batch": q[0], "heads": heads, "queries": q[1], "keys": keys, "head_size": size}
    causal, mask = steps.attributes.get("unidirectional"), bool(given[4] or given[5])
    _attention(steps, names[:3], x, (*q[:2], heads * size), **sizes, causal=causal, mask=mask)


def _grouped(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    (batch, queries, width), heads, kv_heads = x.shape, steps.attributes["num_heads"], steps.attributes["kv_num_heads"]
    size, keys = (
        width // (heads if given[1] else heads + 2 * kv_heads),
        queries + (_sizes(given[3])[2] if given[3] else 0),
    )
    sizes = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "queries": queries, "keys": keys, "head_size": size}
    _attention(steps, names[:3], x, (batch, queries, heads * size), **sizes, causal=True)


def _rope(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    shape, halves = x.shape, _sizes(given[2])[-1]  # the third input is a cosine or a sine in both versions
    heads = shape[1] if len(shape) == 4 else steps.attributes.get("num_heads") or shape[-1] // (2 * halves)
    size = math.prod(shape) // (shape[0] * heads * shape[-2])
    values = {"batch": shape[0], "heads": heads, "steps": shape[-2], "head_size": size}
    notes = ["it turns the whole head, and the model a part"] * (size != 2 * halves)
    steps.case("rope", names[:1], x, shape, values | {"interleaved": _interleaved(steps)}, notes)


def _few_bits(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    y = steps.stated("MatMulNBits", names[:4], x, (*x.shape[:-1], steps.attributes["N"]), **steps.attributes)
    if names[5]:
        steps.add("Add", y, names[5])


def _integer_product(steps: Steps, a: str, b: str, a_zero: str, b_zero: str, scale: str) -> str:
    sums = steps.add("MatMulInteger", a, b, a_zero, b_zero)
    return steps.add("Mul", steps.add("Cast", sums, to=TensorProto.FLOAT), scale)


def _dynamic_product(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    stored = steps.add("DynamicQuantizeLinear", names[0])
    steps.nodes[-1].output.extend([f"{stored} scale", f"{stored} zero point"])
    y = _integer_product(steps, stored, names[1], f"{stored} zero point", names[3], names[2])
    if names[4]:
        steps.add("Add", y, names[4])


def _to_float(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    y = _integer_product(steps, names[0], names[1], names[4], names[5], names[3])
    if names[6]:
        steps.add("Add", y, names[6])


def _embedding(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    total = steps.add("Gather", names[2], names[0])
    for table in filter(None, names[3:5]):  # positions and segments are looked up as often as words are
        total = steps.add("Add", total, steps.add("Gather", table, names[0]))
    steps.add("LayerNormalization", total, *names[5:7], epsilon=steps.attributes.get("epsilon", 1e-12))


def _quantised_lstm(steps: Steps, names: list[str], given: Given, x: Edge) -> None:
    w, r = (
        steps.add("Transpose", steps.add("Cast", each, to=TensorProto.FLOAT), perm=[0, 2, 1]) for each in names[1:3]
    )
    steps.add("LSTM", names[0], w, r, *names[3:8], **steps.attributes)
    steps.nodes[-1].output.extend(steps.outputs[1:])


_LOWERINGS = {
    "Attention": _standard,
    "RotaryEmbedding": _rope,
    "com.microsoft.Attention": _projecting,
    "com.microsoft.QAttention": _projecting,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.GroupQueryAttention": _grouped,
    "com.microsoft.RotaryEmbedding": _rope,
    "com.microsoft.MatMulNBits": _few_bits,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_product,
    "com.microsoft.MatMulIntegerToFloat": _to_float,
    "com.microsoft.EmbedLayerNormalization": _embedding,
    "com.microsoft.DynamicQuantizeLSTM": _quantised_lstm,
}
