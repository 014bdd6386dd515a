"""NumPy's lowerings of attention and the recurrences."""

from itertools import product

import numpy as np

from nnbench.backends.libraries.numpy.steps import Steps, logistic, lowerings
from nnbench.problems import ops
from nnbench.problems.ops.gated_delta import EPSILON
from nnbench.tensors.tensor import Array

_MOST_SCORES = 2**20


@lowerings.register_with("rotary_size")
def _rope(op: ops.Rope, steps: Steps, y: Array, x: Array, cos: Array, sin: Array) -> str:
    first, second = op.halves()
    other = steps.array(*x[..., first].shape)
    if op.rotary_size:
        steps.add(np.copyto, y[..., op.turned :], x[..., op.turned :])
    for own, partner, combine in ((first, second, np.subtract), (second, first, np.add)):
        steps.add(np.multiply, x[..., own], cos[:, None], out=y[..., own])
        steps.add(np.multiply, x[..., partner], sin[:, None], out=other)
        steps.add(combine, y[..., own], other, out=y[..., own])
    return "ufuncs"


@lowerings.register_with(*ops.Attention.features)
def _attention(op: ops.Attention, steps: Steps, y: Array, q: Array, k: Array, v: Array, **more: Array) -> str:
    """The heads that share a head of k go through each product together, a few queries at a time."""
    q, y = (each.reshape(op.batch, op.kv_count, -1, *each.shape[2:]) for each in (q, y))
    sharing = q.shape[2]
    each = max(1, min(op.queries, _MOST_SCORES // (sharing * op.key_count)))
    room = steps.array(sharing * each * op.key_count)

    def cached(cache: Array, sequence: int, head: int, keys: slice) -> Array:
        if not op.page_size:
            return cache[sequence, head, keys]
        pages = more["pages"][sequence, : -(-keys.stop // op.page_size)]
        return np.reshape(cache[pages, head], (-1, cache.shape[3]))[keys]

    def attend(sequence: int, length: int, rows: slice) -> None:
        keys, count = op.seen(rows.start, rows.stop, length), rows.stop - rows.start
        hidden = op.hidden(rows, keys, length) if op.causal or op.window else None
        scores = room[: sharing * count * (keys.stop - keys.start)].reshape(sharing * count, keys.stop - keys.start)
        by_head = scores.reshape(sharing, count, scores.shape[1])
        for head in range(op.kv_count):
            queries = (q[sequence, head, :, rows] * op.factor).reshape(-1, op.head_size)
            np.matmul(queries, cached(k, sequence, head, keys).T, out=scores)
            if op.softcap:
                np.multiply(np.tanh(scores / op.softcap), op.softcap, out=scores)
            if op.mask:
                by_head += more["mask"][sequence, 0, rows, keys]
            if hidden is not None:
                np.copyto(by_head, -np.inf, where=hidden)
            by_head -= (peaks := by_head.max(2, keepdims=True, initial=np.finfo(scores.dtype).min))
            sums = np.exp(scores, out=scores) @ cached(v, sequence, head, keys)
            totals = np.maximum(by_head.sum(2, keepdims=True), 1)  # a query that sees no key has no weights
            if op.sinks:
                totals += np.exp(more["sinks"].reshape(-1, sharing, 1, 1)[head] - peaks)
            y[sequence, head, :, rows] = sums.reshape(sharing, count, -1) / totals

    def attend_to_all() -> None:
        for first, sequence in product(range(0, op.queries, each), enumerate(op.lengths_of(more))):
            attend(*sequence, slice(first, min(first + each, op.queries)))

    steps.add(attend_to_all)
    return "blocks"


@lowerings.register
def _lstm(op: ops.Lstm, steps: Steps, y: Array, x: Array, **weights: Array) -> str:
    size = op.hidden_size
    fed = steps.array(op.steps, op.batch, 4 * size)
    gates, cell = steps.array(op.batch, 4 * size), steps.array(op.batch, size)
    keep_input, keep_output, keep_cell, new = np.split(gates, 4, axis=1)

    def recur(r: Array) -> None:
        cell[...] = 0
        for step in range(op.steps):
            np.add(np.matmul(y[step - 1], r, out=gates) if step else 0, fed[step], out=gates)
            logistic(gates[:, : 3 * size], gates[:, : 3 * size])
            np.multiply(np.tanh(new, out=new), keep_input, out=new)
            np.add(np.multiply(cell, keep_cell, out=cell), new, out=cell)
            np.multiply(np.tanh(cell, out=new), keep_output, out=y[step])

    for layer in range(op.layers):
        steps.once(np.sum, weights[f"bias{layer}"].reshape(2, -1), 0, out=(bias := steps.array(4 * size)))
        rows = (y if layer else x).reshape(op.steps * op.batch, -1)
        steps.add(np.matmul, rows, weights[f"w{layer}"].T, out=fed.reshape(len(rows), -1))
        steps.add(np.add, fed, bias, out=fed)
        steps.add(recur, weights[f"r{layer}"].T)
    return "stepwise"


@lowerings.register
def _gated_delta(
    op: ops.GatedDelta, steps: Steps, y: Array, next_state: Array, q: Array, k: Array, v: Array, **more: Array
) -> str:
    by_key_head = op.batch, op.steps, op.key_head_count, -1, 1
    g, beta = (more[name].reshape(*by_key_head, 1) for name in ("g", "beta"))
    v, y = (each.reshape(*by_key_head, op.value_length) for each in (v, y))
    state = next_state.reshape(op.batch, op.key_head_count, -1, op.head_size, op.value_length)
    change = steps.array(*state.shape)

    def unit(x: Array, length: float) -> Array:
        return np.asarray(x * (length / np.sqrt(np.square(x).sum(3, keepdims=True) + EPSILON)))[:, :, :, None, None]

    def recur() -> None:
        queries, keys, decays = unit(q, op.head_size**-0.5), unit(k, 1), np.exp(g)
        next_state[...] = more["state"]
        for step in range(op.steps):
            np.multiply(state, decays[:, step], out=state)
            missing = beta[:, step] * (v[:, step] - keys[:, step] @ state)
            np.add(state, np.multiply(keys[:, step].mT, missing, out=change), out=state)
            y[:, step] = queries[:, step] @ state

    steps.add(recur)
    return "stepwise"


@lowerings.register
def _selective_scan(
    op: ops.SelectiveScan, steps: Steps, y: Array, next_state: Array, x: Array, dt: Array, **more: Array
) -> str:
    heads = op.groups, op.head_count // op.groups
    x, y, dt = (each.reshape(op.batch, op.steps, *heads, -1, 1) for each in (x, y, dt))
    a, d = (more[name].reshape(*heads, 1, -1) for name in "ad")
    b, c = more["b"][:, :, :, None, None], more["c"][:, :, :, None, :, None]
    state = next_state.reshape(op.batch, *heads, -1, op.d_state)
    change = steps.array(*state.shape)

    def recur() -> None:
        delta = np.logaddexp(dt, 0)
        next_state[...] = more["state"]
        for step in range(op.steps):
            np.multiply(state, np.exp(delta[:, step] * a), out=state)
            np.add(state, np.multiply(delta[:, step] * x[:, step], b[:, step], out=change), out=state)
            y[:, step] = state @ c[:, step]
        np.add(y, d * x, out=y)

    steps.add(recur)
    return "stepwise"
