"""A Hugging Face `config.json`."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnbench import document, schema
from nnbench.errors import InputError, shown, suggest
from nnbench.importers.dims import Dims
from nnbench.importers.mapping.findings import Findings
from nnbench.importers.transformer.layers import Layers
from nnbench.ops import Conv
from nnbench.ops.dtypes import FLOATS, usual_name
from nnbench.ops.elementwise import GATES

SIGN = re.compile(rb'"model_type"\s*:')
_MAX_BYTES = 2_000_000


@dataclass(frozen=True)
class _Family:
    """What its code does, and its config does not say. The defaults are Llama's."""

    decoder: bool = True
    norm: str = "rms"
    block_norms: int = 2
    head_norms: bool = False
    rope: bool = True
    gated: bool = True
    joined: bool = False
    """One product makes the queries, keys and values, and one the gate and what it gates."""
    biased: tuple[str, ...] = ()
    pooler: bool = False
    local_of: int = 0
    """One in this many blocks has no window. With 0, all have the config's."""
    defaults: dict[str, Any] = field(default_factory=dict)


_CLASSIC = _Family(norm="layer", rope=False, gated=False, biased=("qkv", "output", "mlp"))
_BERT = replace(_CLASSIC, decoder=False, pooler=True)
_GEMMA = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
_FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), _Family()),
    "qwen2": _Family(biased=("qkv",)),
    **dict.fromkeys(("qwen3", "qwen3_moe"), _Family(head_norms=True)),
    "phi3": _Family(joined=True),
    "gemma": _Family(defaults=_GEMMA),
    "gemma2": _Family(block_norms=4, local_of=2, defaults=_GEMMA),
    "gemma3_text": _Family(block_norms=4, head_norms=True, local_of=6, defaults=_GEMMA),
    "gpt2": replace(_CLASSIC, joined=True),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    "distilbert": replace(_BERT, pooler=False),
    "vit": replace(_BERT, pooler=False),
}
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
}
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh")
_GATES = {activation: gate for gate, activation in GATES.items()}


class _Config:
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
        if self.kind not in _FAMILIES:
            hint = suggest(self.kind, _FAMILIES, f"it knows {', '.join(_FAMILIES)}")
            raise InputError(f"{path}: nnbench has no model_type {shown(self.kind)}; {hint}. Or export it to ONNX")
        self.family = _FAMILIES[self.kind]
        self._values = self.family.defaults | {key: each for key, each in values.items() if each is not None}

    def get(self, key: str, default: Any = None) -> Any:
        return next((self._values[each] for each in (key, *_SPELLINGS.get(key, ())) if each in self._values), default)

    def size(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, default)) is None:
            raise InputError(f"{self.path}: it has no {key}, which a {self.kind} model needs; add it")
        try:
            return schema.integer(value, 1 if default is None else min(1, default))
        except ValueError as error:
            raise InputError(f"{self.path}: {key}: {error}") from None

    def choice(self, key: str, value: str, known: dict[str, str]) -> str:
        if value not in known:
            raise InputError(f"{self.path}: nnbench has no {key} {shown(value)} here; {suggest(value, known)}")
        return known[value]


def read(path: Path, dims: Dims) -> Findings:
    config = _Config(path)
    family, width = config.family, config.size("hidden_size")
    dtype = config.choice("dtype", usual_name(str(config.get("dtype", "float32"))), {str(x): str(x) for x in FLOATS})
    patches = (config.size("image_size") // config.size("patch_size")) ** 2 if config.kind == "vit" else 0
    layers = Layers(path, config.kind, dims, dtype, family.decoder, patches and patches + 1)
    try:
        epsilon = schema.number(config.get("layer_norm_eps", 1e-12 if family.norm == "layer" else 1e-6), 0, 1)
    except ValueError as error:
        raise InputError(f"{path}: the epsilon of its norms: {error}") from None
    blocks = config.size("num_hidden_layers")
    _embed(config, layers, width)
    layers.norm("norm", family.norm, width, epsilon, family.block_norms * blocks + 1)
    weights = _weights(config, layers)
    _attend(config, layers, width, blocks, epsilon, weights)
    _feed_forward(config, layers, width, blocks, weights)
    layers.pointwise("residual", "add", width, 2 * blocks)
    if family.decoder:
        layers.logits(width, config.size("vocab_size"))
    elif family.pooler:
        layers.dense("pooler", width, width, True, batch=layers.batch, activation="tanh")
    return layers.findings


def _embed(config: _Config, layers: Layers, width: int) -> None:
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


def _weights(config: _Config, layers: Layers) -> dict[str, Any]:
    """How the blocks' weights are stored."""
    if not isinstance(scheme := config.get("quantization_config"), dict):
        return {}
    method = str(scheme.get("quant_method")).lower()
    if method not in ("gptq", "awq") or scheme.get("bits") not in (4, 8):
        layers.findings.note("approximated", "dense", method, "its weights are floats, and the model's are quantised")
        return {}
    if scheme.get("zero_point") or scheme.get("sym") is False:
        layers.findings.note("approximated", "dense", method, "its weights have no zero points")
    group = scheme.get("group_size", 128)
    return {"w_dtype": f"int{scheme['bits']}", "group_size": None if group == -1 else group}


def _attend(config: _Config, layers: Layers, width: int, blocks: int, epsilon: float, weights: dict[str, Any]) -> None:
    family, heads = config.family, config.size("num_attention_heads")
    kv_heads, size = config.size("num_key_value_heads", heads), config.size("head_dim", max(1, width // heads))
    bias = bool(config.get("attention_bias", config.get("qkv_bias", "qkv" in family.biased)))
    if family.joined:
        layers.dense("query_key_value", width, (heads + 2 * kv_heads) * size, bias, blocks, **weights)
    else:
        layers.dense("query", width, heads * size, bias, blocks, **weights)
        layers.dense("key_and_value", width, kv_heads * size, bias, 2 * blocks, **weights)
    for name, number in (("query", heads), ("key", kv_heads)) * family.head_norms:
        layers.norm(f"{name}_norm", family.norm, size, epsilon, blocks, number)
    window = config.size("sliding_window", 0) if config.get("use_sliding_window", True) else 0
    if isinstance(kinds := config.get("layer_types"), list):
        whole = max(0, blocks - kinds.count("sliding_attention"))
    else:
        whole = blocks // config.size("sliding_window_pattern", family.local_of) if family.local_of else 0
    layers.attention(heads, kv_heads, size, blocks - whole, family.rope, window)
    layers.attention(heads, kv_heads, size, whole, family.rope)
    if config.get("attn_logit_softcapping"):
        layers.findings.note("approximated", "attention", "attention", "its logits are not capped")
    bias = bool(config.get("attention_bias", "output" in family.biased))
    layers.dense("output", heads * size, width, bias, blocks, **weights)


def _feed_forward(config: _Config, layers: Layers, width: int, blocks: int, weights: dict[str, Any]) -> None:
    family, rows, count = config.family, layers.tokens, blocks
    inner = config.size("intermediate_size", 4 * width if config.kind == "gpt2" else None)
    if experts := config.size("num_experts", 0):
        layers.dense("router", width, experts, False, blocks)
        working, rows = layers.experts(experts, config.size("num_experts_per_tok"))
        count, inner = blocks * working, config.size("moe_intermediate_size", inner)
    usual = "silu" if family.gated else "gelu"
    fn = config.choice("activation", str(config.get("hidden_activation", usual)).strip().lower(), _ACTIVATIONS)
    bias, values = bool(config.get("mlp_bias", "mlp" in family.biased)), weights | {"batch": rows}
    if family.gated:
        gate = config.choice("activation", fn, _GATES)
        outputs, products = (2 * inner, count) if family.joined else (inner, 2 * count)
        layers.dense("gate_and_up", width, outputs, bias, products, **values)
        layers.pointwise(gate, gate, inner, count, rows)
    else:
        layers.dense("up", width, inner, bias, count, **values, activation=fn)
    layers.dense("down", inner, width, bias, count, **values)
