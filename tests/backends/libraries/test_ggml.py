"""ggml's operators and llama.cpp's models, on conda-forge's build."""

import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from shapes import as_case, every_kind, fuzzed
from support import INSTANT, ROOT, cli, failures, missing, newer_mesa

import nnbench
from nnbench.support import host
from nnbench.tensors.formats import block_formats

pytestmark = pytest.mark.slow


@pytest.fixture
def root(monkeypatch):
    """ggml lists a software Vulkan driver only when it is asked to."""
    if not (folder := ROOT / ".venv/llama").exists():
        (missing if shutil.which("micromamba") else pytest.skip)("conda-forge's llama.cpp, which scripts/test installs")
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    return folder


def checked(source, root, device="ggml:0", **options):
    return nnbench.run(source, backend=device, ggml_root=root, check_only=True, **options)


IMAGES = {"layout": ["NCHW"], "pad": [0, 1], "depth": [0], "activation": ["none", "relu6", "hard_sigmoid"]}
EXPRESSED = {
    "conv": IMAGES | {"groups": [1]},
    "depthwise": IMAGES | {"multiplier": [1]},
    "pool": {"layout": ["NCHW"], "pad": [0, 1], "depth": [0], "ceil": [False], "dilation": [1], "count_pad": [True]},
    "attention": {"ragged": [False], "page_size": [0], "kv_dtype": [""], "mask": [False]},
    "moe_dense": {"w_dtype": ["", *block_formats()]},
    "gated_delta": {"value_size": [""]},
    "selective_scan": {},
    "topk": {},
    "cumsum": {"axis": [-1]},
    "transpose": {"shape": ["3x4x5", "2x3x5x7"], "order": ["2x0x1", "1x3x0x2"]},
    "gather": {"axis": [0]},
    "matmul": {"y_dtype": [""]},
}


def test_the_forms_that_it_expresses_are_right_on_the_cpu(root, workload):
    drawn = ((name, fuzzed(name, 0, dtype=["float32", "float16"], **fixed)) for name, fixed in EXPRESSED.items())
    assert (
        failures(checked(workload(as_case(f"{name}{at}", next(ops)) for name, ops in drawn for at in range(5)), root))
        == []
    )


def test_any_other_case_is_right_or_unsupported(root, workload):
    """Its tanh form of GELU comes from a table of float16."""
    rows = checked([workload(x for x in every_kind(1) if x.get("fn") != "gelu_tanh"), "edge-cases-3"], root)
    assert failures(rows, ("ok", "unsupported")) == []
    assert set(rows.query("status == 'ok'")["op"]) >= {"dense", "norm", "softmax", "elementwise", "attention"}
    assert set(rows.query("case == 'block_format'")["tolerance"]) == {"derived (8-bit activations)"}


def test_its_vulkan_device(root, workload, monkeypatch):
    """Its kernels for many rows assume wider subgroups than lavapipe has. On Debian 12's, the heap can be corrupted."""
    for name, value in newer_mesa().items():
        monkeypatch.setenv(name, value)
    product = {"channels": 512, "out_channels": 37, "sweep": {"w_dtype": ["float32", "q8_0", "q4_k", "mxfp4"]}}
    cases = [
        {"op": "dense", "batch": 2} | product,
        {"op": "moe_dense", "tokens": 1, "experts": 4, "top_k": 2} | product,
    ]
    cases += [{"op": "norm", "form": "rms"} | {"channels": 100}, {"op": "cumsum", "shape": "3x700"}]
    cases += [{"op": "dense", "batch": 9, "channels": 32, "out_channels": 8}]
    *rows, refused = checked(workload(cases), root, "ggml:vulkan").itertuples()
    assert {(each.status, "llvmpipe" in each.device) for each in rows} == {("ok", True)}
    assert (refused.status, "-s math=float16" in refused.message) == ("unsupported", True)


def test_a_missing_library_gets_one_line():
    done = cli("run", "dense", "-b", "ggml", "--ggml-root", ".")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "conda install" in line, "--ggml-root" in line) == (2, True, True)


def test_it_is_found_beside_llama_bench_and_a_slow_build_is_named(root, monkeypatch, workload):
    Path("llama-bench").symlink_to(root / "bin/llama-bench")
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    row = nnbench.run("dense", set={"w_dtype": "q4_k"}, backend="ggml:0", config=workload(INSTANT)).iloc[0]
    assert (row["status"], row["median_us"] > 0) == ("ok", True)
    assert ("built without AVX2" in str(row["message"])) == ("avx2" in host.cpu_flags())


def model(family, kind="Q8_0", more=(), **settings):
    """Writes a model with random weights."""
    random, writer, routed = np.random.default_rng(0), gguf.GGUFWriter("m.gguf", family), "expert_count" in settings
    blocks = 6 if family == "gemma3" else 2
    sizes = {"block_count": blocks, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
    sizes |= {"vocab_size": 50, "attention.head_count": 4, "attention.head_count_kv": 2}
    for key, value in (sizes | {"attention.layer_norm_rms_epsilon": 1e-5} | settings).items():
        writer.add_key_value(
            f"{family}.{key}",
            value,
            gguf.GGUFValueType.FLOAT32
            if isinstance(value, float)
            else gguf.GGUFValueType.STRING
            if isinstance(value, str)
            else gguf.GGUFValueType.UINT32,
        )
    writer.add_tokenizer_model("no_vocab")
    block = {"attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64), "attn_output": (64, 64), "attn_norm": (64,)}
    inner = {"ffn_gate": (96, 64), "ffn_up": (96, 64), "ffn_down": (64, 96)}
    block |= {f"{x}_exps": (4, *shape) for x, shape in inner.items()} | {"ffn_gate_inp": (4, 64)} if routed else inner
    block = {"attn_norm": (64,)} if family == "mamba" else block | {"ffn_norm": (64,)}
    block = {f"{name}.weight": shape for name, shape in block.items()} | dict(more)
    shapes = {"token_embd.weight": (50, 64), "output_norm.weight": (64,)}
    for name, shape in (shapes | {f"blk.{at}.{x}": y for at in range(blocks) for x, y in block.items()}).items():
        stored = gguf.GGMLQuantizationType[
            kind if shape[1:] and shape[-1] % 32 == 0 and "gate_inp" not in name else "F32"
        ]
        values = random.standard_normal(shape) / 8 + (len(shape) == 1)
        writer.add_tensor(name, gguf.quantize(values.astype(np.float32), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "m.gguf"


HEAD_NORMS = {"attn_q_norm.weight": (16,), "attn_k_norm.weight": (16,)}
EXPERTS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 96}
LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0, "rope.freq_base": 1e6}
FAMILIES = [
    ("llama", {}, {}),
    ("llama", {}, EXPERTS | LINEAR),
    ("qwen2", {"attn_q.bias": (64,), "attn_k.bias": (32,), "attn_v.bias": (32,)}, {}),
    ("qwen3", HEAD_NORMS, {}),
    ("qwen3moe", HEAD_NORMS, EXPERTS),
    (
        "gemma3",
        HEAD_NORMS | {"post_attention_norm.weight": (64,), "post_ffw_norm.weight": (64,)},
        LINEAR | {"attention.sliding_window": 4, "attention.key_length": 16, "attention.value_length": 16},
    ),
]
STEP = {"batch": 2, "sequence": 3, "past": 9}


@pytest.mark.parametrize(("family", "more", "settings"), FAMILIES, ids=[each[0] for each in FAMILIES])
def test_a_model_agrees_with_the_reference(family, more, settings, root):
    (row,) = checked(model(family, "F16", more, **settings), root, dim=STEP, only="whole model").itertuples()
    assert (row.status, row.tolerance, row.err_ratio < 0.5) == ("ok", "L2 0.02", True), row.message


def test_a_quantised_model_is_timed_beside_its_layers(root, workload):
    rows = nnbench.run(model("llama"), dim=STEP, backend="ggml:0", ggml_root=root, config=workload(INSTANT))
    assert set(rows.query("status != 'ok'")["op"]) == {"rope"}
    whole = rows.iloc[0]
    assert whole["tokens_per_s"] == pytest.approx(6e6 / whole["median_us"], rel=1e-3)
    assert whole["peak_memory_bytes"] > 0
    assert set(rows.query("op == 'dense'")["w_dtype"]) == {"q8_0"}


def test_a_model_that_llama_cpp_reads_otherwise_is_wrong(root):
    """For this architecture llama.cpp ignores the setting, and the reference does not."""
    (row,) = checked(model("qwen2", **{"attention.scale": 4.0}), root, dim=STEP, only="whole model").itertuples()
    assert (row.status, "relative L2 error" in row.message) == ("wrong", True)


def test_a_model_with_no_reference_is_unchecked(root):
    (row,) = checked(model("gemma", **{"attention.key_length": 16}), root, dim=STEP, only="whole model").itertuples()
    assert (row.status, "a reference only for the architectures" in row.message) == ("unchecked", True)


def test_each_run_of_a_recurrent_model_starts_from_the_same_state(root, workload):
    """A result that changed from one run to the next would make the row wrong."""
    products = {
        "ssm_in": (256, 64),
        "ssm_conv1d": (128, 4),
        "ssm_x": (36, 128),
        "ssm_dt": (128, 4),
        "ssm_out": (64, 128),
    }
    more = {f"{name}.weight": shape for name, shape in products.items()}
    more |= {"ssm_conv1d.bias": (128,), "ssm_dt.bias": (128,), "ssm_a": (128, 16), "ssm_d": (128,)}
    sizes = {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 16, "ssm.time_step_rank": 4}
    source = model("mamba", "F16", more, **sizes, **{"attention.head_count": 0, "attention.head_count_kv": 0})
    options = {"dim": STEP, "backend": "ggml:0", "ggml_root": root, "config": workload(INSTANT)}
    rows = nnbench.run(source, **options)
    assert (rows["status"][0], rows["tokens_per_s"][0] > 0) == ("unchecked", True)
    assert rows.query("op == 'selective_scan'")[["status", "count"]].to_numpy().tolist() == [["ok", 2]]


def test_a_model_that_it_cannot_load_is_unsupported_with_the_reason(root):
    (row,) = checked(model("qwen3"), root, dim=STEP, only="whole model").itertuples()
    assert (row.status, "attn_k_norm" in row.message) == ("unsupported", True)
