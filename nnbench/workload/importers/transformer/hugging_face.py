"""A Hugging Face `config.json`."""

import os
import re
from pathlib import Path
from typing import Any

from nnbench.problems.models.model import Feed, Model
from nnbench.problems.ops import Conv
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tensors.dtypes import FLOATS, usual_name
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.fields import ignored
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.transformer import hf_feed_forward
from nnbench.workload.importers.transformer.families import FAMILIES, IRRELEVANT
from nnbench.workload.importers.transformer.hf_config import HfConfig
from nnbench.workload.importers.transformer.hf_mixers import TokenMixers
from nnbench.workload.importers.transformer.layers import MAX_BLOCKS, Transformer

SIGN = re.compile(rb'"model_type"\s*:')
_LANGUAGE_HEADS = ("LMHeadModel", "ForCausalLM")
_Read = tuple[Findings, dict[str, Any]]
"""It holds the layers, and the fields that describe the whole model if that can run."""


def read(path: Path, dims: Dims) -> Findings:
    config = HfConfig(path)
    dtype = config.choice("dtype", usual_name(str(config.get("dtype", "float32"))), {str(x): str(x) for x in FLOATS})
    findings, whole = (_known if config.kind in FAMILIES else _unknown)(config, dims, dtype)
    findings.name = _model_name(path)
    stored = sorted(path.parent.glob("model*.safetensors")) if path.name.lower() == "config.json" else []
    weights = tuple(str(each) for each in stored if each.is_file())
    if whole:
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


def _unknown(config: HfConfig, dims: Dims, dtype: str) -> _Read:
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


def _known(config: HfConfig, dims: Dims, dtype: str) -> _Read:
    path, family, width = config.path, config.family, config.size("hidden_size")
    patches = (config.size("image_size") // config.size("patch_size")) ** 2 if config.kind == "vit" else 0
    causal = config.flag("is_causal", family.decoder and not config.flag("use_bidirectional_attention", False))
    layers = Transformer(path, config.kind, dims, dtype, causal, patches and patches + 1)
    epsilon = config.number("layer_norm_eps", 1e-12 if family.norm == "layer" else 1e-6, 1)
    blocks = config.size("num_hidden_layers", most=MAX_BLOCKS)
    _embed(config, layers, width)
    layers.norm("norm", family.norm, width, epsilon, family.block_norms * blocks + 1)
    dense, routed = hf_feed_forward.storage(config, layers)
    heads = TokenMixers(config, layers, width, epsilon, dense).add(blocks)
    hf_feed_forward.add(config, layers, width, blocks, dense, routed)
    layers.pointwise("residual", "add", width, 2 * blocks)
    if has_logits := _has_logits(config, layers, family.decoder and causal):
        tied = config.flag("tie_word_embeddings", config.kind.startswith(("gemma", "gpt2")))
        layers.logits(width, config.size("vocab_size"), tied)
    elif family.pooler:
        layers.dense("pooler", width, width, True, batch=layers.batch, activation="tanh")
    if config.get("final_logit_softcapping") and has_logits:
        layers.cap_logits(config.size("vocab_size"))
    unread = config.fields.unread(IRRELEVANT + ", is_decoder" * causal)
    layers.approximate("model", path.name, *ignored(unread))
    if patches:
        image = layers.batch, config.size("num_channels", 3), config.size("image_size"), config.size("image_size")
        return layers.finished(), {"dim": layers.sizes[:1], "feeds": [Feed("pixel_values", dtype, image, 0)]}
    if layers.past and not heads:
        layers.findings.remarks.append("The model itself runs only with no past, since its cache is not a plain one.")
        return layers.finished(), {}
    feeds = layers.feeds(config.size("vocab_size"), blocks, heads)
    return layers.finished(), {"dim": layers.sizes, "feeds": feeds, "has_logits": has_logits}


def _has_logits(config: HfConfig, layers: Transformer, usually: bool) -> bool:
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


def _embed(config: HfConfig, layers: Transformer, width: int) -> None:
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
