"""A GGUF language model. Its list of tensors gives each product, with the type of its own weights."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from nnbench.problems.models import gguf_header
from nnbench.problems.models.gguf_header import TensorInfo
from nnbench.problems.models.model import Feed, Model
from nnbench.problems.ops import GatedDelta, SelectiveScan
from nnbench.support import schema
from nnbench.support.errors import InputError, shown
from nnbench.tensors.dtypes import FLOAT16, FLOATS, INT8, coarsest, named
from nnbench.tensors.formats import block_formats
from nnbench.workload.faults import reading, reported_at
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.transformer.layers import ExpertCounts, Heads, Transformer, has_window

_IN_A_BLOCK = re.compile(r"blk\.\d+\.")
_ATTENDS = re.compile(r"blk\.([0-9]{1,9})\.attn_output\.weight")
_PRODUCTS = re.compile(
    r"attn_(q|k|v|qkv|output|gate|q_a|q_b|kv_a_mqa|kv_b)|ssm_(in|out|ba|alpha|beta|x|dt)"
    r"|ffn_(gate|up|gate_up|down)(_exps|_shexp)?|ffn_gate_inp(_shexp)?"
)
_DELTA_RULE = ("qwen3next", "qwen35", "qwen35moe")
"""Any other architecture's recurrence is Mamba's."""
_TABLES = ("token_embd", "position_embd", "token_types")
_PLAIN = "llama mistral3 granite internlm2 qwen2 qwen2moe qwen3 qwen3moe phi2 phi3 gemma olmoe stablelm starcoder2"
_ARCHITECTURES: dict[str, dict[str, Any]] = {
    **{name: {} for name in (*_PLAIN.split(), "gpt2", "gptneox", "deepseek2", "granitehybrid", *_DELTA_RULE)},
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
    "*.attention.*_lora_rank, *.ssm.conv_kernel, *.full_attention_interval, "
    # These are factors, or say how experts are scored and weighted, which no case does.
    "*_scale, *.expert_weights_norm, *.expert_gating_func, *.expert_group_count=1, *.expert_group_used_count=1, "
    # These change only the values in tables, or the order of two sums.
    "*.rope.freq_base*, *.rope.scaling.*, *.rope.scale_linear, *.use_parallel_residual"
)
_SLIGHT_TENSORS = "rope_freqs.weight, rope_factors_*, exp_probs_b.bias, ssm_a, ssm_d, ssm_dt.bias"


def read(path: Path, dims: Dims) -> Findings:
    return _GgufReader(path, dims).findings()


class _GgufReader:
    def __init__(self, path: Path, dims: Dims) -> None:
        with reading(path):
            settings, self._tensors = gguf_header.read(path)
        self._path, self._settings = path, Fields(settings)
        self._family = str(self._settings.get("general.architecture", ""))
        if self._settings.get("split.count", 1) not in (0, 1):
            raise InputError(f"{path}: only a part of the model; join the parts with `llama-gguf-split --merge`")
        if len((table := self._tensors.get("token_embd.weight", TensorInfo((), 0))).shape) != 2:
            raise InputError(f"{path}: not a language model, since it has no token_embd.weight; give the model itself")
        self._width, self._decoder = table.shape[0], bool(self._setting("attention.causal", True))
        types = {each.type.name for each in self._tensors.values() if len(each.shape) > 1}
        self._dtype = coarsest(named(each) if each in FLOATS else FLOAT16 for each in types).name
        self._quantised = not types <= set(FLOATS)
        self._layers = Transformer(path, self._family, dims, self._dtype, self._decoder)
        self._blocks = self._size("block_count")
        self._attending = [int(found[1]) for name in self._tensors if (found := _ATTENDS.fullmatch(name))]
        self._heads = self._read_heads()
        self._kinds = Fields(dict.fromkeys(_IN_A_BLOCK.sub("", name) for name in self._tensors))
        """It lists each kind of tensor, so that those which no case stands for are reported."""

    def _setting(self, key: str, default: Any = None) -> Any:
        return self._settings.get(f"{self._family}.{key}", _ARCHITECTURES.get(self._family, {}).get(key, default))

    def _size(self, key: str, default: int | None = None) -> int:
        """A hybrid may list a size for each block, with 0 for those that have no use for it."""
        try:
            if isinstance(value := self._setting(key, default), list):
                (value,) = set(value) - {0}
            return schema.integer(default if value == 0 else value, 1 if default is None else 0)
        except ValueError:
            name = shown(f"{self._family}.{key}")
            raise InputError(f"{self._path}: {name} is not one size for all blocks; export it to ONNX") from None

    def _number(self, key: str) -> float:
        with reported_at(f"{self._path}: {key}", "; convert the model again"):
            return schema.number(self._setting(key, 0), 0)

    def _read_heads(self) -> Heads:
        heads = self._size("attention.head_count", None if self._attending else 1)
        size = self._size("attention.key_length", max(1, self._width // heads))
        rotary, scale = self._size("rope.dimension_count", size), self._number("attention.scale")
        if "position_embd.weight" in self._tensors or (
            self._family == "granitehybrid" and not self._setting("rope.scaling.finetuned")
        ):
            rotary = 0
        if expanded := self._size("attention.key_length_mla", 0):
            scale = expanded**-0.5
            self._setting("attention.value_length_mla")  # the shape of attn_v_b has it
        if not scale and (self._family, self._blocks) in _SCALED_BY_WIDTH:
            scale = (max(1, self._width) / heads) ** -0.5
        kv_heads, value_size = self._size("attention.head_count_kv", heads), self._size("attention.value_length", size)
        cap, sinks = self._number("attn_logit_softcapping"), any(".attn_sinks" in name for name in self._tensors)
        return Heads(heads, kv_heads, size, value_size, min(rotary, size), scale, cap, sinks, bool(expanded))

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
            if self._setting("final_logit_softcapping"):
                layers.cap_logits(output.shape[-1])
            layers.findings.model = self._whole(output.shape[-1])
        unread = self._settings.unread(_IRRELEVANT) + self._kinds.unread(_SLIGHT_TENSORS)
        layers.approximate("model", self._path.name, *ignored(unread))
        layers.findings.note("assumed", "dtype", self._dtype, "GGUF does not give the type of the activations")
        layers.weights_bytes = sum(each.nbytes for each in self._tensors.values())
        return layers.finished()

    def _whole(self, vocabulary: int) -> Model | None:
        """llama.cpp keeps its cache in float16, and rounds the inputs of quantised weights to 8 bits."""
        layers, file = self._layers, str(self._path)
        if self._path.stat().st_size < max(each.start + each.nbytes for each in self._tensors.values()):
            layers.findings.remarks.append("The model itself does not run, since the file ends before its weights do.")
            return None
        past = [Feed("past_ids", "int64", (layers.batch, layers.past), vocabulary)] * bool(layers.past)
        feeds, dtype = (
            (*layers.feeds(vocabulary, 0, None), *past),
            INT8 if self._quantised else coarsest([named(self._dtype), FLOAT16]),
        )
        return Model(file=file, format="gguf", weight_files=(file,), dim=layers.sizes, feeds=feeds, dtype=dtype)

    def _attend(self) -> None:
        """The pattern of windows is a period, or a flag for each block."""
        blocks = self._attending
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
        elif "norm" in name and (len(shape) == 1 or name == "ssm_norm"):
            rms, plain = (self._number(f"attention.layer_norm_{each}") for each in ("rms_epsilon", "epsilon"))
            heads = {"attn_q_norm": self._heads.queries, "attn_k_norm": self._heads.keys}.get(name, 1)
            heads = heads if shape[0] == self._heads.size else 1
            heads = self._size("ssm.inner_size") // max(1, shape[0]) if name == "ssm_norm" else heads
            layers.norm(name, "rms" if rms else "layer", shape[0], rms or plain or 1e-5, count, heads)
            layers.approximate("norm", name, *["its bias is not added"] * bool(rms and bias))
        elif _PRODUCTS.fullmatch(name) and len(shape) <= 3 and all(shape):
            self._product(name, stored, bias, count)
        elif name in ("attn_k_b", "attn_v_b") and len(shape) == 3:
            layers.by_head(name, shape[0], shape[1], shape[2], count, **self._storage(name, stored))
        elif name == "ssm_conv1d" and len(shape) == 2:
            layers.short_conv(shape[1], shape[0], bias, count)
            self._recur(count)
        elif len(shape) > 1 and name != "output":
            for _ in range(count):
                layers.findings.leave_out(name, name, "nnbench does not know this tensor", None, math.prod(shape))
        else:
            return name in ("output", "attn_sinks")
        return True

    def _product(self, name: str, stored: TensorInfo, bias: bool, count: int) -> None:
        layers, (inputs, outputs, *sets) = self._layers, (*stored.shape, 1)[: max(2, len(stored.shape))]
        experts = ExpertCounts(sets[0], self._size("expert_used_count")) if sets else None
        if is_down := name.startswith("ffn_down"):
            layers.gate(self._activation(inputs), inputs, count, experts)
        values = self._storage(name, stored) | {"experts": experts}
        (layers.down if is_down else layers.dense)(name, inputs, outputs, bias, count, **values)
        if name == "ffn_gate_inp":
            layers.route(ExpertCounts(outputs, self._size("expert_used_count")), count)

    def _recur(self, count: int) -> None:
        inner, size, heads = (self._size(f"ssm.{key}") for key in ("inner_size", "state_size", "time_step_rank"))
        layers, groups = self._layers, self._size("ssm.group_count", 0)
        if self._family in _DELTA_RULE:
            layers.recurrence(
                GatedDelta, count, heads=heads, key_heads=groups, head_size=size, value_size=inner // heads
            )
        else:  # only Mamba-2 has groups, and heads
            by_head = {"head_size": inner // heads, "groups": groups} if groups else {}
            layers.recurrence(SelectiveScan, count, channels=inner, d_state=size, **by_head)
        layers.gate("swiglu", inner, count)

    def _activation(self, inner: int) -> str:
        """A gate has a tensor of its own, or is the other half of ffn_up."""
        up = next((each.shape for name, each in self._tensors.items() if name.endswith(".ffn_up.weight")), ())
        if not any(".ffn_gate" in name for name in self._tensors) and up[1:] != (2 * inner,):
            return "gelu_tanh"
        return "geglu_tanh" if self._family.startswith("gemma") else "swiglu"

    def _storage(self, name: str, stored: TensorInfo) -> dict[str, Any]:
        """A format that nnbench lacks gets the one that is nearest in size, of those that fit its rows."""
        if (own := stored.type).name in FLOATS:
            return {"dtype": own.name}
        fitting = [each for each in block_formats() if stored.shape[0] % each.block_size == 0]
        if own.name in fitting:
            return {"w_dtype": own.name}
        nearest = min(
            fitting,
            key=lambda each: (abs(8 * each.block_bytes / each.block_size - own.bits), each.offset is None),
            default=None,
        )
        self._layers.approximate(
            "dense", name, f"its weights are {nearest or self._dtype}, and the model's are {own.name}"
        )
        return {"w_dtype": nearest}
