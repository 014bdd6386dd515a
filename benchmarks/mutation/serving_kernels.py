"""Sound kernels for the ops and forms that language models and volumes need, written as those of `kernels` are."""

from typing import Any

import numpy as np

from nnbench.tensors.tensor import Array

TILE = 8


def half(blocks: Array, at: int) -> Any:
    return blocks[:, at : at + 2].copy().view(np.float16).astype(np.float32)


def nibbles(data: Array) -> Any:
    return np.hstack([data % 16, data // 16]).astype(np.int32)


def small_floats(codes: Array) -> Any:
    exponent, fraction = codes // 2 % 4, codes % 2
    size = np.where(exponent > 0, (2 + fraction) * 2.0 ** (exponent - 2), fraction * 0.5)
    return np.where(codes >= 8, -size, size).astype(np.float32)


def k_quants(blocks: Array, bits: int) -> Any:
    fields, parts = blocks[:, 4:16].astype(np.int32), []
    for sub in range(8):
        if sub < 4:
            scale, least = fields[:, sub] % 64, fields[:, sub + 4] % 64
        else:
            scale = fields[:, sub + 4] % 16 + fields[:, sub - 4] // 64 * 16
            least = fields[:, sub + 4] // 16 + fields[:, sub] // 64 * 16
        codes = blocks[:, -128:][:, sub // 2 * 32 :][:, :32] // 16 ** (sub % 2) % 16
        if bits == 5:
            codes += blocks[:, 16:48] // 2**sub % 2 * 16
        parts.append(half(blocks, 0) * scale[:, None] * codes - half(blocks, 2) * least[:, None])
    return np.hstack(parts)


def decoded(name: str, blocks: Array) -> Any:
    if name == "q4_0":
        return half(blocks, 0) * (nibbles(blocks[:, 2:]) - 8)
    if name == "q8_0":
        return half(blocks, 0) * blocks[:, 2:].view(np.int8)
    if name == "q6_k":
        low = np.hstack([nibbles(blocks[:, :64]), nibbles(blocks[:, 64:128])])
        high = np.hstack([blocks[:, 128 + part // 4 * 32 :][:, :32] // 4 ** (part % 4) % 4 for part in range(8)])
        return half(blocks, 208) * blocks[:, 192:208].view(np.int8).repeat(16, 1) * (low + high * 16 - 32)
    if name == "mxfp4":
        return 2.0 ** (blocks[:, :1].astype(np.int32) - 127) * small_floats(nibbles(blocks[:, 1:]))
    if name == "nvfp4":
        power, fraction = np.divmod(blocks[:, :4].astype(np.int32), 8)
        scales = np.where(power > 0, 8 + fraction, 2 * fraction) * 2.0 ** (power - 10)
        return scales.reshape(-1, 1) * small_floats(nibbles(blocks[:, 4:].reshape(-1, 8)))
    return k_quants(blocks, int(name[1]))


def blocked_dense(op: Any, x: Array, w: Array) -> Any:
    weights = decoded(op.w_dtype, w.reshape(-1, op.w_dtype.block_bytes))
    return x @ weights.reshape(op.out_channels, op.channels).astype(x.dtype).T


def scaled_dense(op: Any, x: Array, w: Array, x_scales: Array, w_scales: Array) -> Any:
    y, squares = np.zeros((op.batch, op.out_channels), x_scales.dtype), np.arange(op.out_channels) // op.scale_block
    for run in range(op.channels // op.scale_block):
        terms = slice(run * op.scale_block, (run + 1) * op.scale_block)
        sums = x[:, terms].astype(y.dtype) @ w[:, terms].astype(y.dtype).T
        y += sums * x_scales[:, run, None] * w_scales[squares, run]
    return y


def moe_dense(op: Any, x: Array, w: Array, ids: Array) -> Any:
    order, counts = np.argsort(ids, None), np.bincount(ids.ravel(), minlength=op.experts)
    y, first = np.zeros((op.tokens * op.top_k, op.out_channels), x.dtype), 0
    for expert in range(op.experts):
        end = first + counts[expert]
        for row in range(first, end, TILE):
            rows = order[row : min(row + TILE, end)]
            y[rows] = x[rows // op.top_k] @ w[expert].T
        first = end
    return y


def paged_attention(op: Any, q: Array, k: Array, v: Array, lengths: Array, pages: Array, sinks: Array) -> Any:
    y, heads = np.zeros(op.output().shape, q.dtype), np.arange(op.heads) // (op.heads // op.kv_count)
    for sequence in range(op.batch):
        length = lengths[sequence]
        peak, total = sinks[:, None, None], np.ones_like(y[0, ..., :1])
        places = np.arange(op.queries)[:, None] + length - op.queries
        for first in range(0, length, op.page_size):
            page, used = pages[sequence, first // op.page_size], min(op.page_size, length - first)
            logits = q[sequence] @ k[page, heads, :used].astype(q.dtype).swapaxes(1, 2) * op.factor
            logits = op.softcap * np.tanh(logits / op.softcap)
            logits = np.where(first + np.arange(used) > places, -np.inf, logits)
            higher = np.maximum(peak, logits.max(2, keepdims=True))
            weights, shrink = np.exp(logits - higher), np.exp(peak - higher)
            total = total * shrink + weights.sum(2, keepdims=True)
            y[sequence] = y[sequence] * shrink + weights @ v[page, heads, :used].astype(q.dtype)
            peak = higher
        y[sequence] /= total
    return y


def topk(op: Any, x: Array) -> Any:
    rows, indices = np.arange(len(x)), np.zeros((len(x), op.k), np.int32)
    taken = np.zeros(x.shape, bool)
    for rank in range(op.k):
        best = np.where(taken, -np.inf, x).max(1, keepdims=True)
        indices[:, rank] = ((x >= best) & ~taken).argmax(1)
        taken[rows, indices[:, rank]] = True
    return {"y": x[rows[:, None], indices], "indices": indices}


def cumsum(op: Any, x: Array) -> Any:
    y, carry = np.zeros_like(x), np.zeros_like(x[:, :1])
    for first in range(0, x.shape[1], TILE):
        sums = x[:, first : first + TILE].cumsum(1)
        y[:, first : first + TILE] = carry + sums
        carry += sums[:, -1:]
    return y


def gated_delta(op: Any, q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array) -> Any:
    y, heads = np.zeros_like(v), np.arange(op.heads) // (op.heads // op.key_head_count)
    q = q / np.sqrt((q * q).sum(3, keepdims=True) + 1e-6) / op.head_size**0.5
    k = k / np.sqrt((k * k).sum(3, keepdims=True) + 1e-6)
    for step in range(op.steps):
        key = k[:, step, heads, :, None]
        state = state * np.exp(g[:, step, :, None, None])
        change = (v[:, step] - (state * key).sum(2)) * beta[:, step, :, None]
        state += key * change[:, :, None]
        y[:, step] = (state * q[:, step, heads, :, None]).sum(2)
    return {"y": y, "next_state": state}


def selective_scan(op: Any, x: Array, dt: Array, a: Array, b: Array, c: Array, d: Array, state: Array) -> Any:
    heads = np.arange(op.channels) // (op.head_size or 1)
    y, groups = np.zeros_like(x), np.arange(op.channels) // (op.channels // op.groups)
    for step in range(op.steps):
        delta = (np.maximum(dt[:, step], 0) + np.log1p(np.exp(-np.abs(dt[:, step]))))[:, heads, None]
        state = state * np.exp(delta * a[heads].reshape(op.channels, -1))
        state += delta * x[:, step, :, None] * b[:, step, groups]
        y[:, step] = (state * c[:, step, groups]).sum(2) + d[heads] * x[:, step]
    return {"y": y, "next_state": state}


def volume_window(op: Any, x: Array, tap: tuple[int, ...], outside: float) -> Any:
    for axis in range(3):
        places = np.arange(op.out_size[axis]) * op.stride[axis] + tap[axis] * op.dilation[axis] - op.pad[axis]
        inside = (places >= 0) & (places < op.in_size[axis])
        seen = np.moveaxis(x, 2 + axis, -1)[..., np.clip(places, 0, op.in_size[axis] - 1)]
        x = np.moveaxis(np.where(inside, seen, outside), -1, 2 + axis)
    return x


def volume_conv(op: Any, x: Array, w: Array) -> Any:
    y = np.zeros(op.output().shape, x.dtype)
    for tap in np.ndindex(op.kernel):
        y += np.einsum("oc,ncdhw->nodhw", w[(..., *tap)], volume_window(op, x, tap, 0.0))
    return y


def volume_pool(op: Any, x: Array) -> Any:
    y = np.full(op.output().shape, -np.inf, x.dtype)
    for tap in np.ndindex(op.kernel):
        y = np.maximum(y, volume_window(op, x, tap, -np.inf))
    return y
