"""A GGUF language model in NumPy, for reference. It holds only one decoded tensor at a time."""

from pathlib import Path
from typing import Any

import numpy as np

from nnbench.problems.models import gguf_header
from nnbench.problems.models.model import Model
from nnbench.problems.models.noise import RoundingNoise
from nnbench.problems.ops.activations import activated
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

ARCHITECTURES = ("llama", "qwen2", "qwen3", "qwen3moe", "gemma3")
_GEMMA_PERIOD, _LARGEST_GEMMA = 6, 62


def reference_run(model: Model, inputs: Arrays, noise: float) -> Arrays:
    tokens = np.hstack(list(inputs.values())[::-1])
    return {"logits": _ReferenceDecoder(Path(model.file), noise).logits(tokens)}


class _ReferenceDecoder:
    def __init__(self, path: Path, noise: float) -> None:
        self._settings, self._tensors = gguf_header.read(path)
        self._family, self._unread = self._settings["general.architecture"], set(self._tensors)
        if self._family not in ARCHITECTURES:
            raise Unsupported(f"nnbench has a reference only for the architectures {', '.join(ARCHITECTURES)}")
        if (scaling := self._get("rope.scaling.type", "none")) not in ("none", "linear"):
            raise Unsupported(f"nnbench's reference has no {scaling} scaling of positions")
        self._file, self._noise = np.memmap(path, np.uint8, "r"), RoundingNoise(noise) if noise else None
        self._is_gemma, self._heads = self._family == "gemma3", self._get("attention.head_count")

    def logits(self, tokens: Array) -> Array:
        x = self._tensor("token_embd.weight", tokens.ravel()).reshape(*tokens.shape, -1)
        x = x * np.float32(x.shape[-1] ** 0.5 if self._is_gemma else 1)
        for block in range(self._get("block_count")):
            at = f"blk.{block}."
            x = x + self._norm(self._attention(self._norm(x, at + "attn_norm"), block), at + "post_attention_norm")
            x = x + self._norm(self._feed_forward(self._norm(x, at + "ffn_norm"), at), at + "post_ffw_norm")
        y = self._dense(self._norm(x[:, -1], "output_norm"), "output" if self._has("output") else "token_embd")
        if self._unread:
            raise Unsupported(f"nnbench's reference does not know its tensor {min(self._unread)}")
        return np.tanh(y / cap) * cap if (cap := self._get("final_logit_softcapping", 0)) else y

    def _get(self, key: str, default: Any = None) -> Any:
        return self._settings.get(f"{self._family}.{key}", default)

    def _has(self, name: str) -> bool:
        return f"{name}.weight" in self._tensors

    def _tensor(self, name: str, part: Any = ...) -> Array:
        """Decodes that part of its first axis."""
        try:
            import gguf
        except ImportError:
            raise Unsupported("it needs the gguf package; install nnbench's ggml extra") from None
        self._unread.discard(name)
        info = self._tensors[name]
        stored = self._file[info.start : info.start + info.nbytes].reshape(*info.shape[:0:-1], -1)
        return np.asarray(gguf.dequantize(np.asarray(stored[part]), gguf.GGMLQuantizationType(info.kind)))

    def _dense(self, x: Array, name: str, part: Any = ...) -> Array:
        y: Array = (self._noise.added(x, True) if self._noise else x) @ self._tensor(f"{name}.weight", part).T
        return y + self._tensor(f"{name}.bias") if f"{name}.bias" in self._tensors else y

    def _norm(self, x: Array, name: str) -> Array:
        if not self._has(name):
            return x
        size: Array = np.sqrt((x * x).mean(-1, keepdims=True) + self._get("attention.layer_norm_rms_epsilon"))
        return x / size * self._tensor(f"{name}.weight")

    def _attention(self, x: Array, block: int) -> Array:
        at, (sequences, steps, width) = f"blk.{block}.attn_", x.shape
        kv_heads = self._get("attention.head_count_kv", self._heads)
        period = self._get("attention.sliding_window_pattern", _GEMMA_PERIOD)
        local = self._is_gemma and (block + 1) % period and self._get("attention.sliding_window", 0)
        q, k, v = (
            self._norm(self._dense(x, at + name).reshape(sequences, steps, heads, -1), f"{at}{name}_norm").swapaxes(
                1, 2
            )
            for name, heads in (("q", self._heads), ("k", kv_heads), ("v", kv_heads))
        )
        q, k = self._rotated(q, bool(local)), self._rotated(k, bool(local))
        size = width / self._heads if self._is_gemma and self._get("block_count") == _LARGEST_GEMMA else q.shape[-1]
        distance = np.arange(steps)[:, None] - np.arange(steps)
        hidden = np.where((distance < 0) | (distance >= (local or steps)), -np.inf, 0).astype(np.float32)
        for head in range(self._heads):
            shared = head * kv_heads // self._heads
            logits = q[:, head] @ k[:, shared].swapaxes(1, 2) * self._get("attention.scale", size**-0.5) + hidden
            q[:, head] = _softmax(logits) @ v[:, shared]
        return self._dense(q.swapaxes(1, 2).reshape(sequences, steps, -1), at + "output")

    def _rotated(self, x: Array, local: bool) -> Array:
        """The converter reorders a Llama's heads so that each pair is two neighbours."""
        half = self._get("rope.dimension_count", x.shape[-1]) // 2
        rates = self._get("rope.freq_base_swa" if local else "rope.freq_base", 1e4) ** (-np.arange(half) / half)
        if not local and self._get("rope.scaling.type") != "none":
            rates /= self._get("rope.scaling.factor", self._get("rope.scale_linear")) or 1
        if self._has("rope_freqs"):
            rates /= self._tensor("rope_freqs.weight")
        pairs = np.arange(2 * half)
        first, second = pairs.reshape(half, 2).T if self._family == "llama" else pairs.reshape(2, half)
        turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * np.arange(x.shape[2])[:, None] * rates)
        x[..., first], x[..., second] = turned.real, turned.imag
        return x

    def _feed_forward(self, x: Array, at: str) -> Array:
        def gated(x: Array, suffix: str = "", expert: Any = ...) -> Array:
            gate, up = (self._dense(x, f"{at}ffn_{name}{suffix}", expert) for name in ("gate", "up"))
            inner = activated("gelu_tanh" if self._is_gemma else "silu", gate).astype(np.float32) * up
            return self._dense(inner, f"{at}ffn_down{suffix}", expert)

        if not self._has(at + "ffn_gate_inp"):
            return gated(x)
        scores, y = self._dense(x, at + "ffn_gate_inp"), np.zeros_like(x)
        chosen = np.argsort(np.argsort(-scores)) < self._get("expert_used_count")
        shares = _softmax(np.where(chosen, scores, -np.inf))
        for expert in np.flatnonzero(chosen.any((0, 1))):
            tokens = chosen[..., expert]
            y[tokens] += gated(x[tokens], "_exps", expert) * shares[tokens, expert, None]
        return y


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
