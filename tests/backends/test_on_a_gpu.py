"""What only an NVIDIA GPU can show. `scripts/test --gpu` runs it, with a PyTorch that has CUDA."""

import subprocess
import sys
from pathlib import Path

import pytest
from fast_paths import (
    core_attention_cases,
    core_cases,
    language_model_cases,
    long_head_cases,
    long_row_cases,
    pipelined_cases,
    quantised_row_cases,
    small_group_cases,
    unaligned_cases,
    with_any_tile,
)
from gpus import HOPPER, HOPPER_CUDA, HOPPER_VULKAN, ON_A_GPU, drive
from on_a_device import FAULTS, LARGE, assert_like_the_host, statuses_of_a_problem
from own_kernels import KEYS, SCALE, written
from shapes import every_further_kind, every_kind, further_failures, packed_dot_cases, variant_cases
from support import cases_of, cli, failures

import nnbench
from nnbench.kernels.builtin.gemm.core_tiles import TILES

pytestmark = pytest.mark.gpu

FLOAT8 = {"dtype": "float8_e4m3", "y_dtype": "bfloat16"}
PIPELINED_TYPES = [{"dtype": "bfloat16"}, {"dtype": "uint8"}, FLOAT8, FLOAT8 | {"scale_block": 128}]

FUNCTIONS = """
import torch

side, kept = torch.cuda.Stream(), {}

def plain(a, b):
    return a @ b

def waits(a, b):
    return (a @ b) * (1 + 0 * a.isfinite().any().item())

def joins(a, b, y):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.matmul(a, b, out=y)
    torch.cuda.current_stream().wait_stream(side)

def on_the_default_stream(a, b, y):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.matmul(a, b, out=y)

def never_joins(a, b, y):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.matmul(a, b, out=y)

def never_waits(a, b, y):
    with torch.cuda.stream(side):
        torch.matmul(a, b, out=y)

def by_address(a, b):
    if a.data_ptr() not in kept:
        kept[a.data_ptr()] = a @ b
    return kept[a.data_ptr()].clone()

def by_content(a, b):
    if not (kept and torch.equal(kept["a"], a) and torch.equal(kept["b"], b)):
        kept.update(a=a.clone(), b=b.clone(), y=a @ b)
    return kept["y"].clone()

def changes_an_input(a, b):
    y = a @ b
    a[0, 0, 0] = 12345
    return y

def tf32(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    return a @ b
"""
TWICE = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x

get_inputs, get_init_inputs = lambda: [torch.randn(1000, 256)], list
"""
TWICE_IN_CUDA = """
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = '''
__global__ void doubled(const float* x, float* y) { int at = blockIdx.x * 256 + threadIdx.x; y[at] = 2 * x[at]; }

torch::Tensor twice(torch::Tensor x) {
    auto y = torch::empty_like(x);
    doubled<<<x.numel() / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}
'''
built = load_inline("twice", "torch::Tensor twice(torch::Tensor x);", SOURCE, functions=["twice"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return built.twice(x)
"""
VERDICTS = {
    "plain": ("ok", "graph", ""),
    "joins": ("ok", "graph", ""),
    "waits": ("ok", "events", "timed by events"),
    "on_the_default_stream": ("ok", "events", "timed by events"),
    "never_joins": ("wrong", None, "another stream"),
    "never_waits": ("wrong", None, "another stream"),
    "by_address": ("wrong", None, "elements differ"),
    "by_content": ("wrong", None, "remembers"),
    "changes_an_input": ("wrong", None, "changed its input a"),
    "tf32": ("wrong", None, "on real-valued inputs"),
}


@pytest.mark.parametrize("name", ["cuda", "webgpu"])
@pytest.mark.parametrize("cases", ["edge-cases", "edge-cases-2", "edge-cases-3"])
def test_the_edge_cases(name, cases):
    assert failures(nnbench.run(cases, backend=f"{name}:gpu", check_only=True, strict=True)) == []


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan", "gles"])
def test_further_ops_and_types_have_no_fault_and_are_not_fragile(name, workload):
    cases = [workload(every_further_kind(name)), "edge-cases-2", "edge-cases-3"]
    assert further_failures(nnbench.run(cases, backend=f"{name}:gpu", check_only=True, strict=True)) == []


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
@pytest.mark.parametrize(
    "dtypes", [("float16", "bfloat16"), ("int8", "uint8"), ("float8_e4m3", "float32")], ids="-".join
)
def test_matrix_cores(name, dtypes, workload):
    dtypes = [each for each in dtypes if (name, each) != ("vulkan", "float32")]
    square = {"name": "matrix_cores", "op": "matmul", "m": 384, "n": 520, "k": 2048}
    cases = core_cases(name, dtypes, 16)
    cases += [square | {"dtype": each, "math": "tf32" if each == "float32" else "strict"} for each in dtypes]
    cases = list(with_any_tile(cases, HOPPER_VULKAN if name == "vulkan" else HOPPER, name))
    cases += unaligned_cases(name, "matrix_cores align=1", dtypes, 6, largest=150)
    odd = square | {"name": "matrix_cores align=1", "m": 2047, "n": 2049, "k": 1027}
    cases += [odd | {"batch": 2, "dtype": dtypes[0]}]
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_tiles_whose_height_is_no_power_of_two(name, dtype, workload):
    conv = {"op": "conv", "batch": 3, "channels": 80, "out_channels": 136, "height": 13, "width": 11, "kernel": 3}
    ops = [conv | {"pad": 1, "layout": "NHWC"}, {"op": "matmul", "m": 401, "n": 264, "k": 336}]
    tiles = [tile._replace(depth=tile.depth * (1 + (dtype == "uint8"))) for tile in TILES if not tile.wgmma]
    names = [f"matrix_cores tile={tile}" for tile in tiles if tile.rows.bit_count() > 1]
    cases = [op | {"name": each, "dtype": dtype} for each in names for op in ops]
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
def test_attention_on_matrix_cores(name, workload):
    cases = core_attention_cases(name, 16)
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
def test_quantised_weights_are_decoded_in_tiles(name, workload):
    cases = quantised_row_cases(name, 12, "matrix_cores", 200, ("bfloat16", "float16"))
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl"])
def test_a_few_rows_on_matrix_cores(name, workload):
    cases = quantised_row_cases(name, 18, "gemv_cores", 64, ("bfloat16", "float16"))
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("copies", ["pipeline", "multicast"])
@pytest.mark.parametrize("fields", PIPELINED_TYPES, ids=str)
def test_a_group_that_takes_one_tile_after_another(fields, copies, workload):
    """With five multiprocessors, each has several tiles and goes round its pages many times."""
    cases = list(pipelined_cases(fields, copies, HOPPER_CUDA))
    assert len(cases) > 4
    assert drive("cuda", "NVIDIA", workload(cases), {"units": 5}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
def test_heads_that_have_tiles_of_their_own(name, workload):
    tiles = ["64x32", "128x32"] if name == "vulkan" else ["128x64", "128x128"]
    cases = long_head_cases("flash_cores", tiles, 64)
    assert drive(name, "NVIDIA", workload(cases), {"units": 5}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan", "gles", "webgpu"])
def test_long_rows_and_quantised_rows(name, workload):
    cases = long_row_cases(name, 4) + quantised_row_cases(name, 12)
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan", "gles", "webgpu"])
def test_the_kernels_of_language_models_with_any_settings(name, workload):
    cases = language_model_cases(name)
    experts = {"name": "grouped product=matrix_cores", "op": "moe_dense", "tokens": 900, "experts": 7, "top_k": 2}
    if name in ("cuda", "opencl", "vulkan"):
        cases += [experts | {"dtype": "bfloat16", "channels": 1024, "out_channels": 520, "skew": 1}]
    if name in ("cuda", "opencl"):
        scaled = {"dtype": "float8_e4m3", "y_dtype": "float32", "channels": 1152, "scale_block": 128}
        cases += [experts | scaled | {"out_channels": 264}]
        cases += [
            scaled | {"name": "matrix_cores", "op": "dense", "batch": 3 * n, "out_channels": n} for n in (100, 700)
        ]
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
def test_packed_dot_products(name, workload):
    cases = packed_dot_cases(name, 12, largest=200) + unaligned_cases(name, "packed_dot", ("uint8", "int8"), 5, 200)
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "webgpu"])
def test_every_variant(name, workload):
    cases = variant_cases(name, ON_A_GPU) + small_group_cases(name, 4)
    assert drive(name, "NVIDIA", workload(cases), {}).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize("name", ["cuda", "webgpu"])
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_the_devices_timer_is_believed(name, cache, timed):
    row = nnbench.run("matmul", backend=f"{name}:gpu", cache=cache, **timed).iloc[0]
    assert row["timer"] == "device"
    if name == "cuda":
        assert row["registers"] > 0


@pytest.mark.parametrize("flags", [[], ["--ftz"]])
def test_cuda_converts_as_the_reference_does(flags):
    done = cli("conform", "-b", "cuda", "--samples", "20000", "-o", "c.csv", *flags)
    assert (done.returncode, "1,045 ok" in done.stdout) == (0, True), done.stdout


def test_a_users_cuda_kernel_and_its_stand_alone_program():
    Path("k.yaml").write_text(KEYS)
    Path("k.cu").write_text(SCALE)
    frame = nnbench.run("elementwise", backend="cuda", set={"dtype": "float16"}, kernel_file="k.yaml", check_only=True)
    assert failures(frame) == []
    assert frame["shared_bytes"][1] == 80_000
    Path("k.cu").write_text(SCALE.replace("if (at < NN_Y_SIZE)", "if (at < NN_Y_SIZE && at != 5)"))
    assert (
        cli(
            "debug", "elementwise", "-s", "dtype=float16", "-b", "cuda", "--kernel-file", "k.yaml", "-o", "out"
        ).returncode
        == 1
    )
    assert "y[5] is" in subprocess.run([sys.executable, "out/repro.py"], capture_output=True, text=True).stdout


@pytest.mark.parametrize("entry", VERDICTS)
def test_a_function_on_cuda_gets_its_verdict(entry, workload, timed):
    Path("mine.py").write_text(FUNCTIONS)
    file = workload(f"{{backend: torch, op: matmul, source: mine.py, entry: {entry}}}", "k.yaml")
    frame = nnbench.run("matmul", backend="torch:gpu", set=dict.fromkeys("mnk", 512), kernel_file=file, **timed)
    row, (status, variant, words) = frame.fillna({"message": ""}).iloc[1], VERDICTS[entry]
    assert row["status"] == status, row["message"]
    assert words in row["message"]
    if variant:
        assert row["variant"] == variant


@pytest.mark.parametrize("op", ["matmul", "softmax"])
def test_a_triton_kernel_is_tuned_and_replayed(op, timed):
    written("triton")
    flags = {"kernel_file": f"my_{op}.yaml", "tune": True, "tune_cache": "t.jsonl"}
    frame = nnbench.run(op, backend="torch:gpu", **flags, **timed)
    assert failures(frame) == []
    assert frame["tuned"][1]
    assert frame["variant"][1] == "graph"


@pytest.mark.parametrize("name", ["opencl", "vulkan", "webgpu"])
def test_an_api_alone_is_timed_at_the_working_clock(name):
    frame = nnbench.run("quickstart", backend=f"{name}:gpu", config="quick", rounds=1)
    assert not frame["warnings"].str.contains("throttled").any()
    assert frame["clock_mhz"].min() == frame["clock_mhz"].max()


@pytest.mark.parametrize("kinds", [every_kind, every_further_kind])
def test_references_on_the_gpu_are_the_hosts(kinds, workload):
    assert_like_the_host(cases_of(workload(kinds("gpu"))), "cuda:0")


@pytest.mark.parametrize("function", FAULTS)
def test_a_large_case_is_checked_on_the_gpu(function):
    import torch

    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    with pytest.raises(AssertionError, match=FAULTS[function]):
        nnbench.check(function, "softmax", backend="torch:gpu", **LARGE)
    assert torch.cuda.max_memory_allocated() > 8 * LARGE["batch"] * LARGE["channels"]


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "float8_e4m3"])
def test_the_gpus_references_serve_backends_with_and_without_its_arrays(dtype, timed):
    sizes = {"batch": 2048, "channels": 1024, "out_channels": 2048, "dtype": dtype}
    flags = {"backend": ["cuda", "torch:gpu"], "cache": "weights", "save_tensors": "saved"}
    assert failures(nnbench.run("dense", set=sizes, **flags, **timed)) == []


def test_a_problem_is_judged_on_the_gpu(workload, timed):
    assert statuses_of_a_problem(workload, backend="torch:gpu", **timed) == ["ok", "ok", "wrong"]


def test_a_reference_with_inputs_on_the_gpu_runs_there_unless_it_may_assert():
    import torch

    norm = torch.nn.LayerNorm(48).cuda()
    nnbench.check(norm, reference=norm, inputs=(torch.randn(5, 4, 48, device="cuda"),))
    loss, pair = torch.nn.BCELoss(reduction="none"), torch.rand(2, 64, 64, device="cuda")
    nnbench.check(loss, reference=loss, inputs=tuple(pair))
    torch.cuda.synchronize()


def test_a_candidate_in_cuda_cpp_is_built_and_judged(timed):
    Path("twice.py").write_text(TWICE)
    Path("mine.py").write_text(TWICE_IN_CUDA)
    rows = nnbench.run(problem="twice.py", candidate="mine.py", backend="torch:gpu", timeout=300, **timed)
    assert (failures(rows), len(rows)) == ([], 2)
