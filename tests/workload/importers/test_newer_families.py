"""Models with experts, latent attention or recurrences, from a config and from a GGUF header."""

import copy
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from importing import imported
from support import cases_of

import nnbench
from nnbench.tensors.block_format import BlockFormat

GRANITE = {"hidden_size": 4096, "intermediate_size": 768, "shared_intermediate_size": 1536, "num_hidden_layers": 40}
GRANITE |= {"num_local_experts": 72, "num_experts_per_tok": 10, "num_key_value_heads": 8, "mamba_d_state": 128}
GRANITE |= {"vocab_size": 100352, "tie_word_embeddings": True}
GRANITE |= {"layer_types": ["attention" if block % 10 == 5 else "mamba" for block in range(40)]}
GEMMA = {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62, "head_dim": 128}
GEMMA |= {"num_attention_heads": 32, "num_key_value_heads": 16}
PUBLISHED = {
    "gpt-oss-20b": ("gpt_oss", {"num_hidden_layers": 24, "num_local_experts": 32}, 20.91e9),
    "gpt-oss-120b": ("gpt_oss", {}, 116.83e9),
    "DeepSeek-V3": ("deepseek_v3", {}, 671e9),
    "gemma-3-27b": ("gemma3_text", GEMMA, 27.0e9),
    "Qwen3-Next-80B": ("qwen3_next", {}, 80e9),
    "Qwen3.5-9B": ("qwen3_5_text", {}, 9e9),
    "granite-4.0-h-small": ("granitemoehybrid", GRANITE, 32e9),
}
DECODING, READING = ("sequence=1", "past=2047"), ("sequence=64",)


def saved(kind, **values):
    """transformers' defaults for a family are the sizes of one of its models."""
    (config := transformers.AutoConfig.for_model(kind, **copy.deepcopy(values))).save_pretrained(".")
    return config


def weights(cases, tied=False):
    def count(op, tensor):
        decoded = isinstance(tensor.dtype, BlockFormat) and tensor.dtype.block_size / tensor.dtype.block_bytes
        return tensor.size * (decoded or 1) * (tensor.constant or (op.name, tensor.name) == ("gather", "x"))

    held = (case for case in cases if not (tied and case.name == "logits"))
    return sum(case.count * count(case.op, each) for case in held for each in case.op.inputs())


@pytest.mark.parametrize("dims", [DECODING, READING], ids=["decoding", "reading"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_configs_weights_add_up_to_the_published_count(name, dims):
    kind, values, published = PUBLISHED[name]
    config = saved(kind, **values)
    cases, lines = imported("config.json", *dims)
    assert (total := weights(cases, config.tie_word_embeddings)) == pytest.approx(published, rel=0.01)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert total == pytest.approx(sum(each.numel() for each in model.parameters()), rel=0.001)
    ignored = [line.partition("ignores its ")[2] for line in lines if "ignores" in line]
    assert ignored == ["n_group=8, topk_group=4"] * (kind == "deepseek_v3")


def by_name(*dims, source="config.json"):
    return {case.name: case for case in imported(source, *dims)[0]}


def test_latent_attention_is_expanded_for_a_prompt_and_absorbed_against_a_cache():
    saved("deepseek_v3", quantization_config={"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]})
    reading, decoding = (by_name(*dims) for dims in (READING, DECODING))
    heads = [(x.kv_count, x.head_size, x.value_size) for x in (reading["attention"].op, decoding["attention"].op)]
    assert heads == [(128, 192, 128), (1, 576, 512)]
    assert decoding["attention"].op.factor == pytest.approx(reading["attention"].op.factor)
    assert decoding["attention"].step.kv_cache_bytes == 61 * 2048 * 576 * 4
    down = reading["experts_down"]
    assert (down.count, down.op.dtype, down.op.scale_block, down.op.tokens) == (58, "float8_e4m3", 128, 64 * 8)


def test_gpt_oss_has_sinks_and_its_experts_are_in_mxfp4():
    saved("gpt_oss", quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})
    cases = by_name(*DECODING)
    assert [(x.count, x.op.window, x.op.sinks) for x in (cases["local_attention"], cases["attention"])] == [
        *((18, 128, True), (18, 0, True))
    ]
    assert (cases["experts_down"].op.w_dtype, cases["query"].op.w_dtype) == ("mxfp4", None)


def test_a_hybrid_runs_whole_only_with_no_past():
    saved("qwen3_next")
    cases, (remark, *_) = imported("config.json", *DECODING)
    assert remark.startswith("The model itself runs only with no past")
    counts = {case.op.name: case.count for case in cases}
    assert (counts["gated_delta"], counts["attention"]) == (36, 12)
    assert by_name(*DECODING)["rope_key"].op.rotary_size == 64


def experts(width, inner, number, kind="Q4_K"):
    products = {"ffn_gate_exps": (width, inner), "ffn_up_exps": (width, inner), "ffn_down_exps": (inner, width)}
    return {"ffn_gate_inp": ("F32", width, number)} | {name: (kind, *x, number) for name, x in products.items()}


def mlp(width, inner, suffix=""):
    return quantised(
        {f"ffn_gate{suffix}": (width, inner), f"ffn_up{suffix}": (width, inner), f"ffn_down{suffix}": (inner, width)}
    )


def attention(width, q, kv, output=0):
    return quantised(
        {"attn_q": (width, q), "attn_k": (width, kv), "attn_v": (width, kv), "attn_output": (output or q, width)}
    )


def quantised(shapes):
    return {name: ("Q8_0", *shape) for name, shape in shapes.items()}


def heads(count, kv, size, value=0):
    sizes = {"head_count": count, "head_count_kv": kv, "key_length": size, "value_length": value or size}
    return {f"attention.{key}": each for key, each in sizes.items()}


def recurrence(inner, state, count, groups):
    return {"ssm.inner_size": inner, "ssm.state_size": state, "ssm.time_step_rank": count, "ssm.group_count": groups}


LATENT = {"attn_q_a": (7168, 1536), "attn_q_b": (1536, 24576), "attn_kv_a_mqa": (7168, 576)}
LATENT = quantised(LATENT | {"attn_k_b": (128, 512, 128), "attn_v_b": (512, 128, 128), "attn_output": (16384, 7168)})
DELTA = quantised({"attn_qkv": (2048, 8192), "attn_gate": (2048, 4096), "ssm_ba": (2048, 64), "ssm_out": (4096, 2048)})
DELTA |= {"ssm_conv1d": ("F32", 4, 8192), "ssm_norm": ("F32", 128)}
NEXT = experts(2048, 512, 512) | mlp(2048, 512, "_shexp") | {"ffn_gate_inp_shexp": ("F32", 2048)}
MAMBA = quantised({"ssm_in": (4096, 16768), "ssm_out": (8192, 4096)})
MAMBA |= {"ssm_conv1d": ("F32", 4, 8448), "ssm_norm": ("F32", 8192, 1)}
SMALL = experts(4096, 768, 72) | mlp(4096, 1536, "_shexp")
HEADERS = {
    "gpt-oss-20b": (
        ("gpt-oss", 2880, 201088),
        heads(64, 8, 64) | {"expert_used_count": 4, "attention.sliding_window": 128},
        [attention(2880, 4096, 512) | experts(2880, 2880, 32, "MXFP4") | {"attn_sinks": ("F32", 64)}] * 24,
    ),
    "DeepSeek-V3": (
        ("deepseek2", 7168, 129280),
        heads(128, 1, 576, 512) | {"expert_used_count": 8, "attention.key_length_mla": 192, "rope.dimension_count": 64},
        [LATENT | mlp(7168, 18432)] * 3 + [LATENT | experts(7168, 2048, 256) | mlp(7168, 2048, "_shexp")] * 58,
    ),
    "gemma-3-27b": (
        ("gemma3", 5376, 262208),
        heads(32, 16, 128) | {"attention.sliding_window": 4096},
        [attention(5376, 4096, 2048) | mlp(5376, 21504)] * 62,
    ),
    "Qwen3-Next-80B": (
        ("qwen3next", 2048, 151936),
        heads(16, 2, 256) | recurrence(4096, 128, 32, 16) | {"expert_used_count": 10, "rope.dimension_count": 64},
        ([DELTA | NEXT] * 3 + [attention(2048, 8192, 512, 4096) | NEXT]) * 12,
    ),
    "granite-4.0-h-small": (
        ("granitehybrid", 4096, 100352),
        heads(32, ([0] * 9 + [8]) * 4, 128) | recurrence(8192, 128, 128, 1) | {"expert_used_count": 10},
        ([MAMBA | SMALL] * 9 + [attention(4096, 4096, 1024) | SMALL]) * 4,
    ),
}


def header(name, tied):
    (family, width, vocabulary), settings, blocks = HEADERS[name]
    writer = gguf.GGUFWriter("m.gguf", family)
    for key, value in (settings | {"block_count": len(blocks)}).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{family}.{key}", value)
    tensors = quantised(dict.fromkeys(("token_embd", "output")[: 2 - tied], (width, vocabulary)))
    tensors |= {f"blk.{at}.{key}": each for at, block in enumerate(blocks) for key, each in block.items()}
    for key, (kind, *shape) in tensors.items():
        writer.add_tensor_info(f"{key}.weight", shape[::-1], "float32", 0, gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


@pytest.mark.parametrize("name", HEADERS)
def test_a_gguf_header_has_the_weights_and_the_mixers_of_its_config(name):
    kind, values, published = PUBLISHED[name]
    header(name, tied := saved(kind, **values).tie_word_embeddings)
    cases, lines = imported("m.gguf", *DECODING)
    assert weights(cases, tied) == pytest.approx(published, rel=0.01)
    assert [line for line in lines if "ignores" in line or "does not know" in line] == []

    def mixers(cases):
        found = (
            case for case in cases if case.op.name in ("attention", "rope", "gated_delta", "selective_scan", "topk")
        )
        return sorted((x.count, sorted((x.op.identity() | {"dtype": "", "logit_scale": 0}).items())) for x in found)

    assert mixers(cases) == mixers(imported("config.json", *DECODING)[0])


@pytest.mark.parametrize("name", ["gpt-oss-20b", "DeepSeek-V3", "Qwen3-Next-80B", "granite-4.0-h-small"])
def test_a_written_workload_has_the_same_cases(name):
    saved(PUBLISHED[name][0], **PUBLISHED[name][1])
    nnbench.import_workload("config.json", "w.yaml", dims=DECODING)
    assert Path("w.yaml").read_text().count("op: moe_dense") >= 2
    assert [x.id for x in imported("w.yaml")[0]] == [x.id for x in imported("config.json", *DECODING)[0]]


@pytest.mark.parametrize(
    ("workload", "published"),
    [
        ("gpt-oss-decode", 20.91e9),
        ("moonlight-decode", 16e9),
        ("llama3-decode-q4-k", 8.03e9),
        ("llama3-serving", 8.03e9),
    ],
)
def test_a_bundled_model_has_the_published_count(workload, published):
    assert weights(cases_of(workload)) == pytest.approx(published, rel=0.01)
