"""Hugging Face configs and GGUF headers. The sizes and parameter counts are those that the models' makers publish."""

import json
import struct
from pathlib import Path

import pytest
from importing import imported
from support import cases_of

from nnbench import InputError

LLAMA = {
    **{"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "torch_dtype": "bfloat16"},
    **{"hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_scaling": None},
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
QWEN = {"model_type": "qwen2", "hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
PHI = {"model_type": "phi3", "hidden_size": 3072, "intermediate_size": 8192, "num_key_value_heads": 32}
GEMMA = {"model_type": "gemma2", "hidden_size": 3584, "num_hidden_layers": 42, "num_attention_heads": 16}
BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
BERT = BASE | {"model_type": "bert", "vocab_size": 30522, "max_position_embeddings": 512, "type_vocab_size": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}


def config(values):
    Path("config.json").write_text(json.dumps(values, indent=2))
    return "config.json"


def weights(cases):
    """An embedding's table is the first input of its lookup."""
    held = ((case, case.op.inputs()[:1] if case.op.name == "gather" else case.op.inputs()) for case in cases)
    return sum(case.count * t.size for case, inputs in held for t in inputs if t.constant or case.op.name == "gather")


def by_name(source, *dims):
    return {case.name: case for case in imported(source, *dims)[0]}


@pytest.mark.parametrize(
    ("values", "tied", "published"),
    [
        (LLAMA, False, 8.03e9),
        (LLAMA | {"model_type": "mistral", "vocab_size": 32000}, False, 7.24e9),
        (MIXTRAL, False, 46.7e9),
        (LLAMA | QWEN | {"num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064}, False, 7.62e9),
        (LLAMA | PHI | {"vocab_size": 32064}, False, 3.82e9),
        (LLAMA | GEMMA | {"vocab_size": 256000}, True, 9.24e9),
        (GPT2, True, 124.4e6),
        (BERT, False, 109.5e6),
        (BASE | {"model_type": "vit", "image_size": 224, "patch_size": 16}, False, 85.8e6),
    ],
)
def test_the_weights_add_up_to_the_published_count(values, tied, published):
    cases, _ = imported(config(values), *["sequence=64"] * (values["model_type"] != "vit"))
    assert weights(case for case in cases if not (tied and case.name == "logits")) == pytest.approx(
        published, rel=0.005
    )


def test_decoding_gives_the_bundled_workload():
    cases, lines = imported(config(LLAMA), "sequence=1", "past=2047")
    assert {case.id: case.count for case in cases} == {case.id: case.count for case in cases_of("llama3-decode")}
    assert lines == ["assumed: batch (batch): it is 1; for another, add --dim batch=N"]


def test_windows_experts_and_integer_weights():
    cases = by_name(config(LLAMA | GEMMA | {"sliding_window": 16}), "sequence=40", "batch=2")
    assert (cases["local_attention"].count, cases["local_attention"].op.window) == (21, 16)
    assert (cases["attention"].count, cases["attention"].op.window, cases["attention"].op.batch) == (21, 0, 2)
    down = by_name(config(MIXTRAL), "sequence=1")["down"]
    assert (down.count, down.op.batch) == (64, 1)
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
    cases = by_name(config(LLAMA | {"quantization_config": scheme}), "sequence=1")
    assert (cases["down"].op.w_dtype, cases["down"].op.group_size, cases["logits"].op.w_dtype) == ("int4", 128, None)
    assert not by_name(config(BERT), "sequence=8")["attention"].op.causal


def test_a_config_as_an_editor_saves_it():
    Path("Mine.JSON").write_bytes(b"\xef\xbb\xbf" + json.dumps(GPT2, indent=1).replace("\n", "\r\n").encode())
    assert [case.id for case in imported("Mine.JSON", "sequence=4")[0]] == [
        case.id for case in imported(config(GPT2), "sequence=4")[0]
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(LLAMA)[:90], "not valid JSON: .* line 1"),
        ('{"name": "my app"}', "no model_type"),
        ("[" * 100_000, "not valid JSON"),
        (json.dumps(LLAMA) + " " * 2_000_000, "limit of 2 MB"),
        (json.dumps(LLAMA | {"model_type": "lama"}), "did you mean llama"),
        (json.dumps(LLAMA | {"hidden_size": None}), "no hidden_size"),
        (json.dumps(LLAMA | {"num_hidden_layers": -1}), "num_hidden_layers: must be"),
        (json.dumps(LLAMA | {"num_key_value_heads": 5}), "no valid attention"),
        (json.dumps(LLAMA | {"hidden_act": "mish"}), "no activation 'mish'"),
    ],
    ids=range(9),
)
def test_bad_configs(text, message):
    Path("config.json").write_text(text)
    with pytest.raises(InputError, match=rf"^config\.json: .*{message}"):
        imported("config.json", "sequence=4")


def test_any_value_in_a_config_gives_cases_or_a_message():
    refused = 0
    values = MIXTRAL | {
        "sliding_window": 4,
        "sliding_window_pattern": 2,
        "quantization_config": {},
        "model_type": "gemma2",
    }
    for key in values:
        for odd in (0, -1, 1.5, 10**30, "x", [], {"quant_method": "awq", "bits": 4, "group_size": []}, True):
            try:
                imported(config(values | {key: odd}), "sequence=4")
            except InputError:
                refused += 1
    assert refused > 5 * len(values)


def test_the_number_of_tokens_is_asked_for():
    with pytest.raises(InputError, match="--dim sequence=1 --dim past=512 to decode"):
        imported(config(LLAMA))
    with pytest.raises(InputError, match="no input has a dynamic dimension 'past'"):
        imported(config(BERT), "sequence=4", "past=4")


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def gguf(extra=None, **settings):
    """Two blocks of a Llama, whose second `ffn_down` has more bits, as in Q4_K_M."""
    block = {"attn_norm": (0, 64), "attn_q": (2, 64, 64), "attn_k": (2, 64, 32), "attn_v": (8, 64, 32)}
    block |= {"attn_output": (2, 64, 64), "ffn_norm": (0, 64), "ffn_gate": (2, 64, 96), "ffn_up": (2, 64, 96)}
    tensors = {"token_embd": (2, 64, 100), "output_norm": (0, 64), "rope_freqs": (0, 8)} | (extra or {})
    for number, kind in enumerate((2, 14)):
        tensors |= {f"blk.{number}.{name}": each for name, each in (block | {"ffn_down": (kind, 96, 64)}).items()}
    sizes = {"llama.block_count": 2, "llama.attention.head_count": 4, "llama.attention.head_count_kv": 2} | settings
    entries = [text(key) + struct.pack("<II", 4, value) for key, value in sizes.items()]
    entries.append(text("general.architecture") + struct.pack("<I", 8) + text("llama"))
    entries.append(text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5))
    entries.append(text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 3) + text("a") + text("bc") + text(""))
    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join(entries)
    for name, (kind, *shape) in tensors.items():
        data += text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, 0)
    Path("m.gguf").write_bytes(data)
    return data


def test_a_gguf_header_gives_each_product_its_own_type():
    gguf()
    cases, lines = imported("m.gguf", "sequence=1", "past=9")
    products = [(c.op.channels, c.op.out_channels, c.op.w_dtype, c.count) for c in cases if c.op.name == "dense"]
    assert products == [
        *((64, 64, "int4", 4), (64, 32, "int4", 2), (64, 32, "int8", 2), (64, 96, "int4", 4)),
        *((96, 64, "int4", 1), (96, 64, "int8", 1), (64, 100, "int4", 1)),
    ]
    counts = {case.name: case.count for case in cases}
    assert (counts["output_norm"], counts["swiglu"], counts["rope_key"], counts["residual"]) == (5, 2, 2, 4)
    attention = next(case.op for case in cases if case.name == "attention")
    assert (attention.heads, attention.kv_heads, attention.keys, attention.head_size) == (4, 2, 10, 16)
    assert "the model's are Q6_K" in lines[0]


def test_an_unknown_tensor_is_a_heavy_omission():
    gguf({"blk.0.ssm_in": (1, 64, 512)})
    coverage = imported("m.gguf", "sequence=1")[0][0].coverage
    assert coverage.work_unknown
    assert (coverage.coverage, coverage.left_out) == (None, "ssm_in (its work is unknown)")


def test_every_truncation_of_a_header_is_refused_and_no_damage_gives_a_traceback():
    data, refused = gguf(), 0
    for end in range(0, len(data), 7):
        Path("m.gguf").write_bytes(data[:end])
        with pytest.raises(InputError, match=r"^m\.gguf: "):
            imported("m.gguf", "sequence=2")
        for byte in (b"\0", b"\xf0"):
            Path("m.gguf").write_bytes(data[:end] + byte + data[end + 1 :])
            try:
                imported("m.gguf", "sequence=2")
            except InputError:
                refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs", "not a GGUF file"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "limit of 20,000"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + text("a") + struct.pack("<IIQ", 9, 8, 2**30), "limit of 2,000,000"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "not a language model"),
    ],
    ids=range(4),
)
def test_other_files_named_gguf(data, message):
    Path("m.gguf").write_bytes(data)
    with pytest.raises(InputError, match=message):
        imported("m.gguf", "sequence=1")


def test_one_part_of_a_split_model_is_refused():
    gguf(**{"split.count": 3})
    with pytest.raises(InputError, match="only a part"):
        imported("m.gguf", "sequence=1")
