"""A Hugging Face `config.json`."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnbench.problems.models.model import Feed, Model
from nnbench.problems.ops import Conv
from nnbench.problems.ops.elementwise import GATES
from nnbench.support import document, schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tensors.dtypes import FLOATS, usual_name
from nnbench.workload.faults import reported_at
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.transformer.families import FAMILIES, IRRELEVANT, Family
from nnbench.workload.importers.transformer.layers import MAX_BLOCKS, Heads, Transformer, has_window

SIGN = re.compile(rb'"model_type"\s*:')
_MAX_BYTES = 2_000_000
_SPELLINGS = {
    "hidden_size": ("n_embd", "dim"),
    "num_hidden_layers": ("n_layer", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "intermediate_size": ("n_inner", "hidden_dim"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts",),
    "hidden_activation": ("hidden_act", "activation_function", "activation"),
    "layer_norm_eps": ("rms_norm_eps", "layer_norm_epsilon"),
    "dtype": ("torch_dtype",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    "partial_rotary_factor": ("rope_parameters.partial_rotary_factor", "rope_scaling.partial_rotary_factor"),
}
_SHARED = ("dtype", "torch_dtype", "quantization_config", "tie_word_embeddings")
"""A config that has a `text_config` states these for all of its parts."""
_NESTED = ("rope_parameters", "rope_scaling", "quantization_config", "full_attention", "sliding_attention")
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh")
_LANGUAGE_HEADS = ("LMHeadModel", "ForCausalLM")
_GATES = {activation: gate for gate, activation in GATES.items()}
_Read = tuple[Findings, dict[str, Any]]
"""It holds the layers, and the fields that describe the whole model."""


class _HfConfig:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {_MAX_BYTES // 10**6} MB; give the model's config.json")
        try:
            values = json.loads(document.read_text(path))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}; download the model's config.json again") from None
        self.kind = str(values.get("model_type", "")).lower() if isinstance(values, dict) else ""
        if not self.kind:
            raise InputError(f"{path}: it has no model_type; give a Hugging Face model's config.json")
        self.multimodal = isinstance(values.get("text_config"), dict)
        if self.multimodal:
            shared = {key: values[key] for key in _SHARED if values.get(key) is not None}
            values = values["text_config"] | shared
            self.kind = str(values.get("model_type", f"{self.kind}_text")).lower()
        self.family = FAMILIES.get(self.kind, Family())
        self._defaults = {key: each for key, each in self.family.defaults.items() if values.get(key, 0) is not None}
        self.fields = Fields(dict(_flattened(values)))

    def get(self, key: str, default: Any = None) -> Any:
        """A second spelling with another value stays unread."""
        stated = [each for each in (key, *_SPELLINGS.get(key, ())) if each in self.fields]
        if not stated:
            return self._defaults.get(key, default)
        value = self.fields[stated[0]]
        self.fields.mark_read(each for each in stated if self.fields.data[each] == value)
        return value

    def size(self, key: str, default: int | None = None, most: int = schema.MAX_SIZE) -> int:
        if (value := self.get(key, default)) is None:
            raise InputError(f"{self.path}: it has no {key}, which a {self.kind} model needs; add it")
        with reported_at(f"{self.path}: {key}"):
            return schema.integer(value, 1 if default is None else min(1, default), most)

    def number(self, key: str, default: float, most: float = 3e38) -> float:
        with reported_at(f"{self.path}: {key}"):
            return schema.number(self.get(key, default), 0, most)

    def flag(self, key: str, default: bool) -> bool:
        with reported_at(f"{self.path}: {key}"):
            return schema.boolean(self.get(key, default))

    def listed(self, key: str) -> list[Any]:
        return schema.listed(self.get(key, []))

    def choice(self, key: str, value: str, known: dict[str, str]) -> str:
        if value not in known:
            raise InputError(f"{self.path}: nnbench has no {key} {shown(value)} here; {suggest(value, known)}")
        return known[value]


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the keys that have a value, and those of the known sections as `section.key`."""
    for key, value in values.items():
        if key in _NESTED and isinstance(value, dict) and prefix.count(".") < 2:
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def read(path: Path, dims: Dims) -> Findings:
    config = _HfConfig(path)
    dtype = config.choice("dtype", usual_name(str(config.get("dtype", "float32"))), {str(x): str(x) for x in FLOATS})
    findings, whole = (_known if config.kind in FAMILIES else _unknown)(config, dims, dtype)
    findings.name = _model_name(path)
    stored = sorted(path.parent.glob("model*.safetensors")) if path.name.lower() == "config.json" else []
    weights = tuple(str(each) for each in stored if each.is_file())
    findings.model = Model(file=str(path), format="transformers", weight_files=weights, dtype=dtype, **whole)
    if config.multimodal:
        findings.note("assumed", "model", "text_config", "only its language model runs, on text")
    if not weights and any(path.parent.glob("pytorch_model*.bin")):
        findings.note("assumed", "weights", "pytorch_model.bin", "they are random, since nnbench opens no pickle")
    return findings


def _model_name(path: Path) -> str:
    """The hub's cache keeps a model in `models--OWNER--NAME/snapshots/HASH`."""
    if path.name.lower() != "config.json":
        return path.stem
    folder = Path(os.path.abspath(path)).parent
    return (folder.parents[1].name.rpartition("--")[2] if folder.parent.name == "snapshots" else folder.name) or "model"


def _unknown(config: _HfConfig, dims: Dims, dtype: str) -> _Read:
    """transformers may still run the whole model, if its input is tokens or an image."""
    hint = suggest(config.kind, FAMILIES, f"it knows {', '.join(FAMILIES)}")
    reason = f"nnbench has no model_type {shown(config.kind)}; {hint}. Or export it to ONNX"
    if isinstance(side := config.get("image_size"), int):
        sizes = {"batch": dims.batch()}
        feed = Feed("pixel_values", dtype, (dims.batch(), config.size("num_channels", 3), side, side), 0)
    elif dims.size("sequence") and not dims.size("past") and config.get("vocab_size"):
        sizes = {"batch": dims.batch(), "sequence": dims.size("sequence")}
        feed = Feed("input_ids", "int64", tuple(sizes.values()), config.size("vocab_size"))
    else:
        raise InputError(f"{config.path}: {reason}. A model of tokens runs whole with --dim sequence=N and no past")
    findings = Findings(config.path, f"The {config.kind} model in {config.path.name}", whole=True)
    findings.leave_out("model", config.kind, reason, None)
    has_logits = any(str(each).endswith(_LANGUAGE_HEADS) for each in config.listed("architectures"))
    return findings, {"dim": [f"{x}={size}" for x, size in sizes.items()], "feeds": [feed], "has_logits": has_logits}


def _known(config: _HfConfig, dims: Dims, dtype: str) -> _Read:
    path, family, width = config.path, config.family, config.size("hidden_size")
    patches = (config.size("image_size") // config.size("patch_size")) ** 2 if config.kind == "vit" else 0
    causal = config.flag("is_causal", family.decoder and not config.flag("use_bidirectional_attention", False))
    layers = Transformer(path, config.kind, dims, dtype, causal, patches and patches + 1)
    epsilon = config.number("layer_norm_eps", 1e-12 if family.norm == "layer" else 1e-6, 1)
    blocks = config.size("num_hidden_layers", most=MAX_BLOCKS)
    _embed(config, layers, width)
    layers.norm("norm", family.norm, width, epsilon, family.block_norms * blocks + 1)
    weights = _weights(config, layers)
    heads = _attend(config, layers, width, blocks, epsilon, weights)
    _feed_forward(config, layers, width, blocks, weights)
    layers.pointwise("residual", "add", width, 2 * blocks)
    if has_logits := _has_logits(config, layers, family.decoder and causal):
        tied = config.flag("tie_word_embeddings", config.kind.startswith(("gemma", "gpt2")))
        layers.logits(width, config.size("vocab_size"), tied)
    elif family.pooler:
        layers.dense("pooler", width, width, True, batch=layers.batch, activation="tanh")
    layers.softcaps(config.get("attn_logit_softcapping"), config.get("final_logit_softcapping") and has_logits)
    unread = config.fields.unread(IRRELEVANT + ", is_decoder" * causal)
    layers.approximate("model", path.name, *ignored(unread))
    if patches:
        image = layers.batch, config.size("num_channels", 3), config.size("image_size"), config.size("image_size")
        return layers.finished(), {"dim": layers.sizes[:1], "feeds": [Feed("pixel_values", dtype, image, 0)]}
    feeds = layers.feeds(config.size("vocab_size"), blocks, heads)
    return layers.finished(), {"dim": layers.sizes, "feeds": feeds, "has_logits": has_logits}


def _has_logits(config: _HfConfig, layers: Transformer, usually: bool) -> bool:
    """The name of the model's class tells which head it has, and whether it is the family's own code."""
    if not (name := "".join(map(str, config.listed("architectures")[:1]))[:100]):
        return usually
    family = re.sub("_text|[_-]", "", config.kind)
    if not (head := re.fullmatch(rf"{family}(?:Text)?(Model|LMHeadModel|For\w+)", name, re.I)):
        layers.approximate("model", name, f"nnbench does not know this class, and reads it as a {config.kind} model")
        return usually
    has_logits = config.family.decoder and head[1] in _LANGUAGE_HEADS
    if not has_logits and head[1] != "Model":
        layers.findings.note("assumed", "model", name, "it is run without its task's head")
    return has_logits


def _embed(config: _HfConfig, layers: Transformer, width: int) -> None:
    if config.kind == "vit":
        side, patch = config.size("image_size"), config.size("patch_size")
        image = {"batch": layers.batch, "channels": config.size("num_channels", 3), "height": side, "width": side}
        layers.add("patches", Conv, 1, **image, out_channels=width, kernel=patch, stride=patch)
        layers.pointwise("residual", "add", width)
        return
    layers.lookup("embedding", config.size("vocab_size"), width)
    tables = {} if config.family.rope else {"positions": "max_position_embeddings", "token_types": "type_vocab_size"}
    for name, key in tables.items():
        if rows := config.size(key, 0):
            layers.lookup(name, rows, width)
            layers.pointwise("residual", "add", width)


def _weights(config: _HfConfig, layers: Transformer) -> dict[str, Any]:
    """Returns the parameters that say how the blocks' weights are stored."""
    if not (keys := [key for key in config.fields if key.startswith("quantization_config.")]):
        return {}
    method, bits = str(config.get("quantization_config.quant_method")).lower(), config.get("quantization_config.bits")
    if method not in ("gptq", "awq") or bits not in (4, 8):
        config.fields.mark_read(key for key in keys if "kv_cache" not in key)
        layers.approximate("dense", method, "its weights are floats, and the model's are quantised")
        return {}
    if any([config.get("quantization_config.zero_point"), config.get("quantization_config.sym") is False]):
        layers.approximate("dense", method, "its weights have no zero points")
    group = config.get("quantization_config.group_size", 128)
    return {"w_dtype": f"int{bits}", "group_size": None if group == -1 else group}


def _attend(
    config: _HfConfig, layers: Transformer, width: int, blocks: int, epsilon: float, weights: dict[str, Any]
) -> Heads:
    family, heads = config.family, config.size("num_attention_heads")
    kv_heads, size = config.size("num_key_value_heads", heads), config.size("head_dim", max(1, width // heads))
    bias = config.flag("qkv_bias", config.flag("attention_bias", "qkv" in family.biased))
    if family.joined:
        layers.dense("query_key_value", width, (heads + 2 * kv_heads) * size, bias, blocks, **weights)
    else:
        layers.dense("query", width, heads * size, bias, blocks, **weights)
        layers.dense("key_and_value", width, kv_heads * size, bias, 2 * blocks, **weights)
    for name, number in (("query", heads), ("key", kv_heads)) * family.head_norms:
        layers.norm(f"{name}_norm", family.norm, size, epsilon, blocks, number)
    rotary = int(size * config.number("partial_rotary_factor", 1, 1)) if family.rope else 0
    divisor = config.number("query_pre_attn_scalar", size) if config.flag("scale_attn_weights", True) else 1
    shape = Heads(heads, kv_heads, size, size, rotary, (divisor or size) ** -0.5)
    window, local = _windows(config, blocks) if family.rope else (0, 0)
    layers.attention(shape, local, window)
    layers.attention(shape, blocks - local)
    bias = config.flag("attention_bias", "output" in family.biased)
    layers.dense("output", heads * size, width, bias, blocks, **weights)
    return shape


def _windows(config: _HfConfig, blocks: int) -> tuple[int, int]:
    """Gives the window, and how many blocks have it."""
    window = config.size("sliding_window", 0) * config.flag("use_sliding_window", True)
    if config.kind == "gemma3_text" and window and config.flag("use_bidirectional_attention", False):
        window = window // 2 + 1  # it states the width of both sides together
    period, kinds = config.size("sliding_window_pattern", 0), config.listed("layer_types")
    understood = kinds or not window or "max_window_layers" in config.family.defaults  # other families differ on it
    first = config.size("max_window_layers", 0) if understood else 0
    if not kinds:
        return window, sum(has_window(block, period) for block in range(first, blocks))
    known = {kind: kind for kind in ("full_attention", "sliding_attention")}
    local = [config.choice("layer type", str(kind), known) for kind in kinds].count("sliding_attention")
    if len(kinds) != blocks:
        raise InputError(f"{config.path}: layer_types lists {len(kinds)} of {blocks} layers; give one type for each")
    if local and not window:
        raise InputError(f"{config.path}: layer_types has sliding_attention, but no sliding_window is on; add one")
    return window, local


def _feed_forward(config: _HfConfig, layers: Transformer, width: int, blocks: int, weights: dict[str, Any]) -> None:
    inner, sparse = config.size("intermediate_size", 4 * width if config.kind == "gpt2" else None), 0
    if experts := config.size("num_experts", 0):
        step, plain = config.size("decoder_sparse_step", 1), set(map(str, config.listed("mlp_only_layers")))
        sparse = sum(str(block) not in plain for block in range(step - 1, blocks, step))
        layers.dense("router", width, experts, False, sparse)
        with layers.experts(experts, config.size("num_experts_per_tok")) as (working, rows):
            narrow = config.size("moe_intermediate_size", inner)
            _mlp(config, layers, width, narrow, sparse * working, weights | {"batch": rows})
    _mlp(config, layers, width, inner, blocks - sparse, weights | {"batch": layers.tokens})


def _mlp(config: _HfConfig, layers: Transformer, width: int, inner: int, count: int, values: dict[str, Any]) -> None:
    family = config.family
    name = str(config.get("hidden_activation", "silu" if family.gated else "gelu")).strip().lower()
    fn = config.choice("activation", name, _ACTIVATIONS)
    if fn == "gelu" and config.kind.startswith("gemma"):  # its first configs say so, and mean the approximation
        fn = "gelu_tanh"
    bias = config.flag("mlp_bias", "mlp" in family.biased)
    if family.gated:
        gate = config.choice("activation", fn, _GATES)
        outputs, products = (2 * inner, count) if family.joined else (inner, 2 * count)
        layers.dense("gate_and_up", width, outputs, bias, products, **values)
        layers.pointwise(gate, gate, inner, count, values["batch"])
    else:
        layers.dense("up", width, inner, bias, count, **values, activation=fn)
    layers.dense("down", inner, width, bias, count, **values)
