"""ONNX's attention, and ONNX Runtime's operators for language models, as nodes that state their own case."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

from nnbench.problems.ops import Attention
from nnbench.workload.importers.mapping.attention import add_mask
from nnbench.workload.importers.mapping.findings import shortest
from nnbench.workload.importers.mapping.graph import Edge
from nnbench.workload.importers.mapping.specs import OpSpec, logit_scale
from nnbench.workload.importers.onnx.decomposition import Decomposition


def _attention(
    steps: Decomposition, inputs: list[str], x: Edge, y: tuple[int, ...], masks: Sequence[Edge | None], **values: Any
) -> None:
    spec, attributes = OpSpec(Attention, values), steps.attributes
    if values["queries"] > values["keys"] and (values["causal"] or "window" in values):
        spec.approximate("every query sees every key, since there are fewer keys than queries")
        values.pop("window", 0)
    values["causal"] = bool(values["causal"]) and (1 < values["queries"] <= values["keys"] or "window" in values)
    if scale := attributes.get("scale"):
        values["logit_scale"] = logit_scale(scale, values["head_size"])
    if cap := attributes.get("softcap"):
        values["softcap"] = shortest(cap)
    for mask in filter(None, masks):
        add_mask(spec, mask)
    steps.notes += dict.fromkeys(reason for _, reason in spec.notes)
    steps.case("attention", inputs, x, y, values)


def _add_rope(
    steps: Decomposition, x: Edge, batch: int, heads: Sequence[int], tokens: int, size: int, turned: int
) -> None:
    """Adds the rotary embedding that an attention gives to the first `turned` elements of its queries and keys."""
    for number in heads:
        sizes = {"batch": batch, "heads": number, "steps": tokens, "head_size": size}
        interleaved = bool(steps.attributes.get("rotary_interleaved"))
        steps.case(
            "rope",
            steps.inputs(0),
            x,
            tuple(sizes.values()),
            sizes | {"interleaved": interleaved, "rotary_size": turned},
        )


def _standard(steps: Decomposition, x: Edge) -> bool | None:
    q, k, v, attributes = x.shape, steps.shape(1), steps.shape(2), steps.attributes
    heads, kv_heads = attributes.get("q_num_heads"), attributes.get("kv_num_heads")
    heads, kv_heads = (q[1], k[1]) if len(q) == 4 else (heads, kv_heads)
    if not heads or not kv_heads:
        raise ValueError("q_num_heads or kv_num_heads is missing")
    past = steps.shape(4)[2] if steps.edge(4) else 0
    causal, window = _reach(steps)
    ends_at_last_key = q[-2] == k[-2] or steps.input(6)
    if steps.output(3) or ((causal or window) and not ends_at_last_key):
        return False
    if steps.input(6):
        steps.notes.append("every sequence has all the keys, whatever its nonpad_kv_seqlen")
    for cache, new, present in zip(steps.inputs(4, 5), steps.inputs(1, 2), map(steps.output, (1, 2)), strict=True):
        if cache and present and len(q) == 4:
            steps.add("Concat", cache, new, axis=2)
            steps.nodes[-1].output[0] = present
    sizes = {"batch": q[0], "heads": heads, "kv_heads": kv_heads, "queries": q[-2], "keys": past + k[-2]}
    sizes |= {"head_size": q[-1] if len(q) == 4 else q[-1] // heads} | ({"window": window} if window else {})
    sizes["value_size"] = v[-1] if len(q) == 4 else v[-1] // kv_heads
    y = *q[:-1], sizes["value_size"] * (1 if len(q) == 4 else heads)
    _attention(steps, steps.inputs(0, 1, 2), x, y, [steps.edge(3)], **sizes, causal=causal)
    return None


def _reach(steps: Decomposition) -> tuple[bool, int]:
    """Gives `causal` and `window`. ONNX counts the keys on each side of a query's own, and -1 is all of them."""
    left, right = (steps.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if steps.attributes.get("is_causal") or right == 0:
        return True, max(0, left + 1)
    if left != right:
        steps.notes.append(f"its window is the same on both sides, and the model's is {left} left and {right} right")
    return False, (left + right) // 2 + 1 if min(left, right) >= 0 else 0


def _projecting(steps: Decomposition, x: Edge) -> bool | None:
    """It makes its own queries, keys and values. QAttention does that from 8 bits."""
    quantised, (batch, queries, _), hidden = x.dtype.endswith("int8"), x.shape, steps.shape(1)[1] // 3
    if len(set(steps.attributes.get("qkv_hidden_sizes", ()))) > 1:
        return False
    if quantised:
        joined, x = _integer_product(steps, *steps.inputs(0, 1, 6, 7, 4)), Edge("", "float32")
    else:
        joined = steps.add("MatMul", *steps.inputs(0, 1))
    joined = steps.add("Add", joined, bias) if (bias := steps.input(2)) else joined
    masks, past = ([steps.edge(5)], 8) if quantised else ([steps.edge(3), steps.edge(5)], 4)
    heads, keys = steps.attributes["num_heads"], queries + (steps.shape(past)[3] if steps.edge(past) else 0)
    if steps.attributes.get("do_rotary"):
        turned = steps.attributes.get("rotary_embedding_dim", 0)
        _add_rope(steps, x, batch, (heads, heads), queries, hidden // heads, turned)
    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys, "head_size": hidden // heads}
    causal = steps.attributes.get("unidirectional")
    _attention(steps, [joined], x, (batch, queries, hidden), masks, **sizes, causal=causal)
    return None


def _multi_head(steps: Decomposition, x: Edge) -> None:
    q, heads = x.shape, steps.attributes["num_heads"]
    size, k = q[-1] if len(q) == 5 else q[-1] // heads, steps.shape(1) if steps.edge(1) else q
    keys = k[2 if len(k) == 4 else 1] + (steps.shape(6)[2] if steps.edge(6) else 0)
    v = steps.shape(2) if steps.edge(2) else (heads * size,)
    y = (*q[:2], v[-1] * (heads if len(v) == 4 else 1))
    sizes = {"batch": q[0], "heads": heads, "queries": q[1], "keys": keys, "head_size": size}
    sizes["value_size"] = y[-1] // heads
    causal, masks = steps.attributes.get("unidirectional"), [steps.edge(4), steps.edge(5)]
    _attention(steps, steps.inputs(0, 1, 2), x, y, masks, **sizes, causal=causal)


def _grouped(steps: Decomposition, x: Edge) -> None:
    (batch, queries, width), attributes = x.shape, steps.attributes
    heads, kv_heads, cache = attributes["num_heads"], attributes["kv_num_heads"], steps.edge(3)
    size = width // (heads if steps.edge(1) else heads + 2 * kv_heads)
    keys = (steps.shape(1)[1] if steps.edge(1) else queries) + (steps.shape(3)[2] if cache else 0)
    if (total := steps.edge(6)) and total.scalar:  # the cache may have room for more
        keys = min(keys, int(total.scalar))
    for side, index, number in (("q", 14, heads), ("k", 15, kv_heads)):
        epsilon = attributes.get(f"{side}_norm_epsilon", attributes.get("qk_norm_epsilon", 1e-6))
        if steps.input(index):
            rows = {"batch": batch * queries * number, "channels": size}
            values = rows | {"form": "rms", "epsilon": shortest(epsilon)}
            steps.case("norm", steps.inputs(0), x, tuple(rows.values()), values)
    if attributes.get("do_rotary"):
        _add_rope(steps, x, batch, (heads, kv_heads), queries, size, 2 * steps.shape(7)[-1] if steps.edge(7) else 0)
    bits, schemes = attributes.get("kv_cache_bit_width"), {attributes.get(f"{kv}_quant_type", b"NONE") for kv in "kv"}
    if schemes != {b"NONE"} or (cache and cache.dtype != x.dtype):
        stored = cache.dtype if cache and bits != 4 else f"quantised to {bits or 8} bits"
        steps.notes.append(f"its KV cache is {x.dtype}, and the model's is {stored}")
    sizes = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "queries": queries, "keys": keys, "head_size": size}
    sizes |= {"window": window} if (window := attributes.get("local_window_size", -1)) > 0 else {}
    sizes |= {"sinks": any([steps.input(11), attributes.get("smooth_softmax", 0) == 1])}
    y, causal = (batch, queries, heads * size), attributes.get("causal", 1)
    _attention(steps, steps.inputs(0, 1, 2), x, y, [steps.edge(10)], **sizes, causal=causal)


def _rope(steps: Decomposition, x: Edge) -> None:
    shape, attributes = x.shape, steps.attributes
    rotated = attributes.get("rotary_embedding_dim") or 2 * steps.shape(2)[-1]  # a cosine or a sine in both versions
    heads = attributes.get("num_heads")
    heads = shape[1] if len(shape) == 4 else heads or shape[-1] // rotated
    size = math.prod(shape) // (shape[0] * heads * shape[-2])
    values = {"batch": shape[0], "heads": heads, "steps": shape[-2], "head_size": size}
    values["rotary_size"] = rotated
    steps.case("rope", steps.inputs(0), x, shape, values | {"interleaved": bool(attributes.get("interleaved"))})


def _matmul_nbits(steps: Decomposition, x: Edge) -> None:
    sizes = (*x.shape[:-1], steps.attributes["N"])
    _add_bias(steps, steps.with_shape("MatMulNBits", steps.inputs(0, 1, 2, 3), x, sizes, **steps.attributes), 5)


def _add_bias(steps: Decomposition, y: str, index: int) -> None:
    if bias := steps.input(index):
        steps.add("Add", y, bias)


def _integer_product(steps: Decomposition, a: str, b: str, a_zero: str, b_zero: str, scale: str) -> str:
    sums = steps.add("MatMulInteger", a, b, a_zero, b_zero)
    return steps.add("Mul", steps.add("Cast", sums, to=TensorProto.FLOAT), scale)


def _dynamic_product(steps: Decomposition, x: Edge) -> None:
    stored = steps.add("DynamicQuantizeLinear", steps.input(0))
    steps.nodes[-1].output.extend([f"{stored} scale", f"{stored} zero point"])
    _add_bias(steps, _integer_product(steps, stored, steps.input(1), f"{stored} zero point", *steps.inputs(3, 2)), 4)


def _to_float(steps: Decomposition, x: Edge) -> None:
    _add_bias(steps, _integer_product(steps, *steps.inputs(0, 1, 4, 5, 3)), 6)


def _embedding(steps: Decomposition, x: Edge) -> None:
    total = steps.add("Gather", *steps.inputs(2, 0))
    for table in filter(None, steps.inputs(3, 4)):  # positions and segments are looked up as often as words are
        total = steps.add("Add", total, steps.add("Gather", table, steps.input(0)))
    steps.add("LayerNormalization", total, *steps.inputs(5, 6), epsilon=steps.attributes.get("epsilon", 1e-12))


def _quantised_lstm(steps: Decomposition, x: Edge) -> None:
    floats = (steps.add("Cast", each, to=TensorProto.FLOAT) for each in steps.inputs(1, 2))
    w, r = (steps.add("Transpose", each, perm=[0, 2, 1]) for each in floats)
    steps.add("LSTM", steps.input(0), w, r, *steps.inputs(3, 4, 5, 6, 7), **steps.attributes)
    steps.nodes[-1].output.extend(map(steps.output, (1, 2)))


_PROJECTING = "mask_filter_value, past_present_share_buffer=0, rotary_embedding_dim, output 1"
LOWERINGS: dict[str, tuple[Callable[[Decomposition, Edge], bool | None], str]] = {
    "Attention": (_standard, "qk_matmul_output_mode, softmax_precision=1"),
    "RotaryEmbedding": (_rope, "input [123]"),
    "com.microsoft.Attention": (_projecting, _PROJECTING),
    "com.microsoft.QAttention": (_projecting, f"{_PROJECTING}, input 3"),
    "com.microsoft.MultiHeadAttention": (_multi_head, "mask_filter_value, input 7, output [12]"),
    "com.microsoft.GroupQueryAttention": (
        _grouped,
        "rotary_interleaved, qk_output=0, sliding_window_cache=0, input [45789], input 1[23], output [12]",
    ),
    "com.microsoft.RotaryEmbedding": (_rope, "scale=1, is_packed_batching=0, input [123]"),
    "com.microsoft.MatMulNBits": (_matmul_nbits, ""),
    "com.microsoft.DynamicQuantizeMatMul": (_dynamic_product, ""),
    "com.microsoft.MatMulIntegerToFloat": (_to_float, "input 2"),
    "com.microsoft.EmbedLayerNormalization": (_embedding, "mask_index_type, input [178], output [12]"),
    "com.microsoft.DynamicQuantizeLSTM": (_quantised_lstm, "input [89], input 1[01]"),
}
"""Each function returns False if no case can stand for the node. Beside it is what it need not read: scales, tables and
places that a case generates, the caches that the node hands on, and values that change nothing."""
