"""ONNX Runtime's attentions and its rotary embedding. Within this module, axes are batch, head, token and element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from nnbench.problems.models.operators.arithmetic import plus
from nnbench.problems.models.operators.registry import MICROSOFT, operator, require
from nnbench.tensors.tensor import Array


@operator(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    require(scale == 1 and not is_packed_batching, "a scale or packed batches")
    half = rotary_embedding_dim // 2 or cos.shape[1]
    heads = x if x.ndim == 4 else _split(x, num_heads or x.shape[2] // (2 * half))
    if positions.ndim < 2:
        positions = positions.item() + np.arange(heads.shape[2])[None]
    y = _rotated(heads, positions, cos[:, :half], sin[:, :half], interleaved)
    return y if x.ndim == 4 else _joined(y)


@operator(MICROSOFT + "MultiHeadAttention")
def multi_head(
    q: Array,
    k: Any = None,
    v: Any = None,
    bias: Array | None = None,
    mask: Array | None = None,
    added: Array | None = None,
    past_k: Array | None = None,
    past_v: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Array, Array, Array]:
    require(v is not None, "packed inputs")
    biases = [None] * 3 if bias is None else np.split(bias, [q.shape[2], 2 * q.shape[2]])
    q, k, v = (x if x.ndim == 4 else _split(plus(x, b), num_heads) for x, b in zip((q, k, v), biases, strict=True))
    past = 0
    if past_k is not None and past_v is not None:
        past, k, v = past_k.shape[2], np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    logits, keys = plus(_logits(q, k, scale), added), np.arange(k.shape[2])
    if mask is not None:
        require(mask.ndim in (2, 3) or mask.shape == (len(q),), f"a mask of shape {mask.shape}")
        seen = keys < mask[:, None] if mask.ndim == 1 else mask > 0
        logits = np.where(seen.reshape(len(q), 1, -1, seen.shape[-1]), logits, logits + mask_filter_value)
    if unidirectional:
        require(past + q.shape[2] == len(keys), "causal cross-attention")
        logits = np.where(keys <= keys[past:, None], logits, -np.inf)
    return _joined(softmax(logits, -1) @ v), k, v


@operator(MICROSOFT + "Attention", also=("num_heads", "mask_filter_value", "scale", "unidirectional"))
def projecting(
    x: Array,
    w: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    added: Array | None = None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> tuple[Array, Array | None]:
    require(not do_rotary and not past_present_share_buffer, "a rotary embedding or a shared cache")
    q, k, v = np.split(plus(x @ w, bias), np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, -1)
    y, k, v = multi_head(q, k, v, None, mask, added, *(() if past is None else past), **attributes)
    return y, np.stack([k, v]) if k.shape == v.shape else None


@operator(MICROSOFT + "GroupQueryAttention")
def grouped(
    q: Array,
    k: Any,
    v: Any,
    past_k: Array | None,
    past_v: Array | None,
    last_keys: Array,
    total: Array,
    cos: Any = None,
    sin: Any = None,
    positions: Array | None = None,
    added: Array | None = None,
    sinks: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Array, Array, Array]:
    require(causal, "no causal mask")
    if k is None:
        q, k, v = np.split(_split(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = _split(q, num_heads), _split(k, kv_num_heads), _split(v, kv_num_heads)
    tokens, lengths, keys = q.shape[2], last_keys.reshape(-1, 1) + 1, np.arange(total.item())
    places = np.maximum(0, lengths - tokens) + np.arange(tokens)  # a first prompt may be padded on its right
    if do_rotary:
        q, k = (_rotated(x, places if positions is None else positions, cos, sin, rotary_interleaved) for x in (q, k))
    caches = _cached(past_k, k, places, len(keys)), _cached(past_v, v, places, len(keys))
    k, v = (each[:, :, : len(keys)].repeat(num_heads // kv_num_heads, 1) for each in caches)
    logits = _logits(q, k, scale)
    logits = softcap * np.tanh(logits / softcap) if softcap else logits
    logits = plus(logits, None if added is None else added[..., : len(keys)])
    behind = places[:, None, :, None] - keys
    seen = (behind >= 0) & (keys < lengths[..., None, None]) & ((local_window_size < 0) | (behind < local_window_size))
    sink = (0.0 if smooth_softmax == 1 else -np.inf) if sinks is None else sinks[:, None, None]
    logits = np.concatenate([np.where(seen, logits, -np.inf), np.full((*q.shape[:3], 1), sink, q.dtype)], -1)
    return _joined(softmax(logits, -1)[..., :-1] @ v), *caches


def _cached(past: Array | None, new: Array, places: Array, total: int) -> Array:
    cache = np.zeros((*new.shape[:2], total if past is None else max(total, past.shape[2]), new.shape[3]), new.dtype)
    for row, start in enumerate(places[:, 0]):
        if past is not None:
            cache[row, :, :start] = past[row, :, :start]
        cache[row, :, start : start + new.shape[2]] = new[row]
    return cache


def _logits(q: Array, k: Array, scale: float) -> Any:
    return q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)


def _rotated(x: Array, positions: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    half, y = cos.shape[1], x.copy()
    cos, sin = cos[positions][:, None], sin[positions][:, None]
    a, b = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., b] * cos + x[..., a] * sin
    return y


def _split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _joined(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)
