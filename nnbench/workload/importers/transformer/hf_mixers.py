"""The half of a Hugging Face model's blocks that mixes tokens: attention, latent attention or a recurrence."""

from nnbench.problems.ops import GatedDelta, SelectiveScan
from nnbench.support.errors import InputError
from nnbench.workload.importers.transformer.hf_config import HfConfig
from nnbench.workload.importers.transformer.hf_feed_forward import Storage
from nnbench.workload.importers.transformer.layers import Heads, Transformer, has_window

_FULL, _LOCAL, _RECURRENT = "full_attention", "sliding_attention", "linear_attention"


class TokenMixers:
    def __init__(self, config: HfConfig, layers: Transformer, width: int, epsilon: float, storage: Storage) -> None:
        self._config, self._layers, self._width, self._epsilon, self._storage = config, layers, width, epsilon, storage

    def add(self, blocks: int) -> Heads | None:
        """Returns the heads, if every block has a plain cache of keys and values."""
        window, kinds = self._kinds(blocks)
        if self._config.family.latent:
            self._latent(blocks)
            return None
        if recurrent := kinds.count(_RECURRENT):
            (self._gated_delta if self._config.family.recurrence is GatedDelta else self._mamba)(recurrent)
        heads = self._attention(blocks - recurrent, kinds.count(_LOCAL), window)
        return None if recurrent else heads

    def _dense(self, name: str, inputs: int, outputs: int, bias: bool, count: int) -> None:
        self._layers.dense(name, inputs, outputs, bias, count, **self._storage)

    def _norm(self, name: str, size: int, count: int, heads: int = 1) -> None:
        self._layers.norm(name, self._config.family.norm, size, self._epsilon, count, heads)

    def _kinds(self, blocks: int) -> tuple[int, list[str]]:
        """Gives the window, and each block's kind."""
        config = self._config
        if not config.family.rope:
            return 0, []
        window = config.size("sliding_window", 0) * config.flag("use_sliding_window", True)
        if config.kind == "gemma3_text" and window and config.flag("use_bidirectional_attention", False):
            window = window // 2 + 1  # it states the width of both sides together
        period, kinds = config.size("sliding_window_pattern", 0), config.listed("layer_types")
        understood = kinds or not window or "max_window_layers" in config.family.defaults  # other families differ on it
        first = config.size("max_window_layers", 0) if understood else 0
        usual, known = _LOCAL, {_FULL: _FULL, _LOCAL: _LOCAL}
        if config.family.recurrence:
            usual, period = _RECURRENT, config.size("full_attention_interval", 0)
            known = {_FULL: _FULL, "attention": _FULL, _RECURRENT: _RECURRENT, "mamba": _RECURRENT}
        if not kinds:
            return window, [usual if block >= first and has_window(block, period) else _FULL for block in range(blocks)]
        kinds = [config.choice("layer type", str(kind), known) for kind in kinds]
        if len(kinds) != blocks:
            raise InputError(
                f"{config.path}: layer_types lists {len(kinds)} of {blocks} layers; give one type for each"
            )
        if _LOCAL in kinds and not window:
            raise InputError(f"{config.path}: layer_types has sliding_attention, but no sliding_window is on; add one")
        return window, kinds

    def _attention(self, blocks: int, local: int, window: int) -> Heads:
        config, layers, width = self._config, self._layers, self._width
        family, heads = config.family, config.size("num_attention_heads")
        kv_heads, size = config.size("num_key_value_heads", heads), config.size("head_dim", max(1, width // heads))
        bias = config.flag("qkv_bias", config.flag("attention_bias", "qkv" in family.biased))
        if family.joined:
            self._dense("query_key_value", width, (heads + 2 * kv_heads) * size, bias, blocks)
        else:
            self._dense("query", width, (1 + family.output_gates) * heads * size, bias, blocks)
            self._dense("key_and_value", width, kv_heads * size, bias, 2 * blocks)
        for name, number in (("query", heads), ("key", kv_heads)) * family.head_norms:
            self._norm(f"{name}_norm", size, blocks, number)
        turns = family.rope and (
            family.recurrence is not SelectiveScan or config.get("position_embedding_type") == "rope"
        )
        rotary = int(size * config.number("partial_rotary_factor", 1, 1)) if turns else 0
        divisor = config.number("query_pre_attn_scalar", size) if config.flag("scale_attn_weights", True) else 1
        scale, cap = (
            config.number("attention_multiplier", (divisor or size) ** -0.5),
            config.number("attn_logit_softcapping", 0),
        )
        shape = Heads(heads, kv_heads, size, size, rotary, scale, cap, family.sinks)
        layers.attention(shape, local, window)
        layers.attention(shape, blocks - local)
        for fn in ("sigmoid", "mul") * family.output_gates:
            layers.pointwise(f"output_gate_{fn}", fn, heads * size, blocks)
        self._dense("output", heads * size, width, config.flag("attention_bias", "output" in family.biased), blocks)
        return shape

    def _latent(self, blocks: int) -> None:
        """A prompt's keys and values are expanded for each head. Against a cache, the queries are compressed."""
        config, layers, width = self._config, self._layers, self._width
        keys = "num_attention_heads", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
        (heads, rank, plain, rotary, value), bias = map(config.size, keys), config.flag("attention_bias", False)
        config.fields.mark_read(("head_dim", "qk_head_dim", "num_key_value_heads"))  # they follow from those
        if query_rank := config.size("q_lora_rank", 0):
            self._dense("query_down", width, query_rank, bias, blocks)
            self._norm("query_norm", query_rank, blocks)
        self._dense("query", query_rank or width, heads * (plain + rotary), False, blocks)
        self._dense("latent", width, rank + rotary, bias, blocks)
        self._norm("latent_norm", rank, blocks)
        if layers.past:
            layers.by_head("absorb_key", plain, rank, heads, blocks, **self._storage)
            layers.attention(
                Heads(heads, 1, rank + rotary, rank, rotary, (plain + rotary) ** -0.5, latent=True), blocks
            )
            layers.by_head("absorb_value", rank, value, heads, blocks, **self._storage)
        else:
            self._dense("key_and_value", rank, heads * (plain + value), False, blocks)
            layers.attention(Heads(heads, heads, plain + rotary, value, rotary), blocks)
        self._dense("output", heads * value, width, bias, blocks)

    def _gated_delta(self, blocks: int) -> None:
        keys = "num_value_heads", "num_key_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
        heads, key_heads, size, value_size, taps = (self._config.size(f"linear_{each}") for each in keys)
        layers, inner = self._layers, heads * value_size
        self._dense("delta_input", self._width, 2 * (key_heads * size + inner), False, blocks)
        layers.dense("delta_rates", self._width, 2 * heads, False, blocks)
        layers.short_conv(2 * key_heads * size + inner, taps, False, blocks)
        layers.recurrence(GatedDelta, blocks, heads=heads, key_heads=key_heads, head_size=size, value_size=value_size)
        self._norm("delta_norm", value_size, blocks, heads)
        layers.gate("swiglu", inner, blocks)
        self._dense("delta_output", inner, self._width, False, blocks)

    def _mamba(self, blocks: int) -> None:
        config, layers = self._config, self._layers
        heads, groups, state, taps = (config.size(f"mamba_{x}") for x in ("n_heads", "n_groups", "d_state", "d_conv"))
        inner, bias = config.size("mamba_expand") * self._width, config.flag("mamba_proj_bias", False)
        self._dense("mamba_input", self._width, 2 * (inner + groups * state) + heads, bias, blocks)
        layers.short_conv(inner + 2 * groups * state, taps, config.flag("mamba_conv_bias", True), blocks)
        layers.recurrence(SelectiveScan, blocks, channels=inner, d_state=state, head_size=inner // heads, groups=groups)
        layers.gate("swiglu", inner, blocks)
        self._norm("mamba_norm", inner, blocks)
        self._dense("mamba_output", inner, self._width, bias, blocks)
