"""Sound kernels that round in other ways than the reference. The checker must refuse none."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import erf

from benchmarks.mutation.mutants import Kernel, sound
from nnbench.plugin import UserOp
from nnbench.problems.ops import OPS, Op
from nnbench.tensors.tensor import Array

Sum = Callable[[Array], Any]
"""It adds along the last axis, which it keeps."""

SINGLE = np.float32
_LOG2_E = SINGLE(math.log2(math.e))


def _in_lanes(terms: Array) -> Any:
    lanes = np.stack([np.cumsum(terms[..., lane::4], -1)[..., -1] for lane in range(4)], -1)
    return lanes.sum(-1, keepdims=True)


SUMS: dict[str, Sum] = {
    "in order": lambda terms: np.cumsum(terms, -1)[..., -1:],
    "backwards": lambda terms: np.cumsum(terms[..., ::-1], -1)[..., -1:],
    "pairwise": lambda terms: np.ascontiguousarray(terms).sum(-1, keepdims=True),
    "in lanes": _in_lanes,
}


def _fma(a: Any, b: Any, c: Any) -> Any:
    return (np.float64(a) * np.float64(b) + c).astype(SINGLE)


def _product(add: Sum, op: Any, a: Array, b: Array) -> Any:
    return add(a[:, :, None] * b.swapaxes(1, 2)[:, None])


def _fused_product(op: Any, a: Array, b: Array) -> Any:
    y = SINGLE(0)
    for at in range(op.k):
        y = _fma(a[:, :, at, None], b[:, None, at], y)
    return y


def _softmax(add: Sum, op: Any, x: Array) -> Any:
    x = x[..., 0, 0] * SINGLE(op.logit_scale)
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers * (1 / add(powers))


def _softmax_in_base_two(op: Any, x: Array) -> Any:
    factor = _LOG2_E * SINGLE(op.logit_scale)
    powers = np.exp2(_fma(x, factor, -(x.max(1, keepdims=True) * factor)))
    return powers / powers.sum(1, keepdims=True)


def _norm(add: Sum, op: Any, x: Array, scale: Array, bias: Any = 0) -> Any:
    x = x if op.form == "rms" else x - add(x) * SINGLE(1 / op.channels)
    return x / np.sqrt(add(x * x) / op.channels + op.epsilon) * scale + bias


def _welford(op: Any, x: Array, scale: Array, bias: Array) -> Any:
    mean = squares = np.zeros_like(x[:, :1])
    for at in range(op.channels):
        step = x[:, at, None] - mean
        mean = mean + step / (at + 1)
        squares = squares + step * (x[:, at, None] - mean)
    return _fma((x - mean) / np.sqrt(squares / op.channels + op.epsilon), scale, bias)


def _attention(add: Sum, op: Any, q: Array, k: Array, v: Array, mask: Any = 0) -> Any:
    """It rounds the weights to the inputs' type, as flash attention does."""
    logits = add((q * SINGLE(op.factor))[:, :, :, None] * k[:, :, None])[..., 0] + mask
    logits[..., op.hidden(slice(0, op.queries), slice(0, op.key_count))] = -np.inf
    weights = np.exp(logits - np.nan_to_num(logits.max(3, keepdims=True), neginf=0))
    sums = add(_stored(op, weights)[:, :, :, None] * v.swapaxes(2, 3)[:, :, None])[..., 0]
    return sums / np.maximum(add(weights), 1)


def _attention_in_parts(op: Any, q: Array, k: Array, v: Array, mask: Any = 0) -> Any:
    """It weighs each part's average by the part's log-sum-exp, as flash decoding does."""
    logits = q @ k.swapaxes(2, 3) * SINGLE(op.factor) + mask
    logits[..., op.hidden(slice(0, op.queries), slice(0, op.key_count))] = -np.inf
    averages, logs = [], []
    for part, values in zip(np.split(logits, 3, 3), np.split(v, 3, 2), strict=True):
        weights = np.exp(part - (peak := np.nan_to_num(part.max(3, keepdims=True), neginf=0)))
        averages.append(weights @ values / np.maximum(total := weights.sum(3, keepdims=True), 1))
        logs.append(peak + np.log(total))
    whole = np.nan_to_num(np.logaddexp.reduce(logs), neginf=0)
    return (np.exp(logs - whole) * averages).sum(0)


def _reduce(add: Sum, op: Any, x: Array) -> Any:
    return add(x) * SINGLE(1 / x.shape[-1])


def _gelu_by_sigmoid(op: Any, x: Array) -> Any:
    return x / (1 + np.exp(x * _fma(x * x, -0.044715, -1) * SINGLE(math.sqrt(8 / math.pi))))


def _stored(op: Any, values: Array) -> Array:
    return values.astype(op.dtype.numpy).astype(SINGLE)


class Mlp(UserOp):
    def input_shapes(self) -> Any:
        weights = {"shape": (96, 96), "spread": 0.1, "constant": True}
        return {"x": (12, 96), "up": weights, "down": weights}

    def output_shapes(self) -> Any:
        return {"y": (12, 96)}

    def compute(self, x: Array, up: Array, down: Array) -> Any:
        hidden = x @ up
        return hidden / 2 * (1 + erf(hidden / math.sqrt(2))) @ down


def _eager_mlp(op: Any, x: Array, up: Array, down: Array) -> Any:
    hidden = _stored(op, x @ up)
    return _stored(op, hidden / 2 * (1 + erf(hidden * math.sqrt(0.5)))) @ down


class PlainAttention(UserOp):
    def input_shapes(self) -> Any:
        return {"q": (2, 32, 64), "k": (2, 48, 64), "v": (2, 48, 64)}

    def output_shapes(self) -> Any:
        return {"y": (2, 32, 64)}

    def compute(self, q: Array, k: Array, v: Array) -> Any:
        return _weights(q @ k.swapaxes(1, 2) / 8) @ v


def _weights(logits: Array) -> Any:
    powers = np.exp(logits - logits.max(2, keepdims=True))
    return powers / powers.sum(2, keepdims=True)


def _eager_attention(op: Any, q: Array, k: Array, v: Array) -> Any:
    return _stored(op, _weights(_stored(op, q / 8 @ k.swapaxes(1, 2)))) @ v


class Rotary(UserOp):
    def input_shapes(self) -> Any:
        return {"x": (2048, 16)}

    def output_shapes(self) -> Any:
        return {"y": (2048, 16)}

    def compute(self, x: Array) -> Any:
        return _turned(x, np.outer(np.arange(2048), 10000.0 ** (-np.arange(8) / 8)))


def _turned(x: Array, angles: Array) -> Any:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([x[:, :8] * cos - x[:, 8:] * sin, x[:, :8] * sin + x[:, 8:] * cos], 1)


def _single_angles(op: Any, x: Array) -> Any:
    frequencies = np.exp(np.arange(8, dtype=SINGLE) * SINGLE(-math.log(10000) / 8))
    return _turned(x, np.arange(2048, dtype=SINGLE)[:, None] * frequencies)


class Scan(UserOp):
    def input_shapes(self) -> Any:
        return {"x": (2, 4096)}

    def output_shapes(self) -> Any:
        return {"y": (2, 4096)}

    def compute(self, x: Array) -> Any:
        return x.cumsum(1)


def _doubling_scan(op: Any, x: Array) -> Any:
    for step in 2 ** np.arange(12):
        x[:, step:] = x[:, step:] + x[:, :-step]
    return x


class Standardise(UserOp):
    def input_shapes(self) -> Any:
        return {"x": (6, 2000)}

    def output_shapes(self) -> Any:
        return {"y": (6, 2000)}

    def compute(self, x: Array) -> Any:
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def _standardise(add: Sum, op: Any, x: Array) -> Any:
    x = x - add(x) / 2000
    return x / np.sqrt(add(x * x) / 2000 + 1e-5)


class Quantise(UserOp):
    def input_shapes(self) -> Any:
        return {"x": (16, 512)}

    def output_shapes(self) -> Any:
        return {"y": {"shape": (16, 512), "dtype": "int32"}}

    def compute(self, x: Array) -> Any:
        return np.rint(x / (np.maximum(np.abs(x).max(1, keepdims=True), 1e-6) / 127))


def _quantise_by_reciprocal(op: Any, x: Array) -> Any:
    return np.rint(x * (127 / np.maximum(np.abs(x).max(1, keepdims=True), 1e-6)))


def rewrites(dtype: str) -> Iterator[tuple[str, Op, Kernel]]:
    """Yields each with its name and a case. It computes in float32, whatever the type of the tensors."""

    def built_in(name: str, **sizes: Any) -> Op:
        return OPS[name].model_validate(sizes | {"dtype": dtype})

    def own(kind: Any) -> Op:
        op: Op = kind(dtype=dtype)
        return op

    product, layer = built_in("matmul", m=7, n=9, k=1500), built_in("norm", batch=5, channels=1500)
    softmaxes = [built_in("softmax", batch=3, channels=3000, logit_scale=each) for each in (1, 0.3)]
    heads = {"heads": 2, "queries": 9, "keys": 150, "head_size": 32}
    attentions = [built_in("attention", **heads, **{key: True}) for key in ("mask", "causal")]
    summing: list[tuple[Callable[..., Any], Op]] = [
        (_product, product),
        (_norm, layer),
        (_standardise, own(Standardise)),
    ]
    summing += [(_norm, built_in("norm", channels=4000, form="rms"))]
    summing += [(_reduce, built_in("reduce", shape=(4, 9000), axes=1, fn="mean"))]
    summing += [*((_softmax, each) for each in softmaxes), *((_attention, each) for each in attentions)]
    found: list[tuple[str, Op, Kernel]] = [
        (f"summed {order}", op, partial(kernel, add)) for kernel, op in summing for order, add in SUMS.items()
    ]
    found += [("online", each, sound(each.name)) for each in (*softmaxes, *attentions)]
    found += [("in parts", each, _attention_in_parts) for each in attentions]
    found += [("in base two, with FMA", each, _softmax_in_base_two) for each in softmaxes]
    found += [
        ("with FMA", product, _fused_product),
        ("Welford", built_in("norm", batch=5, channels=300), _welford),
        ("by a sigmoid", built_in("elementwise", channels=9000, fn="gelu_tanh"), _gelu_by_sigmoid),
        ("rounded between its steps", own(Mlp), _eager_mlp),
        ("rounded between its steps", own(PlainAttention), _eager_attention),
        ("with float32 angles", own(Rotary), _single_angles),
        ("in order", own(Scan), lambda op, x: x.cumsum(1)),
        ("by doubling", own(Scan), _doubling_scan),
        ("by a reciprocal", own(Quantise), _quantise_by_reciprocal),
    ]
    return ((name, op, partial(_in_float32, kernel)) for name, op, kernel in found)


def _in_float32(kernel: Kernel, op: Op, **inputs: Array) -> Any:
    return kernel(op, **{name: each.astype(SINGLE) for name, each in inputs.items()})
