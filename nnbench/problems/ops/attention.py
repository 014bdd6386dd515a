"""Scaled dot-product attention."""

import math
from collections.abc import Iterator
from itertools import product
from typing import ClassVar

import numpy as np

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.attention_shape import AttentionShape
from nnbench.tensors.array_api import beside, namespace, zeros
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MOST_SCORES = 2**20
"""The reference holds at most this many scores at once."""
_DEVIATIONS, _MERGE_ROUNDINGS = 6.0, 4.0
_LOGIT_ERROR = 0.1
"""Hard inputs stay so small that the bound on a logit's rounding error is about this."""
_OUTLIER, _LARGEST_MASK, _LARGEST_SINK = 2000.0, 250.0, 25.0


class Attention(AttentionShape):
    """softmax(logit_scale * q @ k.T + mask) @ v, for each head. A query that sees no key gives zeros."""

    name = "attention"
    uses_array_api = True
    example: ClassVar = {"heads": 12, "queries": 512, "head_size": 64}

    def terms(self) -> int:
        return self.head_size

    def fewest_terms(self) -> int:
        return 1

    def reference(self, values: Arrays) -> Array:
        y = zeros(self.output().shape, values["q"])
        for place, weights, v in self._weights(self._unpaged(values)):
            y[place] = weights @ v
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self._magnitude(values, y, SUM_ERROR, 0.0)

    def hard_magnitude(self, values: Arrays, y: Array) -> Array:
        """Parts that are merged by their log-sum-exp in float32 have weights that do not quite add up to 1."""
        merging = _MERGE_ROUNDINGS * FLOAT32.unit_roundoff / self.sum_type.unit_roundoff
        return self._magnitude(values, y, SUM_ERROR + self.head_size, merging)

    def staged(self, values: Arrays, y: Array) -> Array:
        """Flash attention rounds the weights to the inputs' type, and those errors are independent."""
        xp, share, values = namespace(y), zeros((*y.shape[:3], 1), y), self._unpaged(values)
        for place, weights, _ in self._weights(values):
            share[place] = _lengths(weights)
        return self._largest_v(values) * xp.clip(_DEVIATIONS / 2 * share, max=1.0)

    def gain(self) -> float:
        return super().gain() * max(1.0, abs(self.factor) * math.sqrt(self.head_size))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        if tensor.name == "mask":
            # A finite mask over all the keys in a window would leave their weights to rounding.
            masks = (-math.inf,) if self.window else (-math.inf, -self.largest_finite())
            return legal._replace(largest=_LARGEST_MASK, row_axes=(3,), outlier=0.0, masks=masks, masks_rows=True)
        if tensor.name == "sinks" or tensor.structured:
            return legal._replace(largest=_LARGEST_SINK)
        room = min(each.largest for each in (self.dtype, self.dtype_of("k")))
        if tensor.name == "v":
            largest = min(room / 2, self.sum_type.largest / self.key_count / self.gain())
            return legal._replace(largest=largest, row_axes=(2,), outlier=0.0)
        bound = (SUM_ERROR + self.head_size) * FLOAT32.unit_roundoff * abs(self.factor) * self.head_size
        product = max(4.0, _LOGIT_ERROR / max(bound, 1e-7))
        outlier = min(
            _OUTLIER / math.sqrt(max(1.0, 8 * abs(self.factor))), math.sqrt(self.sum_type.largest / self.gain())
        )
        largest = min(legal.largest, math.sqrt(product) if together else product, room / 2)
        return legal._replace(largest=largest, row_axes=(3,), outlier=min(outlier, room))

    def _magnitude(self, values: Arrays, y: Array, roundings: float, merging: float) -> Array:
        """An error in a logit is a relative error in its weight, and the weights' sum has as many terms as keys."""
        xp, v = namespace(y), (values := self._unpaged(values))["v"]
        longest = self._by_head(xp.max(_lengths(values["k"]), axis=2, keepdims=True))
        # The usual formulas for tanh bound its absolute error, which the cap multiplies.
        logits = abs(self.factor) * _lengths(values["q"]) * longest + (self.softcap or 0) / 2
        if self.mask:
            logits += xp.nan_to_num(abs(xp.max(values["mask"], axis=3, keepdims=True)), posinf=0.0) + 1
        # However wrong its weights are, y is an average of v, and of a sink's zero.
        highest, lowest = xp.max(v, axis=2, keepdims=True), xp.min(v, axis=2, keepdims=True)
        if self.sinks:
            logits += abs(values["sinks"])[:, None, None]
            highest, lowest = xp.clip(highest, min=0), xp.clip(lowest, max=0)
        weights = xp.clip(logits, max=2 / (roundings * self.sum_type.unit_roundoff))
        summing = abs(y) * (self.key_count + merging * logits) / (SUM_ERROR + self.head_size)
        return self._largest_v(values) + self._by_head(highest - lowest) / 2 * weights + summing

    def _unpaged(self, values: Arrays) -> Arrays:
        """Returns the inputs with each sequence's keys and values in order."""
        if not self.page_size:
            return values
        xp = namespace(values["q"])
        gathered = {name: values[name][xp.astype(values["pages"], xp.int64)].swapaxes(1, 2) for name in "kv"}
        joined = {name: x.reshape(self.batch, self.kv_count, -1, x.shape[-1]) for name, x in gathered.items()}
        return values | {name: each[:, :, : self.key_count] for name, each in joined.items()}

    def _weights(self, values: Arrays) -> Iterator[tuple[tuple[int, int, slice], Array, Array]]:
        """Yields, for a few queries of a head at a time, their place, their weights and the v that those weigh."""
        step, lengths = max(1, min(_MOST_SCORES // self.key_count, 256)), self.lengths_of(values)
        for first, (sequence, length) in product(range(0, self.queries, step), enumerate(lengths)):
            rows = slice(first, min(first + step, self.queries))
            if (keys := self.seen(rows.start, rows.stop, length)).start == keys.stop:
                continue
            hidden = beside(self.hidden(rows, keys, length), values["q"])
            for head in range(self.heads):
                shared = sequence, head // (self.heads // self.kv_count), keys
                logits = (self.factor * values["q"][sequence, head, rows]) @ values["k"][shared].T
                if self.softcap:
                    logits = self.softcap * namespace(logits).tanh(logits / self.softcap)
                if self.mask:
                    logits += values["mask"][sequence, 0, rows, keys]
                logits[hidden] = -np.inf
                sink = values["sinks"][head] if self.sinks else None
                yield (sequence, head, rows), _softmax(logits, sink), values["v"][shared]

    def _largest_v(self, values: Arrays) -> Array:
        return self._by_head(namespace(values["v"]).max(abs(values["v"]), axis=2, keepdims=True))

    def _by_head(self, by_kv_head: Array) -> Array:
        return namespace(by_kv_head).repeat(by_kv_head, self.heads // self.kv_count, axis=1)


def _lengths(vectors: Array) -> Array:
    lengths: Array = namespace(vectors).linalg.vector_norm(vectors, axis=-1, keepdims=True)
    return lengths


def _softmax(logits: Array, sink: Array | None) -> Array:
    """It overwrites the logits. Their largest power is 1, unless the query sees no key."""
    xp = namespace(logits)
    peak = xp.nan_to_num(xp.max(logits, axis=1, keepdims=True), neginf=0.0)
    logits -= peak
    total = xp.clip(xp.exp(logits, out=logits).sum(1, keepdims=True), min=1.0)
    logits /= total if sink is None else total + xp.exp(sink - peak)
    return logits
