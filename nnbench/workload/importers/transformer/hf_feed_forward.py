"""The feed-forward half of a Hugging Face model's blocks, and how its weights are stored."""

from typing import Any

from nnbench.problems.ops.elementwise import GATES
from nnbench.workload.importers.transformer.hf_config import HfConfig
from nnbench.workload.importers.transformer.layers import ExpertCounts, Transformer

Storage = dict[str, Any]
"""It holds the parameters of a product that say how its weights are stored."""

_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh")
_GATES = {activation: gate for gate, activation in GATES.items()}


def storage(config: HfConfig, layers: Transformer) -> tuple[Storage, Storage]:
    """Returns that of the blocks' dense layers, and that of their experts."""
    if not (keys := [key for key in config.fields if key.startswith("quantization_config.")]):
        return {}, {}
    method, bits = str(config.get("quantization_config.quant_method")).lower(), config.get("quantization_config.bits")
    if method == "mxfp4" and config.kind == "gpt_oss":
        config.get("quantization_config.modules_to_not_convert")  # it lists all but the experts
        return {}, {"w_dtype": "mxfp4"}
    if method == "fp8" and (block := config.listed("quantization_config.weight_block_size"))[1:] == block[:1] != []:
        scaled = {"dtype": "float8_e4m3", "y_dtype": layers.dtype, "scale_block": block[0]}
        layers.findings.note("assumed", "dense", method, "its inputs have been quantised already")
        return scaled, scaled
    if method not in ("gptq", "awq") or bits not in (4, 8):
        config.fields.mark_read(key for key in keys if "kv_cache" not in key)
        layers.approximate("dense", method, "its weights are floats, and the model's are quantised")
        return {}, {}
    if any([config.get("quantization_config.zero_point"), config.get("quantization_config.sym") is False]):
        layers.approximate("dense", method, "its weights have no zero points")
    group = config.get("quantization_config.group_size", 128)
    grouped = {"w_dtype": f"int{bits}", "group_size": None if group == -1 else group}
    return grouped, grouped


def add(config: HfConfig, layers: Transformer, width: int, blocks: int, dense: Storage, routed: Storage) -> None:
    inner, sparse = config.size("intermediate_size", 4 * width if config.kind == "gpt2" else None), 0
    if count := config.size("num_experts", 0):
        step, plain = config.size("decoder_sparse_step", 1), set(map(str, config.listed("mlp_only_layers")))
        first = config.size("first_k_dense_replace", 0)
        sparse = sum(block >= first and str(block) not in plain for block in range(step - 1, blocks, step))
        experts, narrow = (
            ExpertCounts(count, config.size("num_experts_per_tok")),
            config.size("moe_intermediate_size", inner),
        )
        layers.dense("router", width, count, "mlp" in config.family.biased, sparse)
        layers.route(experts, sparse)
        _mlp(config, layers, "experts_", (width, narrow), sparse, routed | {"experts": experts})
        shared = config.size("shared_expert_intermediate_size", narrow * config.size("n_shared_experts", 0))
        _mlp(config, layers, "shared_", (width, shared), sparse * bool(shared), dense)
        layers.dense("shared_gate", width, 1, False, sparse * bool(shared) * config.family.output_gates)
    else:
        inner = config.size("shared_expert_intermediate_size", inner)  # Granite then has only its shared layers
    _mlp(config, layers, "", (width, inner), blocks - sparse, dense)


def _mlp(
    config: HfConfig, layers: Transformer, prefix: str, sizes: tuple[int, int], count: int, values: Storage
) -> None:
    family, (width, inner), experts = config.family, sizes, values.get("experts")
    name = str(config.get("hidden_activation", "silu" if family.gated else "gelu")).strip().lower()
    fn = config.choice("activation", name, _ACTIVATIONS)
    if fn == "gelu" and config.kind.startswith("gemma"):  # its first configs say so, and mean the approximation
        fn = "gelu_tanh"
    bias = config.flag("mlp_bias", "mlp" in family.biased)
    if family.gated:
        gate = config.choice("activation", fn, _GATES)
        outputs, products = (2 * inner, count) if family.joined or experts else (inner, 2 * count)
        layers.dense(f"{prefix}gate_and_up", width, outputs, bias, products, **values)
        layers.gate(gate, inner, count, experts)
    else:
        layers.dense(f"{prefix}up", width, inner, bias, count, **values, activation=fn)
    layers.down(f"{prefix}down", inner, width, bias, count, **values)
