"""The cases of a transformer's layers, for the tokens that `--dim` gives."""

from pathlib import Path
from typing import Any, NamedTuple

from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Feed
from nnbench.problems.ops import (
    Attention,
    Dense,
    Depthwise,
    Elementwise,
    Gather,
    MoeDense,
    Norm,
    Op,
    Reduce,
    Rope,
    TopK,
    Transpose,
)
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
    softcap: float = 0.0
    sinks: bool = False
    latent: bool = False
    """It says whether the values are a part of the keys, and have no cache of their own."""


class ExpertCounts(NamedTuple):
    number: int
    chosen: int


def has_window(block: int, period: int) -> bool:
    """Tells whether a block has a window, where the last of each `period` blocks has none. With 0, all have."""
    return not period or (block + 1) % period != 0


class Transformer:
    """A reader calls its methods in the order of the model's layers. Equal layers become one case."""

    def __init__(self, path: Path, family: str, dims: Dims, dtype: str, decoder: bool, tokens: int = 0) -> None:
        """`tokens` is the length of every sequence, if the model fixes it."""
        self._path, self._family, self.dtype, self._decoder = path, family, dtype, decoder
        self.batch, self._steps = dims.batch(), tokens or dims.size("sequence")
        self.past = dims.size("past") if decoder else 0
        if not self._steps or not self.batch:
            fix = "--dim sequence=512 to read a prompt, or --dim sequence=1 --dim past=512 to decode one token"
            error = NeedsTokens if decoder and "sequence" not in dims.given else InputError
            raise error(f"{path}: it needs a number of tokens; add {fix if decoder else '--dim sequence=128'}")
        self.tokens = self.batch * self._steps
        self.sizes = f"batch={self.batch}", f"sequence={self._steps}", *[f"past={self.past}"] * decoder
        self.findings = Findings(
            path, f"The distinct layers of the {family} model in {path.name} at {', '.join(self.sizes)}", whole=True
        )
        self.weights_bytes = self._cache_bytes = 0

    def finished(self) -> Findings:
        if self._decoder:
            sizes = self.batch, self._steps, self.past, self.weights_bytes, self._cache_bytes
            self.findings.step = LanguageStep(*sizes)
        return self.findings

    def feeds(self, vocabulary: int, blocks: int, heads: Heads | None) -> tuple[Feed, ...]:
        """Describes the tokens, and each block's keys and values."""
        tokens = Feed("input_ids", "int64", (self.batch, self._steps), vocabulary)
        if not (heads and self.past):
            return (tokens,)
        names = (f"past.{block}.{kind}" for block in range(blocks) for kind in ("key", "value"))
        return tokens, *(Feed(name, self.dtype, (self.batch, heads.keys, self.past, heads.size), 0) for name in names)

    def add(self, name: str, op: type[Op], count: int = 1, **values: Any) -> Op | None:
        if not count:
            return None
        try:
            made = build(op, {"dtype": self.dtype} | values)
            if reason := made.unsupported_reason():
                raise Unsupported(reason)
        except (Unsupported, ValueError) as error:
            raise InputError(f"{self._path}: its sizes make no valid {op.name} for {name}: {error}") from None
        self.findings.add(name, made, str(self._path), count, merge=True)
        self.weights_bytes += count * sum(x.nbytes for x in made.inputs() if x.constant)
        return made

    def lookup(self, name: str, rows: int, width: int) -> None:
        self.add(name, Gather, shape=(rows, width), lookups=self.tokens)
        self.weights_bytes += rows * width * named(self.dtype).bits // 8

    def norm(self, name: str, form: str, width: int, epsilon: float, count: int = 1, heads: int = 1) -> None:
        self.add(name, Norm, count, form=form, batch=self.tokens * heads, channels=width, epsilon=shortest(epsilon))

    def dense(
        self,
        name: str,
        inputs: int,
        outputs: int,
        bias: bool,
        count: int = 1,
        experts: ExpertCounts | None = None,
        **values: Any,
    ) -> None:
        values = {"channels": inputs, "out_channels": outputs} | values
        if not experts:
            self.add(name, Dense, count, **{"batch": self.tokens, "bias": bias} | values)
            return
        self.add(
            name, MoeDense, count, **{"tokens": self.tokens, "top_k": experts.chosen} | values, experts=experts.number
        )
        self.approximate("moe_dense", name, *["its biases are not added"] * bias)

    def down(self, name: str, inputs: int, outputs: int, bias: bool, count: int, **values: Any) -> None:
        """Adds the layer after a gate. Each of a token's experts has its own input, and their outputs are added."""
        experts = values.get("experts")
        rows = {"tokens": self.tokens * experts.chosen, "top_k": 1} if experts else {}
        self.dense(name, inputs, outputs, bias, count, **values | rows)
        if experts and experts.chosen > 1:
            self.add("sum_experts", Reduce, count, shape=(self.tokens, experts.chosen, outputs), axes=(1,), fn="sum")

    def by_head(self, name: str, inputs: int, outputs: int, heads: int, count: int, **values: Any) -> None:
        """Each head has weights of its own, as if it were an expert."""
        self.dense(name, inputs, outputs, False, count, ExpertCounts(heads, 1), tokens=self.tokens * heads, **values)

    def route(self, experts: ExpertCounts, count: int) -> None:
        self.add("route", TopK, count, shape=(self.tokens, experts.number), k=experts.chosen)
        self.findings.note("assumed", "moe_dense", "experts", "the tokens are spread evenly; -s skew=1 changes that")

    def gate(self, fn: str, width: int, count: int, experts: ExpertCounts | None = None) -> None:
        self.pointwise(fn, fn, width, count, self.tokens * (experts.chosen if experts else 1))
        if count and self._family.replace("-", "_") == "gpt_oss":
            self.approximate("elementwise", fn, "it is the plain one, and the model's is clamped and shifted")

    def pointwise(self, name: str, fn: str, width: int, count: int = 1, rows: int = 0) -> None:
        self.add(name, Elementwise, count, fn=fn, batch=rows or self.tokens, channels=width)

    def short_conv(self, channels: int, taps: int, bias: bool, count: int) -> None:
        """It runs along the tokens, of which the first few are from the step before."""
        sizes = {"batch": self.batch, "channels": channels, "height": 1, "width": self._steps + taps - 1}
        self.add("short_conv", Depthwise, count, **sizes, layout="NHWC", kernel=(1, taps), bias=bias, activation="silu")

    def recurrence(self, op: type[Op], count: int, **sizes: int) -> None:
        if made := self.add(op.name, op, count, batch=self.batch, steps=self._steps, **sizes):
            self._cache_bytes += count * made.outputs()[1].nbytes

    def attention(self, heads: Heads, count: int, window: int = 0) -> None:
        """Adds the attention, with what moves each head's tokens together and back."""
        batch, steps, keys = self.batch, self._steps, self.past + self._steps
        query, key = ("query", heads.queries, heads.size), ("key", heads.keys, heads.size)
        if steps > 1:
            for name, number, size in (query, key, ("value", heads.keys, heads.value_size)):
                self.add(f"split_{name}", Transpose, count, shape=(batch, steps, number, size), order=(0, 2, 1, 3))
        for name, number, _ in (query, key) * bool(heads.rotary):
            turned = {"head_size": heads.rotary if heads.latent else heads.size, "rotary_size": heads.rotary}
            self.add(f"rope_{name}", Rope, count, batch=batch, heads=number, steps=steps, **turned)
        sizes = {"batch": batch, "heads": heads.queries, "kv_heads": heads.keys, "queries": steps, "keys": keys}
        local = {"window": window} if 0 < window < keys else {}
        elements = (
            count
            * batch
            * heads.keys
            * local.get("window", keys)
            * (heads.size + heads.value_size * (not heads.latent))
        )
        self._cache_bytes += elements * named(self.dtype).bits // 8
        name = "local_attention" if local else "attention"
        scale = logit_scale(heads.scale, heads.size) if heads.scale else None
        sizes |= {"head_size": heads.size, "value_size": heads.value_size}
        features = {"causal": self._decoder, "logit_scale": scale, "softcap": heads.softcap, "sinks": heads.sinks}
        self.add(name, Attention, count, **sizes, **features, **local)
        if count and heads.latent:
            self.approximate(
                "attention", name, "its values lie apart from its keys, and the model's are a part of them"
            )
        if steps > 1:
            shape = batch, heads.queries, steps, heads.value_size
            self.add("merge_heads", Transpose, count, shape=shape, order=(0, 2, 1, 3))

    def cap_logits(self, vocabulary: int) -> None:
        self.pointwise("cap_logits", "tanh", vocabulary, rows=self.batch)

    def approximate(self, kind: str, name: str, *reasons: str) -> None:
        for reason in reasons:
            self.findings.note("approximated", kind, name, reason)

    def logits(self, width: int, vocabulary: int, tied: bool, bias: bool = False, **values: Any) -> None:
        """With `tied`, its weights are the table of embeddings."""
        before = self.weights_bytes
        self.dense("logits", width, vocabulary, bias, batch=self.batch, **values)
        self.weights_bytes = before if tied else self.weights_bytes
        if self._steps > 1:
            self.findings.note("assumed", "dense", "logits", "only the last token's logits are computed")
