"""The cases of a transformer's layers, for the tokens that `--dim` gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Feed
from nnbench.problems.ops import Attention, Dense, Elementwise, Gather, Norm, Op, Rope, Transpose
from nnbench.support.errors import InputError, Unsupported
from nnbench.tensors.dtypes import named
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.mapping.findings import Findings, build, shortest
from nnbench.workload.importers.mapping.specs import logit_scale

MAX_BLOCKS = 10_000


class NeedsTokens(InputError):
    """A decoder was given no number of tokens."""


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int
    value_size: int
    rotary: int
    """The rotary embedding turns this many elements of a query or key."""
    scale: float = 0.0
    """It is the factor on the logits, or 0 for the usual one."""


def has_window(block: int, period: int) -> bool:
    """Tells whether a block has a window, where the last of each `period` blocks has none. With 0, all have."""
    return not period or (block + 1) % period != 0


class Transformer:
    """A reader calls its methods in the order of the model's layers. Equal layers become one case."""

    def __init__(self, path: Path, family: str, dims: Dims, dtype: str, decoder: bool, tokens: int = 0) -> None:
        """`tokens` is the length of every sequence, if the model fixes it."""
        self._path, self._dtype, self._decoder = path, dtype, decoder
        self.batch, self._steps = dims.batch(), tokens or dims.size("sequence")
        self._past = dims.size("past") if decoder else 0
        if not self._steps or not self.batch:
            fix = "--dim sequence=512 to read a prompt, or --dim sequence=1 --dim past=512 to decode one token"
            error = NeedsTokens if decoder and "sequence" not in dims.given else InputError
            raise error(f"{path}: it needs a number of tokens; add {fix if decoder else '--dim sequence=128'}")
        self.tokens = self.batch * self._steps
        self.sizes = f"batch={self.batch}", f"sequence={self._steps}", *[f"past={self._past}"] * decoder
        self.findings = Findings(
            path, f"The distinct layers of the {family} model in {path.name} at {', '.join(self.sizes)}", whole=True
        )
        self.weights_bytes = self._cache_bytes = 0
        self._held = 1.0
        """For each layer that is added, the model holds this many sets of weights."""

    def finished(self) -> Findings:
        if self._decoder:
            sizes = self.batch, self._steps, self._past, self.weights_bytes, self._cache_bytes
            self.findings.step = LanguageStep(*sizes)
        return self.findings

    def feeds(self, vocabulary: int, blocks: int, heads: Heads) -> tuple[Feed, ...]:
        """Describes the tokens, and each block's keys and values."""
        shape = self.batch, heads.keys, self._past, heads.size
        names = (f"past.{block}.{kind}" for block in range(blocks * bool(self._past)) for kind in ("key", "value"))
        tokens = Feed("input_ids", "int64", (self.batch, self._steps), vocabulary)
        return tokens, *(Feed(name, self._dtype, shape, 0) for name in names)

    def add(self, name: str, op: type[Op], count: int = 1, **values: Any) -> None:
        if not count:
            return
        try:
            made = build(op, {"dtype": self._dtype} | values)
            if reason := made.unsupported_reason():
                raise Unsupported(reason)
        except (Unsupported, ValueError) as error:
            raise InputError(f"{self._path}: its sizes make no valid {op.name} for {name}: {error}") from None
        self.findings.add(name, made, str(self._path), count, merge=True)
        self.weights_bytes += round(count * self._held * sum(x.nbytes for x in made.inputs() if x.constant))

    def lookup(self, name: str, rows: int, width: int) -> None:
        self.add(name, Gather, shape=(rows, width), lookups=self.tokens)
        self.weights_bytes += rows * width * named(self._dtype).bits // 8

    def norm(self, name: str, form: str, width: int, epsilon: float, count: int = 1, heads: int = 1) -> None:
        self.add(name, Norm, count, form=form, batch=self.tokens * heads, channels=width, epsilon=shortest(epsilon))

    def dense(self, name: str, inputs: int, outputs: int, bias: bool, count: int = 1, **values: Any) -> None:
        sizes = {"batch": self.tokens, "channels": inputs, "out_channels": outputs, "bias": bias}
        self.add(name, Dense, count, **sizes | values)

    def pointwise(self, name: str, fn: str, width: int, count: int = 1, rows: int = 0) -> None:
        self.add(name, Elementwise, count, fn=fn, batch=rows or self.tokens, channels=width)

    @contextmanager
    def experts(self, experts: int, chosen: int) -> Iterator[tuple[int, int]]:
        """Yields how many of a block's experts work, and the rows that each gets. Their layers are added within."""
        self.findings.note("assumed", "dense", "experts", "the tokens are spread evenly over the experts")
        working = min(experts, self.tokens * chosen)
        self._held = experts / working
        yield working, -(-self.tokens * chosen // working)
        self._held = 1.0

    def attention(self, heads: Heads, count: int, window: int = 0) -> None:
        """Adds the attention, with what moves each head's tokens together and back."""
        batch, steps, keys = self.batch, self._steps, self._past + self._steps
        query, key = ("query", heads.queries, heads.size), ("key", heads.keys, heads.size)
        if steps > 1:
            for name, number, size in (query, key, ("value", heads.keys, heads.value_size)):
                self.add(f"split_{name}", Transpose, count, shape=(batch, steps, number, size), order=(0, 2, 1, 3))
        for name, number, _ in (query, key) * bool(heads.rotary):
            self.add(f"rope_{name}", Rope, count, batch=batch, heads=number, steps=steps, head_size=heads.rotary)
        sizes = {"batch": batch, "heads": heads.queries, "kv_heads": heads.keys, "queries": steps, "keys": keys}
        local = {"window": window} if 0 < window < keys else {}
        elements = count * batch * heads.keys * local.get("window", keys) * (heads.size + heads.value_size)
        self._cache_bytes += elements * named(self._dtype).bits // 8
        name = "local_attention" if local else "attention"
        scale = logit_scale(heads.scale, heads.size) if heads.scale else None
        self.add(
            name, Attention, count, **sizes, head_size=heads.size, causal=self._decoder, logit_scale=scale, **local
        )
        if count and heads.value_size != heads.size:
            reason = f"its values have the keys' length of {heads.size}, and the model's have {heads.value_size}"
            self.approximate("attention", name, reason)
        if steps > 1:
            shape = batch, heads.queries, steps, heads.value_size
            self.add("merge_heads", Transpose, count, shape=shape, order=(0, 2, 1, 3))

    def softcaps(self, attention: object, logits: object) -> None:
        for kind, name, cap in (("attention", "attention", attention), ("dense", "logits", logits)):
            if cap:
                self.approximate(kind, name, "its logits are not capped")

    def approximate(self, kind: str, name: str, *reasons: str) -> None:
        for reason in reasons:
            self.findings.note("approximated", kind, name, reason)

    def logits(self, width: int, vocabulary: int, tied: bool, bias: bool = False, **values: Any) -> None:
        """With `tied`, its weights are the table of embeddings."""
        self._held = float(not tied)
        self.dense("logits", width, vocabulary, bias, batch=self.batch, **values)
        self._held = 1.0
        if self._steps > 1:
            self.findings.note("assumed", "dense", "logits", "only the last token's logits are computed")
