"""A GGUF language model. Its list of tensors gives each product, with the type of its own weights."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from nnbench import schema
from nnbench.errors import InputError, shown
from nnbench.importers.dims import Dims
from nnbench.importers.mapping.findings import Findings
from nnbench.importers.transformer import gguf_header
from nnbench.importers.transformer.gguf_header import Header, Stored
from nnbench.importers.transformer.layers import Layers

_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
_EXACT = {2: "int4", 8: "int8"}
"""Q4_0 and Q8_0, which have one scale for 32 weights."""
_OTHERS = {3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 39: "MXFP4"}
_GROUP = 32
_IN_A_BLOCK = re.compile(r"blk\.\d+\.")
_PRODUCTS = re.compile(r"attn_(q|k|v|qkv|output)|ffn_(gate|up|down)(_exps|_shexp)?|ffn_gate_inp(_shexp)?")
_TABLES = ("token_embd", "position_embd", "token_types")
_WHOLE_IN = {"gemma2": 2, "gemma3": 6}
"""One in this many blocks has no window."""


def read(path: Path, dims: Dims) -> Findings:
    return _Model(path, gguf_header.read(path), dims).findings()


class _Model:
    def __init__(self, path: Path, header: Header, dims: Dims) -> None:
        self._path, (self._settings, self._tensors) = path, header
        self._family = str(self._settings.get("general.architecture", ""))
        if self._settings.get("split.count", 1) not in (0, 1):
            raise InputError(f"{path}: only a part of the model; join the parts with `llama-gguf-split --merge`")
        if len((table := self._tensors.get("token_embd.weight", Stored((), 0))).shape) != 2:
            raise InputError(f"{path}: not a language model, since it has no token_embd.weight; give the model itself")
        self._width, self._decoder = table.shape[0], self._setting("attention.causal") is not False
        kinds = {_FLOATS.get(each.kind, "float16") for each in self._tensors.values() if len(each.shape) > 1}
        self._dtype = next(each for each in ("bfloat16", "float16", "float32") if each in kinds)
        self._layers = Layers(path, self._family, dims, self._dtype, self._decoder)

    def _setting(self, key: str) -> Any:
        return self._settings.get(f"{self._family}.{key}")

    def _size(self, key: str, default: int | None = None) -> int:
        try:
            return schema.integer(self._setting(key) or default, 1 if default is None else 0)
        except ValueError:
            name = shown(f"{self._family}.{key}")
            raise InputError(f"{self._path}: {name} is not one size for all blocks; export it to ONNX") from None

    def findings(self) -> Findings:
        layers, blocks = self._layers, self._size("block_count")
        weights = Counter(
            (_IN_A_BLOCK.sub("", stem), each, f"{stem}.bias" in self._tensors)
            for name, each in self._tensors.items()
            if (stem := name.removesuffix(".weight")) != name
        )
        for (name, stored, bias), count in weights.items():
            self._tensor(name, stored, bias, count)
        heads = self._size("attention.head_count")
        sizes = heads, self._size("attention.head_count_kv", heads)
        size, rope = (
            self._size("attention.key_length", self._width // heads),
            "position_embd.weight" not in self._tensors,
        )
        attending = sum(count for (name, *_), count in weights.items() if name == "attn_output")
        whole = attending // _WHOLE_IN[self._family] if self._family in _WHOLE_IN else 0
        layers.attention(*sizes, size, attending - whole, rope, self._size("attention.sliding_window", 0))
        layers.attention(*sizes, size, whole, rope)
        layers.pointwise("residual", "add", self._width, 2 * blocks)
        if self._decoder:
            output = self._tensors.get("output.weight", self._tensors["token_embd.weight"])
            layers.logits(self._width, output.shape[-1], **self._storage("logits", output))
        layers.findings.note("assumed", "dtype", self._dtype, "GGUF does not give the type of the activations")
        return layers.findings

    def _tensor(self, name: str, stored: Stored, bias: bool, count: int) -> None:
        layers, shape = self._layers, stored.shape
        if name in _TABLES and len(shape) == 2:
            layers.lookup(name, *shape[::-1])
        elif "norm" in name and len(shape) == 1:
            rms = self._setting("attention.layer_norm_rms_epsilon")
            epsilon = rms or self._setting("attention.layer_norm_epsilon")
            per_head = name in ("attn_q_norm", "attn_k_norm") and shape[0] < self._width
            heads = self._size("attention.head_count") if per_head else 1
            heads = self._size("attention.head_count_kv", heads) if per_head and "_k_" in name else heads
            form = "rms" if rms else "layer"
            layers.norm(name, form, shape[0], epsilon if isinstance(epsilon, float) else 1e-5, count, heads)
        elif _PRODUCTS.fullmatch(name) and len(shape) in (2, 3) and all(shape):
            working, rows = (
                layers.experts(shape[2], self._size("expert_used_count")) if shape[2:] else (1, layers.tokens)
            )
            if name.startswith("ffn_down"):
                layers.pointwise(fn := self._activation(shape[0]), fn, shape[0], count * working, rows)
            layers.dense(name, shape[0], shape[1], bias, count * working, batch=rows, **self._storage(name, stored))
        elif len(shape) > 1 and name != "output":
            for _ in range(count):
                layers.findings.leave_out(name, name, "nnbench does not know this tensor", None, math.prod(shape))

    def _activation(self, inner: int) -> str:
        """A gate has a tensor of its own, or is the other half of ffn_up."""
        up = next((each.shape for name, each in self._tensors.items() if name.endswith(".ffn_up.weight")), ())
        if not any(".ffn_gate" in name for name in self._tensors) and up[1:] != (2 * inner,):
            return "gelu_tanh"
        return "geglu_tanh" if self._family.startswith("gemma") else "swiglu"

    def _storage(self, name: str, stored: Stored) -> dict[str, Any]:
        if stored.kind in _FLOATS:
            return {}
        kind = _OTHERS.get(stored.kind, "of another type")
        w_dtype = _EXACT.get(stored.kind, "int8" if kind[:2] in ("Q5", "Q6") else "int4")
        if stored.kind not in _EXACT:
            reason = f"its weights are {w_dtype} in groups of {_GROUP}, and the model's are {kind}"
            self._layers.findings.note("approximated", "dense", name, reason)
        return {"w_dtype": w_dtype, "group_size": _GROUP}
