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
    cases = by_name(config(MIXTRAL), "sequence=3")
    routed = [(x.count, x.op.tokens, x.op.top_k, x.op.experts) for x in cases.values() if x.op.name == "moe_dense"]
    assert (routed, cases["route"].op.shape, cases["route"].op.k) == ([(32, 3, 2, 8), (32, 6, 1, 8)], (3, 8), 2)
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
        (json.dumps(LLAMA | {"num_hidden_layers": 2**39}), "must be at most 10000"),
        (json.dumps(LLAMA | {"layer_types": ["linear_attention"] * 32}), "no layer type 'linear_attention'"),
        (json.dumps(LLAMA | {"layer_types": ["full_attention"]}), "lists 1 of 32 layers"),
        (json.dumps(LLAMA | {"layer_types": ["sliding_attention"] * 32}), "no sliding_window is on"),
    ],
    ids=range(13),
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
    values |= dict.fromkeys(("layer_types", "architectures", "partial_rotary_factor", "query_pre_attn_scalar"))
    values |= dict.fromkeys(("decoder_sparse_step", "mlp_only_layers", "max_window_layers", "is_causal"))
    for key in values:
        for odd in (0, -1, 1.5, 10**30, "x", [], {"quant_method": "awq", "bits": 4, "group_size": []}, True):
            try:
                imported(config(values | {key: odd}), "sequence=4")
            except InputError:
                refused += 1
    assert refused > 4 * len(values)


def test_the_number_of_tokens_is_asked_for():
    with pytest.raises(InputError, match="--dim sequence=1 --dim past=512 to decode"):
        imported(config(LLAMA))
    with pytest.raises(InputError, match="no input has a dynamic dimension 'past'"):
        imported(config(BERT), "sequence=4", "past=4")


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def value(each):
    if isinstance(each, list):
        return struct.pack(f"<IIQ{len(each)}?", 9, 7, len(each), *each)
    code, form = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(each)]
    return struct.pack(f"<I{form}", code, each)


def gguf(extra=None, family="llama", blocks=2, **settings):
    """Two blocks of a Llama, whose second `ffn_down` has more bits, as in Q4_K_M."""
    block = {"attn_norm": (0, 64), "attn_q": (2, 64, 64), "attn_k": (2, 64, 32), "attn_v": (8, 64, 32)}
    block |= {"attn_output": (2, 64, 64), "ffn_norm": (0, 64), "ffn_gate": (2, 64, 256), "ffn_up": (2, 64, 256)}
    tensors = {"token_embd": (2, 64, 100), "output_norm": (0, 64), "rope_freqs": (0, 8)} | (extra or {})
    for number, kind in enumerate((2, 14) * (blocks // 2)):
        tensors |= {f"blk.{number}.{name}": each for name, each in (block | {"ffn_down": (kind, 256, 64)}).items()}
    sizes = {"block_count": blocks, "attention.head_count": 4, "attention.head_count_kv": 2}
    sizes |= {"attention.layer_norm_rms_epsilon": 1e-5} | settings
    entries = [text(key if "split" in key else f"{family}.{key}") + value(each) for key, each in sizes.items()]
    entries.append(text("general.architecture") + struct.pack("<I", 8) + text(family))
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
        *((64, 64, "q4_0", 4), (64, 32, "q4_0", 2), (64, 32, "q8_0", 2), (64, 256, "q4_0", 4)),
        *((256, 64, "q4_0", 1), (256, 64, "q6_k", 1), (64, 100, "q4_0", 1)),
    ]
    counts = {case.name: case.count for case in cases}
    assert (counts["output_norm"], counts["swiglu"], counts["rope_key"], counts["residual"]) == (5, 2, 2, 4)
    attention = next(case.op for case in cases if case.name == "attention")
    assert (attention.heads, attention.kv_heads, attention.keys, attention.head_size) == (4, 2, 10, 16)
    assert lines[0] == "The model itself does not run, since the file ends before its weights do."
    assert approximations("m.gguf") == []


def test_an_unknown_tensor_is_a_heavy_omission():
    gguf({"blk.0.time_mix": (1, 64, 512)})
    coverage = imported("m.gguf", "sequence=1")[0][0].coverage
    assert coverage.work_unknown
    assert (coverage.coverage, coverage.left_out) == (None, "time_mix (its work is unknown)")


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


def windows(source, *dims):
    """How many layers have each window."""
    cases = imported(source, *(dims or ("sequence=1", "past=8192")))[0]
    return {case.op.window: case.count for case in cases if case.op.name == "attention"}


def approximations(source):
    lines = imported(source, "sequence=4")[1]
    return [line.partition("): ")[2] for line in lines if line.startswith("approximated")]


LATE = LLAMA | {"model_type": "qwen2", "num_hidden_layers": 24, "sliding_window": 4096, "max_window_layers": 21}
GEMMA3 = LLAMA | {"model_type": "gemma3_text", "num_hidden_layers": 26, "sliding_window": 512}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (LATE | {"use_sliding_window": True}, {4096: 3, 0: 21}),
        (LATE | {"use_sliding_window": False}, {0: 24}),
        (LATE, {0: 24}),
        (GEMMA3, {512: 22, 0: 4}),
        (GEMMA3 | {"sliding_window_pattern": 3}, {512: 18, 0: 8}),
        (GEMMA3 | {"layer_types": ["sliding_attention"] * 5 + ["full_attention"] * 21}, {512: 5, 0: 21}),
        (LLAMA | {"model_type": "mistral"}, {4096: 32}),
        (LLAMA | {"model_type": "mistral", "sliding_window": None}, {0: 32}),
    ],
)
def test_which_layers_of_a_config_have_a_window(values, expected):
    assert windows(config(values)) == expected
    assert approximations("config.json") == []


def test_a_bidirectional_gemma_is_an_encoder():
    cases = by_name(config(GEMMA3 | {"use_bidirectional_attention": True}), "sequence=1024")
    local, whole = cases["local_attention"].op, cases["attention"].op
    assert (local.causal, local.reach(), whole.causal, "logits" in cases) == (False, (-256, 257), False, False)


def test_what_else_a_config_can_say():
    for part in ({"partial_rotary_factor": 0.75}, {"rope_parameters": {"partial_rotary_factor": 0.75}}):
        assert by_name(config(LLAMA | PHI | part), "sequence=4")["rope_query"].op.rotary_size == 72
        assert approximations("config.json") == []
    assert by_name(config(GEMMA3 | {"query_pre_attn_scalar": 64}), "sequence=4")["attention"].op.factor == 0.125
    assert by_name(config(GPT2 | {"scale_attn_weights": False}), "sequence=4")["attention"].op.factor == 1
    mixed = MIXTRAL | {"model_type": "qwen3_moe", "decoder_sparse_step": 2, "mlp_only_layers": [0, 1]}
    cases = by_name(config(mixed), "sequence=1")
    assert [(cases[name].count, cases[name].op.channels) for name in ("experts_down", "down")] == [
        (15, 768),
        (17, 14336),
    ]
    for name, has_logits in (("LlamaForCausalLM", True), ("LlamaModel", False), ("LlamaForTokenClassification", False)):
        cases, lines = imported(config(LLAMA | {"architectures": [name]}), "sequence=1", "batch=1")
        assert (cases[-1].name == "logits", len(lines)) == (has_logits, "Token" in name)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (LLAMA | {"alibi": True, "clip_qkv": 8.0, "unset": None}, "nnbench ignores its alibi=true, clip_qkv=8"),
        (LLAMA | {"use_rope": False}, "nnbench ignores its use_rope=false"),
        (LLAMA | {"no_rope_layers": [1, 0]}, "nnbench ignores its no_rope_layers"),
        (LLAMA | {"rope_scaling": {"factor": 2, "novel": 1}}, "nnbench ignores its rope_scaling.novel=1"),
        (LLAMA | {"n_embd": 8}, "nnbench ignores its n_embd=8"),
        (LLAMA | {"sliding_window": 8, "max_window_layers": 3}, "nnbench ignores its max_window_layers=3"),
        (LLAMA | {"architectures": ["LlamaBidirectionalModel"]}, "nnbench does not know this class"),
        (LLAMA | {"quantization_config": {"quant_method": "gptq", "bits": 4, "desc_act": True}}, "desc_act=true"),
        (BERT | {"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key"),
        (BERT | {"is_decoder": True, "pruned_heads": {"0": [1]}}, "is_decoder=true, pruned_heads"),
    ],
)
def test_a_key_that_is_not_followed_is_listed(values, said):
    (line,) = approximations(config(values))
    assert said in line


def test_keys_that_change_no_layer_are_not_listed():
    usual = {"_name_or_path": "a/b", "transformers_version": "4.45.0", "bos_token_id": 1, "eos_token_id": [2, 3]}
    usual |= {"attention_dropout": 0.1, "initializer_range": 0.02, "use_cache": True, "tie_word_embeddings": False}
    usual |= {"max_position_embeddings": 1024, "is_decoder": False, "pruned_heads": {}, "dtype": "bfloat16"}
    scaling = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "original_max_position_embeddings": 8192}
    scheme = {"quant_method": "awq", "bits": 4, "version": "gemm", "zero_point": False, "modules_to_not_convert": []}
    llama = LLAMA | {"rope_theta": 5e5, "rope_scaling": scaling, "quantization_config": scheme}
    for values in (llama, BERT | {"position_embedding_type": "absolute"}, GPT2 | {"summary_type": "cls_index"}):
        assert approximations(config(values | usual)) == []


@pytest.mark.parametrize(
    ("family", "pattern", "expected"),
    [
        ("gpt-oss", 2, {128: 12, 0: 12}),
        ("gpt-oss", None, {128: 12, 0: 12}),
        ("gemma3", None, {128: 20, 0: 4}),
        ("gemma3", 4, {128: 18, 0: 6}),
        ("gemma3", [True] * 5 + [False] * 19, {128: 5, 0: 19}),
        ("llama", None, {128: 24}),
    ],
)
def test_which_layers_of_a_gguf_have_a_window(family, pattern, expected):
    settings = {"attention.sliding_window": 128} | ({"attention.sliding_window_pattern": pattern} if pattern else {})
    gguf(None, family, 24, **settings)
    assert windows("m.gguf") == expected


def test_what_else_a_gguf_can_say():
    harmless = {"context_length": 64, "rope.freq_base": 1e4, "feed_forward_length": 96, "attention.value_length": 16}
    gguf(**harmless, **{"rope.dimension_count": 4, "attention.scale": 0.5})
    cases = by_name("m.gguf", "sequence=4")
    assert (cases["rope_query"].op.rotary_size, cases["attention"].op.factor, approximations("m.gguf")) == (4, 0.5, [])
    gguf({"blk.0.attn_sinks": (0, 4)}, **{"attention.value_length": 8, "attn_logit_softcapping": 50.0})
    attention = by_name("m.gguf", "sequence=4")["attention"].op
    assert (attention.sinks, attention.value_size, attention.softcap, approximations("m.gguf")) == (True, 8, 50, [])
    gguf(None, "gemma-embedding", 6, **{"attention.sliding_window": 8})
    local = by_name("m.gguf", "sequence=32")["local_attention"]
    assert (local.count, local.op.reach()) == (5, (-4, 5))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"extra": {"blk.0.attn_qkv": (6, 64, 64)}}, "its weights are q4_0, and the model's are q5_0"),
        ({"extra": {"blk.0.attn_qkv": (7, 256, 64)}}, "its weights are q5_k, and the model's are q5_1"),
        ({"attention.max_alibi_bias": 8.0}, "nnbench ignores its llama.attention.max_alibi_bias=8"),
        ({"family": "novel"}, "nnbench does not know this architecture"),
        ({"extra": {"blk.0.layer_gain": (0, 64)}}, "nnbench ignores its layer_gain.weight"),
    ],
)
def test_what_a_gguf_states_and_its_cases_lack_is_listed(arguments, said):
    gguf(**arguments)
    (line,) = approximations("m.gguf")
    assert line.startswith(said)
