"""The keys of a Hugging Face `config.json`, under any of their spellings and with their family's defaults."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnbench.support import document, schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.faults import reported_at
from nnbench.workload.importers.fields import Fields
from nnbench.workload.importers.transformer.families import FAMILIES, Family

_MAX_BYTES = 2_000_000
_SPELLINGS = {
    "hidden_size": ("n_embd", "dim"),
    "num_hidden_layers": ("n_layer", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "intermediate_size": ("n_inner", "hidden_dim"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("experts_per_token",),
    "shared_expert_intermediate_size": ("shared_intermediate_size",),
    "hidden_activation": ("hidden_act", "activation_function", "activation"),
    "layer_norm_eps": ("rms_norm_eps", "layer_norm_epsilon"),
    "dtype": ("torch_dtype",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    "partial_rotary_factor": ("rope_parameters.partial_rotary_factor", "rope_scaling.partial_rotary_factor"),
}
_SHARED = ("dtype", "torch_dtype", "quantization_config", "tie_word_embeddings")
"""A config that has a `text_config` states these for all of its parts."""
_NESTED = ("rope_parameters", "rope_scaling", "quantization_config", "full_attention", "sliding_attention")


class HfConfig:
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
