"""Builds a Hugging Face model from transformers' own classes.

nnbench reads the folder itself, and hands over only values. Given the folder, transformers would follow it to pickles,
to the folder's code, or to kernels on the hub.
"""

import copy
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from nnbench.problems.models.model import Model
from nnbench.support import document, host
from nnbench.support.errors import Unsupported

os.environ["HF_HUB_OFFLINE"] = "1"
import transformers
from safetensors.torch import load_file

_NOT_PASSED_ON = ("implementation", "auto_map", "custom_", "kernel_config", "transformers_weights", "name_or_path")
Outputs = tuple[torch.Tensor, ...]


class TransformersModule(torch.nn.Module):
    """It takes the first input, and then each layer's keys and values. A decoder gives the last token's logits."""

    def __init__(self, inner: Any, name: str) -> None:
        super().__init__()
        self.inner, self._name, self._decodes = inner, name, inner.can_generate()
        takes = inspect.signature(inner.forward).parameters
        trims, self._cache_name = "logits_to_keep" in takes, "cache" if "cache" in takes else "past_key_values"
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if trims else {}) if self._decodes else {}

    def forward(self, first: torch.Tensor, *past: torch.Tensor) -> Outputs:
        return self.step(first, self._cache(past))

    def step(self, first: torch.Tensor, cache: Any) -> Outputs:
        first = first.to(self.inner.dtype) if first.is_floating_point() else first
        given = {self._name: first} | ({} if cache is None else {self._cache_name: cache})
        results = self.inner(**given, **self._options, return_dict=True)
        return (results.logits,) if self._decodes else tuple(x for x in results.values() if torch.is_tensor(x))

    def bound(self, step: Callable[..., Outputs], first: torch.Tensor, *past: torch.Tensor) -> Callable[[], Outputs]:
        """Each call starts from the same cache, as one step of transformers' loop would find it, with none copied."""
        cache = self._cache(past)

        def call() -> Outputs:
            if (own := copy.copy(cache)) is not None:
                own.layers = list(map(copy.copy, cache.layers))
            return step(first, own)

        return call

    def primed(self, tokens: torch.Tensor) -> Outputs:
        """Returns each layer's keys and values after these tokens."""
        self.step(tokens, cache := transformers.DynamicCache())
        return tuple(each for layer in cache.layers for each in (layer.keys, layer.values))

    def _cache(self, past: Outputs) -> Any:
        cache = transformers.DynamicCache(config=self.inner.config) if past else None
        for layer in range(len(past) // 2):
            cache.update(*(each.to(self.inner.dtype) for each in past[2 * layer : 2 * layer + 2]), layer)  # type: ignore[union-attr]
        return cache


def loader(model: Model, device: str, exporting: bool) -> Callable[[], TransformersModule]:
    """Imports the model's class, and sees that it fits. What it returns then does what an application's load does."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    values = json.loads(document.read_text(Path(model.file)), object_hook=_plain)
    if (kind := str(values.pop("model_type")).lower()) not in transformers.CONFIG_MAPPING:
        raise Unsupported(f"transformers has no {kind} model, and nnbench runs no code from a model's folder")
    if values.get("quantization_config"):
        raise Unsupported("nnbench cannot load transformers' quantised weights; export the model to ONNX")
    config = transformers.AutoConfig.for_model(kind, **values)
    if config.is_encoder_decoder:
        raise Unsupported("it has an encoder and a decoder; export each to ONNX")
    options = {"dtype": getattr(torch, model.dtype)} | ({"attn_implementation": "eager"} if exporting else {})
    chosen = _class(config, model.has_logits)
    with torch.device("meta"):
        _require_room(chosen._from_config(copy.deepcopy(config), **options), model, device)

    def load() -> TransformersModule:
        torch.manual_seed(0)  # every process must draw the same weights
        if stored := {name: each for file in model.weight_files for name, each in load_file(file).items()}:
            inner = chosen.from_pretrained(None, config=config, state_dict=stored, **options)
        else:
            inner = chosen._from_config(config, **options)
        return TransformersModule(inner, model.feeds[0].name).to(device).eval().requires_grad_(False)

    return load


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in values.items() if not any(word in key for word in _NOT_PASSED_ON)}


def _class(config: Any, has_logits: bool) -> Any:
    heads = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    for mapping in heads if has_logits else ():
        if type(config) in mapping and (found := mapping[type(config)]).config_class is type(config):
            return found
    return transformers.MODEL_MAPPING[type(config)]


def _require_room(shapes: Any, model: Model, device: str) -> None:
    """The cache is held as it was given, and again as the step extends it."""
    weights = sum(each.nbytes for each in shapes.parameters())
    needed = weights + 2 * sum(each.nbytes for each in model.inputs())
    on_gpu = device.startswith("cuda")
    if on_gpu and needed > (free := torch.cuda.mem_get_info(device)[0]):
        raise Unsupported(f"the model needs {host.size_text(needed)}; the device has {host.size_text(free)} free")
    host.require_memory(weights if on_gpu else needed, "the model")
