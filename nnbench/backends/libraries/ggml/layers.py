"""Each op in ggml's operators, as llama.cpp would put it."""

import math
from collections.abc import Callable

import numpy as np

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.libraries.ggml.graph import Graph, Node, OutputNode
from nnbench.problems import ops
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.ops import gated_delta
from nnbench.problems.ops.linear import Linear
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT32
from nnbench.tensors.tensor import Array, Arrays

lowerings = Lowerings[Node]("ggml has no operator for {op}")

_FUNCTIONS = {"gelu": "gelu_erf", "gelu_tanh": "gelu", "hard_sigmoid": "hardsigmoid", "hard_swish": "hardswish"}
_FUNCTIONS |= {"swiglu": "swiglu_split", "geglu": "geglu_erf_split", "geglu_tanh": "geglu_split"}
"""The others have the same name in ggml."""
_FEW_ROWS = 8
_FLAT_STATE_BEFORE = (0, 15)


def _require(condition: object, limit: str) -> None:
    if not condition:
        raise Unsupported(f"ggml {limit}")


def _shaped(*shape: int) -> Callable[[Array], Array]:
    return lambda values: values.reshape(shape)


def _activated(graph: Graph, x: Node, fn: str, slope: float | None) -> Node:
    if fn == "relu6":
        return graph.clamp(graph.relu(x), 0, 6)
    if fn == "leaky_relu":
        return graph.leaky_relu(x, slope, False)
    if fn == "hard_sigmoid" and slope is not None and not math.isclose(slope, 1 / 6, rel_tol=1e-7):
        x = graph.scale(x, 6 * slope)
    return x if fn == "none" else getattr(graph, _FUNCTIONS.get(fn, fn))(x)


def _finished(graph: Graph, op: Weighted, y: Node, *pixels: int) -> Node:
    biased = graph.add(y, graph.operand("bias", _shaped(-1, *pixels))) if op.bias else y
    return _activated(graph, biased, op.activation, op.parameters().get("slope"))


def _require_float32(graph: Graph, op: ops.Op, rows: int) -> None:
    """Only its products with a few rows keep float32 on a GPU."""
    if op.dtype == FLOAT32 and op.math in (STRICT, "tf32") and not graph.on_cpu and rows > _FEW_ROWS:
        raise Unsupported("ggml's GPU kernels round float32 operands to 16 bits; -s math=float16 allows that")


def _weights(graph: Graph, op: Linear, rows: int) -> Node:
    _require_float32(graph, op, 0 if op.w_format else rows)
    _require(not op.scaled_weights, "takes integer weights only in its block formats, such as q4_0")
    return graph.operand("w", dtype=op.dtype_of("w"), own=True)


@lowerings.register
def _dense(graph: Graph, op: ops.Dense) -> Node:
    y = graph.mul_mat(_weights(graph, op, op.batch), graph.operand("x"))
    return _finished(graph, op, graph.summing_in_float32(y, "mul_mat"))


@lowerings.register
def _moe_dense(graph: Graph, op: ops.MoeDense) -> Node:
    x = graph.operand("x", _shaped(op.tokens, 1, op.channels))
    return graph.mul_mat_id(_weights(graph, op, op.tokens), x, graph.operand("ids"))


@lowerings.register
def _matmul(graph: Graph, op: ops.Matmul) -> Node:
    """Both of its operands have the summed axis last."""
    _require_float32(graph, op, op.m * op.matrices)
    a, b = graph.operand("a"), graph.operand("b", dtype=op.dtype)
    a = graph.cont(graph.transpose(a)) if op.transpose_a else a
    b = b if op.transpose_b else graph.cont(graph.transpose(b))
    y = graph.summing_in_float32(graph.mul_mat(b, a), "mul_mat")
    y = y if op.alpha == 1 else graph.scale(y, op.alpha)
    return graph.add(y, graph.scale(graph.operand("c"), op.beta)) if op.beta else y


@lowerings.register_with("value_size", "kv_dtype", "sinks", "softcap")
def _attention(graph: Graph, op: ops.Attention) -> Node:
    """As in llama.cpp, the cache has no keys before every window, and a mask says which of the others a query sees."""
    _require(op.dtype == FLOAT16 or not op.mask, "takes a mask of float16")
    _require(op.factor or not op.softcap, "cannot cap logits that are scaled by 0")
    _require(not op.kv_dtype or op.math == op.kv_dtype, "rounds q to the cache's type; give -s math that type")
    _require_float32(graph, op, _FEW_ROWS + 1)
    seen = op.seen(0, op.queries)

    def mask(inputs: Arrays) -> Array:
        hidden = op.hidden(slice(0, op.queries), seen)[None, None]
        return np.where(hidden, -np.inf, inputs["mask"][..., seen] if op.mask else 0)

    q, k = graph.operand("q"), graph.operand("k", lambda k: k[:, :, seen], op.dtype_of("k"))
    masked = graph.leaf((op.batch if op.mask else 1, 1, op.queries, seen.stop - seen.start), FLOAT16, mask)
    if op.dtype == FLOAT16 and op.math != "float16":
        return _unfused(graph, op, q, k, masked, graph.operand("v", lambda v: v[:, :, seen].swapaxes(2, 3), FLOAT16))
    v, graph.variant = graph.operand("v", lambda v: v[:, :, seen], op.dtype_of("v")), "flash"
    y = graph.flash_attn_ext(q, k, v, masked, op.factor, 0, op.softcap or 0)
    if op.sinks:
        graph.ggml.ggml_flash_attn_ext_add_sinks(y, graph.operand("sinks"))
    graph.results["y"] = OutputNode(y, lambda y: y.reshape(op.batch, op.queries, op.heads, -1).swapaxes(1, 2))
    return graph.summing_in_float32(y, "flash_attn_ext")


def _unfused(graph: Graph, op: ops.Attention, q: Node, k: Node, mask: Node, transposed_v: Node) -> Node:
    graph.variant, graph.note = "unfused", "ggml's flash attention sums in float16; -s math=float16 times that"
    logits = graph.summing_in_float32(graph.mul_mat(k, q), "mul_mat")
    logits = graph.tanh(graph.scale(logits, op.factor / op.softcap)) if op.softcap else logits
    weights = graph.soft_max_ext(logits, mask, op.softcap or op.factor, 0)
    if op.sinks:
        graph.ggml.ggml_soft_max_add_sinks(weights, graph.operand("sinks"))
    return graph.summing_in_float32(graph.mul_mat(transposed_v, weights), "mul_mat")


@lowerings.register
def _softmax(graph: Graph, op: ops.Softmax) -> Node:
    _require(op.channels_last or op.height * op.width == 1, "takes a softmax along the last axis")
    x = graph.operand("x", lambda x: np.moveaxis(x, 1, -1).reshape(-1, op.channels))
    y = graph.soft_max_ext(x, None, op.logit_scale, 0)
    graph.results["y"] = OutputNode(y, lambda y: np.moveaxis(y.reshape(op.batch, op.height, op.width, -1), -1, 1))
    return y


@lowerings.register
def _norm(graph: Graph, op: ops.Norm) -> Node:
    _require(not op.channels_last, "keeps images in NCHW")
    x, by_channel = graph.operand("x"), _shaped(-1, *[1, 1] * op.on_images)
    if op.on_images:
        y = graph.group_norm(x, op.group_count, op.epsilon)
    else:
        y = (graph.rms_norm if op.form == "rms" else graph.norm)(x, op.epsilon)
    y = graph.mul(y, graph.operand("scale", by_channel))
    return y if op.form == "rms" else graph.add(y, graph.operand("bias", by_channel))


@lowerings.register
def _elementwise(graph: Graph, op: ops.Elementwise) -> Node:
    _require(op.fn != "clip", "clips only in place")
    _require(not (op.broadcast and op.fn in _FUNCTIONS), "has no gate that broadcasts")
    flat = op.height * op.width == 1
    _require(flat or not op.channels_last, "keeps images in NCHW")

    def in_rows(x: Array) -> Array:
        """Its threads share out rows, so those are made as long as they can be."""
        return x[:, :, 0, 0] if flat else x

    x = graph.operand("x", in_rows)
    if op.fn == "scale_shift":
        scale, bias = (graph.operand(name, lambda x: in_rows(x.reshape(1, -1, 1, 1))) for name in ("scale", "bias"))
        return graph.add(graph.mul(x, scale), bias)
    if op.binary:
        return getattr(graph, _FUNCTIONS.get(op.fn, op.fn))(x, graph.operand("x2", in_rows))  # type: ignore[no-any-return]
    return _activated(graph, x, op.fn, op.parameters().get("slope"))


def _window(op: ops.Conv | ops.Depthwise | ops.Pool) -> list[int]:
    """Returns the strides, paddings and dilations, each with the width's first."""
    axes = op.axes()[::-1]
    _require(not op.channels_last, "keeps images in NCHW")
    _require(all(each.before == each.after for each in axes), "pads both sides alike")
    return [getattr(each, key) for key in ("stride", "before", "dilation") for each in axes]


@lowerings.register
def _conv(graph: Graph, op: ops.Conv) -> Node:
    _require(op.groups == 1, "has no grouped convolution")
    y = graph.conv_2d_direct(
        graph.operand("w", dtype=op.dtype if op.dtype == FLOAT16 else None), graph.operand("x"), *_window(op)
    )
    return _finished(graph, op, y, 1, 1)


@lowerings.register
def _depthwise(graph: Graph, op: ops.Depthwise) -> Node:
    _require(op.multiplier == 1, "has no depthwise convolution with a multiplier")
    return _finished(graph, op, graph.conv_2d_dw_direct(graph.operand("w"), graph.operand("x"), *_window(op)), 1, 1)


@lowerings.register
def _pool(graph: Graph, op: ops.Pool) -> Node:
    _require(op.dilation == (1, 1) and not op.ceil, "has no pool with dilation or ceil")
    _require(op.mode == "max" or op.count_pad or not any(op.pad), "counts the padding in an average")
    return graph.pool_2d(graph.operand("x"), op.mode == "avg", *op.kernel[::-1], *_window(op)[:4])


@lowerings.register
def _gather(graph: Graph, op: ops.Gather) -> Node:
    _require(op.axis == 0, "looks up only rows")
    table = graph.operand("x", _shaped(op.shape[0], -1), op.dtype)
    return graph.get_rows(table, graph.operand("indices", lambda each: each.astype(np.int32).ravel() % op.shape[0]))


@lowerings.register
def _transpose(graph: Graph, op: ops.Transpose) -> Node:
    """It takes the place to which each axis goes."""
    x, last = graph.operand("x"), len(op.shape) - 1
    places = [last - op.order.index(last - axis) if axis <= last else axis for axis in range(4)]
    return graph.cont(graph.permute(x, *places))


@lowerings.register
def _concat(graph: Graph, op: ops.Concat) -> Node:
    _require(len(op.inputs()) == 2, "joins two tensors at a time")
    return graph.concat(*(graph.operand(each.name) for each in op.inputs()), (-1 - op.axis) % len(op.shape))


@lowerings.register
def _reduce(graph: Graph, op: ops.Reduce) -> Node:
    kept = len(op.shape) - len(op.row_axes)
    _require(op.fn != "max" and min(op.row_axes) == kept, "takes only sums and means, along the last axes")
    return (graph.mean if op.fn == "mean" else graph.sum_rows)(
        graph.operand("x", _shaped(math.prod(op.shape[:kept]), -1))
    )


@lowerings.register
def _cumsum(graph: Graph, op: ops.Cumsum) -> Node:
    _require(op.axis == -1, "takes running sums along the last axis")
    return graph.cumsum(graph.operand("x", _shaped(-1, op.shape[-1])))


@lowerings.register
def _topk(graph: Graph, op: ops.TopK) -> Node:
    """ggml's own top_k leaves its indices in any order, so llama.cpp's routers sort."""
    x = graph.operand("x", _shaped(-1, op.shape[-1]))
    indices = graph.cont(graph.argsort_top_k(x, op.k))
    graph.results["indices"] = OutputNode(indices)
    return graph.get_rows(graph.reshaped(x, math.prod(op.shape[:-1]), op.shape[-1], 1), indices)


@lowerings.register
def _gated_delta(graph: Graph, op: ops.GatedDelta) -> Node:
    """Its heads take the heads of k in turn, and not in runs, and it keeps each state transposed."""
    _require(not op.value_size, "needs keys and values of one size")
    order = np.arange(op.heads).reshape(op.key_head_count, -1).T.ravel()
    back, size = np.argsort(order), op.output().size
    version = tuple(map(int, graph.ggml.ggml_version().split(b".")[:2]))
    held = (op.batch, 1, -1) if version < _FLAT_STATE_BEFORE else op.state.shape
    root = math.sqrt(op.head_size)
    q, k = (graph.scale(graph.rms_norm(graph.operand(x), gated_delta.EPSILON / op.head_size), 1 / root) for x in "qk")
    v = graph.operand("v", lambda v: v[:, :, order])
    g, beta = (graph.operand(name, lambda x: x[:, :, order, None]) for name in ("g", "beta"))
    state = graph.operand("state", lambda x: x[:, order].swapaxes(2, 3).reshape(held))
    both = graph.gated_delta_net(q, k, v, g, beta, state, 1)
    graph.results["y"] = OutputNode(both, lambda x: x[:size].reshape(op.output().shape)[:, :, back])
    graph.results["next_state"] = OutputNode(both, lambda x: x[size:].reshape(op.state.shape)[:, back].swapaxes(2, 3))
    return both


@lowerings.register
def _selective_scan(graph: Graph, op: ops.SelectiveScan) -> Node:
    shape, size = (op.batch, op.steps, op.head_count, op.head_size or 1), op.output().size
    x, state = graph.operand("x", _shaped(*shape)), graph.operand("state", _shaped(op.batch, *shape[2:], op.d_state))
    a, d = (graph.operand(name, _shaped(op.head_count, -1)) for name in "ad")
    sequences = graph.leaf((op.batch,), INT32, lambda _: np.arange(op.batch))
    both = graph.ssm_scan(state, x, graph.operand("dt"), a, graph.operand("b"), graph.operand("c"), sequences, 1)
    graph.results["next_state"] = OutputNode(both, lambda x: x[size:])
    return graph.add(graph.reshaped(graph.view_1d(both, size, 0), *shape), graph.mul(x, d))
