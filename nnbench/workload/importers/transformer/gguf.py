"""A GGUF language model. Its list of tensors gives each product, with the type of its own weights."""

import math
import re
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from nnbench.support import schema
from nnbench.support.errors import InputError, shown
from nnbench.tensors.dtypes import coarsest, named
from nnbench.workload.faults import reported_at
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.transformer import gguf_header
from nnbench.workload.importers.transformer.gguf_header import TensorInfo
from nnbench.workload.importers.transformer.layers import Heads, Transformer, has_window

_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
_EXACT = {2: "int4", 8: "int8"}
"""These are Q4_0 and Q8_0, which have one scale for 32 weights."""
_OTHERS = {3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 39: "MXFP4"}
_BITS = {0: 32, 1: 16, 30: 16, 2: 4.5, 3: 5, 6: 5.5, 7: 6, 8: 8.5, 10: 2.625, 11: 3.4375, 12: 4.5, 13: 5.5, 14: 6.5625}
_BITS |= {16: 2.0625, 17: 2.3125, 18: 3.0625, 19: 1.5625, 20: 4.5, 21: 3.4375, 22: 2.5625, 23: 4.25, 29: 1.75, 39: 4.25}
"""Each type takes so many bits for a weight, with its scales."""
_GROUP = 32
_IN_A_BLOCK = re.compile(r"blk\.\d+\.")
_ATTENDS = re.compile(r"blk\.([0-9]{1,9})\.attn_output\.weight")
_PRODUCTS = re.compile(r"attn_(q|k|v|qkv|output)|ffn_(gate|up|down)(_exps|_shexp)?|ffn_gate_inp(_shexp)?")
_TABLES = ("token_embd", "position_embd", "token_types")
_PLAIN = "llama mistral3 granite internlm2 qwen2 qwen2moe qwen3 qwen3moe phi2 phi3 gemma olmoe stablelm starcoder2"
_ARCHITECTURES: dict[str, dict[str, Any]] = {
    **{name: {} for name in (*_PLAIN.split(), "gpt2", "gptneox")},
    "bert": {"attention.causal": False},
    "gemma2": {"attention.sliding_window": 4096, "attention.sliding_window_pattern": 2},
    "gemma3": {"attention.sliding_window_pattern": 6},
    "gemma-embedding": {"attention.sliding_window_pattern": 6, "attention.causal": False},
    "gpt-oss": {"attention.sliding_window_pattern": 2},
    "olmo2": {"attention.sliding_window_pattern": 4},
}
"""nnbench knows the blocks of these. Each has the settings that llama.cpp takes where a file has none."""
_SCALED_BY_WIDTH = (("gemma2", 46), ("gemma3", 62))
"""With so many blocks, these models scale their logits by the width for each head, which no file says."""
_IRRELEVANT = (
    "general.*, tokenizer.*, quantize.*, split.*, *.context_length, *.pooling_type, *.classifier.output_labels, "
    # The tensors' shapes give these.
    "*.vocab_size, *.embedding_length, *feed_forward_length, *.expert_count, *.expert_used_count=0, "
    "*.expert_shared_count, *.leading_dense_block_count, *.dense_?_feat_*, *.tensor_data_layout, "
    # These change only the values in tables, or the order of two sums.
    "*.rope.freq_base*, *.rope.scaling.*, *.rope.scale_linear, *.use_parallel_residual"
)
_ROPE_TABLES = "rope_freqs.weight, rope_factors_*"


def read(path: Path, dims: Dims) -> Findings:
    return _GgufReader(path, dims).findings()


class _GgufReader:
    def __init__(self, path: Path, dims: Dims) -> None:
        settings, self._tensors = gguf_header.read(path)
        self._path, self._settings = path, Fields(settings)
        self._family = str(self._settings.get("general.architecture", ""))
        if self._settings.get("split.count", 1) not in (0, 1):
            raise InputError(f"{path}: only a part of the model; join the parts with `llama-gguf-split --merge`")
        if len((table := self._tensors.get("token_embd.weight", TensorInfo((), 0))).shape) != 2:
            raise InputError(f"{path}: not a language model, since it has no token_embd.weight; give the model itself")
        self._width, self._decoder = table.shape[0], bool(self._setting("attention.causal", True))
        kinds = {_FLOATS.get(each.kind, "float16") for each in self._tensors.values() if len(each.shape) > 1}
        self._dtype = coarsest(map(named, kinds)).name
        self._layers = Transformer(path, self._family, dims, self._dtype, self._decoder)
        self._blocks = self._size("block_count")
        self._heads = self._read_heads()
        self._kinds = Fields(dict.fromkeys(_IN_A_BLOCK.sub("", name) for name in self._tensors))
        """It lists each kind of tensor, so that those which no case stands for are reported."""

    def _setting(self, key: str, default: Any = None) -> Any:
        return self._settings.get(f"{self._family}.{key}", _ARCHITECTURES.get(self._family, {}).get(key, default))

    def _size(self, key: str, default: int | None = None) -> int:
        try:
            value = self._setting(key, default)
            return schema.integer(default if value == 0 else value, 1 if default is None else 0)
        except ValueError:
            name = shown(f"{self._family}.{key}")
            raise InputError(f"{self._path}: {name} is not one size for all blocks; export it to ONNX") from None

    def _number(self, key: str) -> float:
        with reported_at(f"{self._path}: {key}", "; convert the model again"):
            return schema.number(self._setting(key, 0), 0)

    def _read_heads(self) -> Heads:
        heads = self._size("attention.head_count")
        size = self._size("attention.key_length", max(1, self._width // heads))
        rotary = 0 if "position_embd.weight" in self._tensors else self._size("rope.dimension_count", size)
        scale = self._number("attention.scale")
        if not scale and (self._family, self._blocks) in _SCALED_BY_WIDTH:
            scale = (max(1, self._width) / heads) ** -0.5
        kv_heads, value_size = self._size("attention.head_count_kv", heads), self._size("attention.value_length", size)
        return Heads(heads, kv_heads, size, value_size, min(rotary, size), scale)

    def findings(self) -> Findings:
        layers = self._layers
        if self._family not in _ARCHITECTURES:
            reason = "nnbench does not know this architecture, so what its tensors do not show is taken to be Llama's"
            layers.approximate("model", self._family[:60], reason)
        weights = Counter(
            (_IN_A_BLOCK.sub("", stem := name.removesuffix(".weight")), each, f"{stem}.bias" in self._tensors)
            for name, each in self._tensors.items()
            if name.endswith(".weight") or (len(each.shape) > 1 and not name.endswith(".bias"))
        )
        for (name, stored, bias), count in weights.items():
            if self._tensor(name, stored, bias, count):
                self._kinds.mark_read([name, f"{name}.weight", f"{name}.bias"])
        self._attend()
        layers.pointwise("residual", "add", self._width, 2 * self._blocks)
        if self._decoder:
            output = self._tensors.get("output.weight", self._tensors["token_embd.weight"])
            bias = "output.bias" in self._tensors
            layers.logits(self._width, output.shape[-1], False, bias, **self._storage("logits", output))
        layers.softcaps(self._setting("attn_logit_softcapping"), self._setting("final_logit_softcapping"))
        if self._family == "gpt-oss":
            layers.approximate("elementwise", "swiglu", "it is the plain one, and the model's is clamped and shifted")
        unread = self._settings.unread(_IRRELEVANT) + self._kinds.unread(_ROPE_TABLES)
        layers.approximate("model", self._path.name, *ignored(unread))
        layers.findings.note("assumed", "dtype", self._dtype, "GGUF does not give the type of the activations")
        layers.weights_bytes = round(sum(math.prod(x.shape) * _BITS.get(x.kind, 8) for x in self._tensors.values()) / 8)
        return layers.finished()

    def _attend(self) -> None:
        """The pattern of windows is a period, or a flag for each block."""
        blocks = [int(found[1]) for name in self._tensors if (found := _ATTENDS.fullmatch(name))]
        window, key = self._size("attention.sliding_window", 0), "attention.sliding_window_pattern"
        if window and not self._decoder:
            window = window // 2 + 1  # it states the width of both sides together
        if isinstance(flags := self._setting(key), list) and len(flags) > max(blocks, default=0):
            local = sum(bool(flags[block]) for block in blocks)
        else:
            period = self._size(key, 0)
            local = sum(has_window(block, period) for block in blocks)
        self._layers.attention(self._heads, local, window)
        self._layers.attention(self._heads, len(blocks) - local)

    def _tensor(self, name: str, stored: TensorInfo, bias: bool, count: int) -> bool:
        """Adds a tensor's cases, and returns whether it is accounted for."""
        layers, shape = self._layers, stored.shape
        if name in _TABLES and len(shape) == 2:
            layers.lookup(name, *shape[::-1])
            layers.pointwise("residual", "add", shape[0], int(name != "token_embd"))
        elif "norm" in name and len(shape) == 1:
            rms, plain = (self._number(f"attention.layer_norm_{each}") for each in ("rms_epsilon", "epsilon"))
            heads = {"attn_q_norm": self._heads.queries, "attn_k_norm": self._heads.keys}.get(name, 1)
            heads = heads if shape[0] == self._heads.size else 1
            layers.norm(name, "rms" if rms else "layer", shape[0], rms or plain or 1e-5, count, heads)
            layers.approximate("norm", name, *["its bias is not added"] * bool(rms and bias))
        elif _PRODUCTS.fullmatch(name) and len(shape) in (2, 3) and all(shape):
            single = nullcontext((1, layers.tokens))
            with layers.experts(shape[2], self._size("expert_used_count")) if shape[2:] else single as (working, rows):
                if name.startswith("ffn_down"):
                    layers.pointwise(fn := self._activation(shape[0]), fn, shape[0], count * working, rows)
                layers.dense(name, shape[0], shape[1], bias, count * working, batch=rows, **self._storage(name, stored))
        elif name == "attn_sinks":
            layers.approximate("attention", "attention", "its softmax has no sinks")
        elif len(shape) > 1 and name != "output":
            for _ in range(count):
                layers.findings.leave_out(name, name, "nnbench does not know this tensor", None, math.prod(shape))
        else:
            return name == "output"
        return True

    def _activation(self, inner: int) -> str:
        """A gate has a tensor of its own, or is the other half of ffn_up."""
        up = next((each.shape for name, each in self._tensors.items() if name.endswith(".ffn_up.weight")), ())
        if not any(".ffn_gate" in name for name in self._tensors) and up[1:] != (2 * inner,):
            return "gelu_tanh"
        return "geglu_tanh" if self._family.startswith("gemma") else "swiglu"

    def _storage(self, name: str, stored: TensorInfo) -> dict[str, Any]:
        if stored.kind in _FLOATS:
            if (own := _FLOATS[stored.kind]) != self._dtype:
                self._layers.approximate("dense", name, f"its weights are {self._dtype}, and the model's are {own}")
            return {}
        kind = _OTHERS.get(stored.kind, "of another type")
        w_dtype = _EXACT.get(stored.kind, "int8" if kind[:2] in ("Q5", "Q6") else "int4")
        if stored.kind not in _EXACT:
            reason = f"its weights are {w_dtype} in groups of {_GROUP}, and the model's are {kind}"
            self._layers.approximate("dense", name, reason)
        return {"w_dtype": w_dtype, "group_size": _GROUP}
