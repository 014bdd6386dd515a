"""Attention's parameters and tensors, and which keys each query sees."""

import math
from collections import Counter
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.base import Op
from nnbench.problems.unread import InputMask
from nnbench.support import schema
from nnbench.support.schema import Conflict, Flag, OptionalFlag, OptionalSize, Size
from nnbench.tensors.array_api import on_host
from nnbench.tensors.dtypes import INT32, DType, OptionalType
from nnbench.tensors.tensor import Array, Arrays, Tensor

MOST_HEAD_SIZE = 1024
HeadSize = Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, MOST_HEAD_SIZE))]

_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_PASSES, _MOST_RAGGED = 3, 2**16


class AttentionShape(Op):
    axis_names = ("sequence", "head", "query", "column")
    multiplies = True
    features = ("value_size", "ragged", "page_size", "kv_dtype", "sinks", "softcap")
    choices: ClassVar = {
        "heads": (1, 1, 2, 3, 4, 8),
        "kv_heads": (1, 1, 2, 3),
        "keys": (1, 7, 16, 31, 33, 64, 65, 129, 257, 1025),
        "head_size": (1, 3, 4, 8, 12, 16, 17, 32, 48, 64, 80, 128),
        "window": (0, 0, 0, 1, 5, 16, 40),
        "logit_scale": (None, None, 1.0, -0.3),
        "value_size": (*[None] * 8, 3, 16, 40),
        "ragged": (None, None, None, True),
        "page_size": (*[None] * 8, 1, 5, 16),
        "kv_dtype": (*[None] * 9, "float16", "float8_e4m3"),
        "sinks": (*[None] * 5, True),
        "softcap": (*[None] * 9, 2.0, 50.0),
    }

    batch: Size = Field(1, description="sequences")
    heads: Size = Field(description="heads of q")
    kv_heads: Size | None = Field(None, description="heads of k and v, each shared by neighbouring heads of q (heads)")
    queries: Size = Field(description="rows of q")
    keys: Size | None = Field(None, description="rows of k and v (queries)")
    head_size: HeadSize = Field(description="elements in a row")
    causal: Flag = Field(False, description="query i sees the keys up to its own place, i + keys - queries")
    window: Annotated[int, BeforeValidator(lambda value: schema.integer(value))] = Field(
        0, description="a query sees only the keys less than this far from its own place; 0 for all"
    )
    mask: Flag = Field(False, description="add a mask to the logits")
    logit_scale: Annotated[float | None, schema.optional(schema.number)] = Field(
        None, description="factor on the products (1 over the root of head_size)"
    )
    value_size: HeadSize | None = Field(None, description="elements in a row of v and of y (head_size)")
    ragged: OptionalFlag = Field(None, description="each sequence has its own number of keys, up to keys")
    page_size: OptionalSize = Field(None, description="k and v lie in pages of so many keys; 0 for no pages")
    kv_dtype: OptionalType = Field(None, description="a float type for k and v, if it is not that of q")
    sinks: OptionalFlag = Field(None, description="each head has one more logit, whose value is zero")
    softcap: Annotated[float | None, schema.optional(lambda value: schema.number(value, 0, 1e4) or None)] = Field(
        None, description="a logit becomes softcap * tanh(logit / softcap), before the mask; 0 for none"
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
    def value_length(self) -> int:
        return self.value_size or self.head_size

    @property
    def page_count(self) -> int:
        """It counts the pages of one sequence. Without a page size, each sequence is one page."""
        return -(-self.key_count // (self.page_size or self.key_count))

    @property
    def factor(self) -> float:
        return self.head_size**-0.5 if self.logit_scale is None else self.logit_scale

    def implied(self) -> dict[str, Any]:
        return {"kv_heads": self.heads, "keys": self.queries, "logit_scale": self.head_size**-0.5}

    def dtype_of(self, name: str) -> DType:
        return self.kv_dtype if self.kv_dtype and name in ("k", "v") else super().dtype_of(name)

    def unsupported_reason(self) -> str:
        if self.kv_dtype and not self.kv_dtype.is_float:
            return f"attention has no cache of {self.kv_dtype}; kv_dtype must be a float type"
        return super().unsupported_reason()

    def inputs(self) -> list[Tensor]:
        cache = (pages := self.batch * self.page_count), self.kv_count, self.page_size or self.key_count
        further = {
            self.tensor("mask", self.batch, 1, self.queries, self.key_count): self.mask,
            Tensor("lengths", (self.batch,), INT32, bounds=(0, self.key_count), structured=True): self.ragged,
            Tensor(
                "pages", (self.batch, self.page_count), INT32, bounds=(0, pages - 1), structured=True
            ): self.page_size,
            self.tensor("sinks", self.heads, constant=True, spread=3.0): self.sinks,
        }
        q = self.tensor("q", self.batch, self.heads, self.queries, self.head_size)
        k, v = self.tensor("k", *cache, self.head_size), self.tensor("v", *cache, self.value_length)
        return [q, k, v, *filter(further.get, further)]

    def weights(self) -> list[Tensor]:
        """Keys and values that outnumber the queries are a cache from earlier steps."""
        return [each for each in self.inputs() if each.name in ("k", "v") and self.key_count > self.queries]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.heads, self.queries, self.value_length)

    def cuts(self) -> list[Cut]:
        """Any sequence may have any page."""
        each = self.heads // self.kv_count
        fewer = Cut(
            self.kv_count,
            dict.fromkeys("qkvy", 1) | {"sinks": 0},
            lambda n: self.model_copy(update={"kv_heads": n, "heads": n * each}),
        )
        cache = {"pages": 0} if self.page_size else {"k": 0, "v": 0}
        return [self.cut("batch", q=0, mask=0, lengths=0, y=0, **cache), fewer]

    def timed_lengths(self) -> list[int]:
        """They are spread evenly from the queries' number to the keys'. No seed changes them, or the time."""
        spread = (self.key_count - min(self.queries, self.key_count) + 1) * bool(self.ragged)
        return [self.key_count - int(at * _GOLDEN % 1 * spread) for at in range(self.batch)]

    def own_inputs(self, seed: int) -> Arrays:
        random = np.random.default_rng(seed)
        own = {"lengths": random.permutation(self.timed_lengths())} if self.ragged else {}
        if self.page_size:
            own["pages"] = random.permutation(self.batch * self.page_count).reshape(self.batch, -1)
        return {name: each.astype(np.int32) for name, each in own.items()}

    def hard_indices(self) -> dict[str, Arrays]:
        found, own, edge = dict[str, Arrays](), self.own_inputs(0), self.page_size or 32
        if self.page_size:
            own["pages"] = np.arange(own["pages"].size, dtype=np.int32)[::-1].reshape(self.batch, -1)
            found["pages in reverse order"] = own
        wanted = self.key_count // 2 + 1, 0, edge + 1, 1, edge, self.queries - 1, self.key_count - 1, edge - 1
        lengths = list(dict.fromkeys(min(each, self.key_count) for each in wanted)) if self.ragged else []
        for first in range(0, len(lengths), self.batch)[:_MOST_PASSES]:
            some = lengths[first : first + self.batch]
            text = f"sequences of {', '.join(map(str, some))} keys"
            found[text] = own | {"lengths": np.resize(np.array(some, np.int32), self.batch)}
        return found

    def lengths_of(self, values: Arrays) -> list[int]:
        return list(map(int, on_host(values["lengths"]))) if self.ragged else [self.key_count] * self.batch

    def reach(self, length: int | None = None) -> tuple[int, int]:
        """Query i sees the keys from i plus the first, to just before i plus the second, as far as there are any.

        Here and below, `length` is that of a sequence that has fewer keys than it might.
        """
        place = (self.key_count if length is None else length) - self.queries
        window = self.window or self.key_count + self.queries
        return place - window + 1, place + (1 if self.causal else window)

    def seen(self, first: int, end: int, length: int | None = None) -> slice:
        """Returns the keys that some query from `first` to before `end` sees."""
        low, high = self.reach(length)
        start = max(0, first + low)
        return slice(start, max(start, min(self.key_count if length is None else length, end - 1 + high)))

    def hidden(self, queries: slice, keys: slice, length: int | None = None) -> Array:
        low, high = self.reach(length)
        distance = np.arange(keys.start, keys.stop) - np.arange(queries.start, queries.stop)[:, None]
        return np.asarray((distance < low) | (distance >= high))

    def flops(self) -> int:
        """Counts only the keys that each query sees."""
        pairs = sum(count * self._pairs(length) for length, count in self._length_counts().items())
        return 2 * self.heads * pairs * (self.head_size + self.value_length)

    def bytes_moved(self) -> int:
        _, k, v = self.inputs()[:3]
        seen = ((self.seen(0, self.queries, length), count) for length, count in self._length_counts().items())
        read = sum(count * (each.stop - each.start) for each, count in seen)
        held = k.shape[0] * k.shape[2]
        return int(super().bytes_moved() - (k.nbytes + v.nbytes) * (held - read) // held)

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        """A cache may have freed the keys that lie before every window, and has never written those past a length."""
        places = np.arange(self.page_count * (self.page_size or self.key_count))
        seen = [self.seen(0, self.queries, length) for length in self.lengths_of(values)]
        unread = np.array([(places < each.start) | (places >= each.stop) for each in seen])
        if self.page_size:
            by_page, unread = (
                unread.reshape(-1, self.page_size),
                np.ones((self.batch * self.page_count, self.page_size), bool),
            )
            np.logical_and.at(unread, on_host(values["pages"]).reshape(-1), by_page)
        return [(name, unread[:, None, :, None]) for name in "kv"]

    def _length_counts(self) -> dict[int, int]:
        return Counter(self.timed_lengths()) if self.ragged else {self.key_count: self.batch}

    def _pairs(self, length: int) -> int:
        def up_to(end: int) -> int:
            rising = min(max(end, 0), length)
            return rising * (rising - 1) // 2 + max(end - length, 0) * length

        def before(offset: int) -> int:
            """Returns how many pairs of a query i and a key j have j < i + offset."""
            return up_to(offset + self.queries) - up_to(offset)

        low, high = self.reach(length)
        return before(high) - before(low)

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        self.unset(**self.implied(), value_size=self.head_size, kv_dtype=self.dtype)
        self.require_divides("kv_heads", "heads")
        if (self.causal or self.window) and self.key_count < self.queries:
            raise Conflict("with causal or a window, there must be at least as many keys as queries", "keys", "queries")
        if self.ragged and self.batch > _MOST_RAGGED:
            raise Conflict(f"a ragged batch may have at most {_MOST_RAGGED:,} sequences", "batch", "ragged")
        return self
