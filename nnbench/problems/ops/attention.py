"""Scaled dot-product attention."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import Op
from nnbench.problems.unread import InputMask
from nnbench.support import schema
from nnbench.support.schema import Conflict, Flag, Size
from nnbench.tensors.array_api import beside, namespace, zeros
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MOST_SCORES = 2**20
"""The reference holds at most this many scores at once."""
_DEVIATIONS, _MERGE_ROUNDINGS = 6.0, 4.0
_LOGIT_ERROR = 0.1
"""Hard inputs stay so small that the bound on a logit's rounding error is about this."""
_OUTLIER, _LARGEST_MASK = 2000.0, 250.0
MOST_HEAD_SIZE = 1024


class Attention(Op):
    """softmax(logit_scale * q @ k.T + mask) @ v, for each head. A query that sees no key gives zeros."""

    name = "attention"
    uses_array_api = True
    example: ClassVar = {"heads": 12, "queries": 512, "head_size": 64}
    axis_names = ("sequence", "head", "query", "column")
    multiplies = True
    choices: ClassVar = {
        "heads": (1, 1, 2, 3, 4, 8),
        "kv_heads": (1, 1, 2, 3),
        "keys": (1, 7, 16, 31, 33, 64, 65, 129, 257, 1025),
        "head_size": (1, 3, 4, 8, 12, 16, 17, 32, 48, 64, 80, 128),
        "window": (0, 0, 0, 1, 5, 16, 40),
        "logit_scale": (None, None, 1.0, -0.3),
    }

    batch: Size = Field(1, description="sequences")
    heads: Size = Field(description="heads of q")
    kv_heads: Size | None = Field(None, description="heads of k and v, each shared by neighbouring heads of q (heads)")
    queries: Size = Field(description="rows of q")
    keys: Size | None = Field(None, description="rows of k and v (queries)")
    head_size: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, MOST_HEAD_SIZE))] = Field(
        description="elements in a row"
    )
    causal: Flag = Field(False, description="query i sees the keys up to its own place, i + keys - queries")
    window: Annotated[int, BeforeValidator(lambda value: schema.integer(value))] = Field(
        0, description="a query sees only the keys less than this far from its own place; 0 for all"
    )
    mask: Flag = Field(False, description="add a mask to the logits")
    logit_scale: Annotated[float | None, schema.optional(schema.number)] = Field(
        None, description="factor on the products (1 over the root of head_size)"
    )

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        placed = sizes["causal"] or sizes["window"]
        keys = max(sizes["keys"], sizes["queries"]) if placed else sizes["keys"]
        return {"heads": sizes["heads"] + -sizes["heads"] % sizes["kv_heads"], "keys": keys}

    @property
    def key_count(self) -> int:
        return self.keys or self.queries

    @property
    def kv_count(self) -> int:
        return self.kv_heads or self.heads

    @property
    def factor(self) -> float:
        return self.head_size**-0.5 if self.logit_scale is None else self.logit_scale

    @property
    def reach(self) -> tuple[int, int]:
        """Query i sees the keys from i plus the first, to just before i plus the second, as far as there are any."""
        place, window = self.key_count - self.queries, self.window or self.key_count + self.queries
        return place - window + 1, place + (1 if self.causal else window)

    def implied(self) -> dict[str, Any]:
        return {"kv_heads": self.heads, "keys": self.queries, "logit_scale": self.head_size**-0.5}

    def inputs(self) -> list[Tensor]:
        kv = (self.tensor(name, self.batch, self.kv_count, self.key_count, self.head_size) for name in "kv")
        masks = [self.tensor("mask", self.batch, 1, self.queries, self.key_count)] if self.mask else []
        return [self.tensor("q", *self.output().shape), *kv, *masks]

    def weights(self) -> list[Tensor]:
        """Keys and values that outnumber the queries are a cache from earlier steps."""
        return [each for each in self.inputs() if each.name in ("k", "v") and self.key_count > self.queries]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.heads, self.queries, self.head_size)

    def cuts(self) -> list[Cut]:
        each = self.heads // self.kv_count
        fewer = Cut(
            self.kv_count,
            dict.fromkeys("qkvy", 1),
            lambda n: self.model_copy(update={"kv_heads": n, "heads": n * each}),
        )
        return [self.cut("batch", q=0, k=0, v=0, mask=0, y=0), fewer]

    def seen(self, first: int, end: int) -> slice:
        """Returns the keys that some query from `first` to before `end` sees."""
        return slice(max(0, first + self.reach[0]), min(self.key_count, end - 1 + self.reach[1]))

    def hidden(self, queries: slice, keys: slice) -> Array:
        distance = np.arange(keys.start, keys.stop) - np.arange(queries.start, queries.stop)[:, None]
        return np.asarray((distance < self.reach[0]) | (distance >= self.reach[1]))

    def terms(self) -> int:
        return self.head_size

    def fewest_terms(self) -> int:
        return 1

    def flops(self) -> int:
        """Counts only the keys that each query sees."""
        low, high = self.reach
        pairs = self._pairs_before(high) - self._pairs_before(low)
        return 4 * self.batch * self.heads * pairs * self.head_size

    def bytes_moved(self) -> int:
        seen, k = self.seen(0, self.queries), self.inputs()[1]
        return super().bytes_moved() - 2 * k.nbytes * int(seen.start) // self.key_count

    def reference(self, values: Arrays) -> Array:
        y = zeros(self.output().shape, values["q"])
        for (sequence, head, rows), weights, v in self._weights(values):
            y[sequence, head, rows] = weights @ v / _total(weights)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self._magnitude(values, y, SUM_ERROR, 0.0)

    def hard_magnitude(self, values: Arrays, y: Array) -> Array:
        """Parts that are merged by their log-sum-exp in float32 have weights that do not quite add up to 1."""
        merging = _MERGE_ROUNDINGS * FLOAT32.unit_roundoff / self.sum_type.unit_roundoff
        return self._magnitude(values, y, SUM_ERROR + self.head_size, merging)

    def staged(self, values: Arrays, y: Array) -> Array:
        """Flash attention rounds the weights to the inputs' type, and those errors are independent."""
        xp, share = namespace(y), zeros((*y.shape[:3], 1), y)
        for place, weights, _ in self._weights(values):
            share[place] = _lengths(weights) / _total(weights)
        return self._largest_v(values) * xp.clip(_DEVIATIONS / 2 * share, max=1.0)

    def gain(self) -> float:
        return super().gain() * max(1.0, abs(self.factor) * math.sqrt(self.head_size))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        if tensor.name == "mask":
            # A finite mask over all the keys in a window would leave their weights to rounding.
            masks = (-math.inf,) if self.window else (-math.inf, -self.largest_finite())
            return legal._replace(largest=_LARGEST_MASK, row_axes=(3,), outlier=0.0, masks=masks, masks_rows=True)
        if tensor.name == "v":
            largest = min(self.dtype.largest / 2, self.sum_type.largest / self.key_count / self.gain())
            return legal._replace(largest=largest, row_axes=(2,), outlier=0.0)
        bound = (SUM_ERROR + self.head_size) * FLOAT32.unit_roundoff * abs(self.factor) * self.head_size
        product = max(4.0, _LOGIT_ERROR / max(bound, 1e-7))
        outlier = min(
            _OUTLIER / math.sqrt(max(1.0, 8 * abs(self.factor))), math.sqrt(self.sum_type.largest / self.gain())
        )
        largest = min(legal.largest, math.sqrt(product) if together else product)
        return legal._replace(largest=largest, row_axes=(3,), outlier=outlier)

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        """A cache may have freed the keys that lie before every window."""
        before = np.arange(self.key_count)[:, None] < self.seen(0, self.queries).start
        return [("k", before), ("v", before)]

    def _magnitude(self, values: Arrays, y: Array, roundings: float, merging: float) -> Array:
        """An error in a logit is a relative error in its weight, and the weights' sum has as many terms as keys."""
        xp, v = namespace(y), values["v"]
        longest = self._by_head(xp.max(_lengths(values["k"]), axis=2, keepdims=True))
        logits = abs(self.factor) * _lengths(values["q"]) * longest
        if self.mask:
            logits += xp.nan_to_num(abs(xp.max(values["mask"], axis=3, keepdims=True)), posinf=0.0) + 1
        # However wrong its weights are, y is an average of v.
        weights = xp.clip(logits, max=2 / (roundings * self.sum_type.unit_roundoff))
        reach = self._by_head(xp.max(v, axis=2, keepdims=True) - xp.min(v, axis=2, keepdims=True)) / 2
        summing = abs(y) * (self.key_count + merging * logits) / (SUM_ERROR + self.head_size)
        return self._largest_v(values) + reach * weights + summing

    def _weights(self, values: Arrays) -> Iterator[tuple[tuple[int, int, slice], Array, Array]]:
        """Yields, for a few queries of a head at a time, their place, their undivided weights and the v they weigh."""
        xp, step = namespace(values["q"]), max(1, min(_MOST_SCORES // self.key_count, 256))
        for first in range(0, self.queries, step):
            rows = slice(first, min(first + step, self.queries))
            hidden = beside(self.hidden(rows, keys := self.seen(rows.start, rows.stop)), values["q"])
            for sequence, head in np.ndindex(self.batch, self.heads):
                shared = sequence, head // (self.heads // self.kv_count), keys
                logits = (self.factor * values["q"][sequence, head, rows]) @ values["k"][shared].T
                if self.mask:
                    logits += values["mask"][sequence, 0, rows, keys]
                logits[hidden] = -np.inf
                logits -= xp.nan_to_num(xp.max(logits, axis=1, keepdims=True), neginf=0.0)
                yield (sequence, head, rows), xp.exp(logits, out=logits), values["v"][shared]

    def _largest_v(self, values: Arrays) -> Array:
        return self._by_head(namespace(values["v"]).max(abs(values["v"]), axis=2, keepdims=True))

    def _by_head(self, by_kv_head: Array) -> Array:
        return namespace(by_kv_head).repeat(by_kv_head, self.heads // self.kv_count, axis=1)

    def _pairs_before(self, offset: int) -> int:
        """Returns how many pairs of a query i and a key j have j < i + offset."""

        def up_to(end: int) -> int:
            rising = min(max(end, 0), self.key_count)
            return rising * (rising - 1) // 2 + max(end - self.key_count, 0) * self.key_count

        return up_to(offset + self.queries) - up_to(offset)

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        self.unset(**self.implied())
        self.require_divides("kv_heads", "heads")
        if (self.causal or self.window) and self.key_count < self.queries:
            raise Conflict("with causal or a window, there must be at least as many keys as queries", "keys", "queries")
        return self


def _lengths(vectors: Array) -> Array:
    lengths: Array = namespace(vectors).linalg.vector_norm(vectors, axis=-1, keepdims=True)
    return lengths


def _total(weights: Array) -> Array:
    """The largest weight is 1, unless the query sees no key."""
    return namespace(weights).clip(weights.sum(1, keepdims=True), min=1.0)
