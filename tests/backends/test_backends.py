"""Every op on every backend, through real drivers."""

import re
import shutil
from pathlib import Path

import pytest
from fast_paths import (
    core_attention_cases,
    language_model_cases,
    long_head_cases,
    long_row_cases,
    quantised_row_cases,
    small_group_cases,
    unaligned_cases,
)
from gpus import GPU, ON_A_CPU, ON_A_GPU, SMALLEST_GPU, drive
from shapes import every_further_kind, every_kind, further_failures, variant_cases
from support import INSTANT, ROOT, cases_of, cli, failures, missing, newer_mesa

import nnbench
from nnbench.backends.libraries.numpy.program import NumpyProgram
from nnbench.backends.libraries.numpy.steps import Steps

pytestmark = pytest.mark.slow

COMPILED = ("opencl", "vulkan", "gles", "webgpu")


def test_random_cases_of_every_op_type_and_layout(backend, workload, sampled, monkeypatch):
    # PyTorch's kernels for AMX get one of these cases wrong, as `test_known_faults` shows.
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_FP16")
    cases = every_kind(backend)
    if backend in COMPILED:
        cases = sampled(cases, 3, COMPILED.index(backend))
    frame = nnbench.run(workload(cases), backend=backend, check_only=True)
    assert len(frame) == len(cases)
    if backend == "torch":  # its 8-bit kernels lack some options, and say which
        lacking = (frame["status"] == "unsupported") & frame["dtype"].isin(["uint8", "int8"])
        assert frame[lacking]["message"].str.startswith("PyTorch's quantised").all()
        frame = frame[~lacking]
    assert failures(frame) == []


def test_edge_cases(backend, sampled):
    names = list(dict.fromkeys(case.name for case in cases_of("edge-cases")))
    if backend in COMPILED:
        names = sampled(names, 3, COMPILED.index(backend))
    assert failures(nnbench.run("edge-cases", backend=backend, only=names, check_only=True)) == []


@pytest.mark.parametrize("name", ["numpy", *COMPILED])
def test_further_ops_and_types_have_no_fault_and_are_not_fragile(name, require, workload, sampled):
    cases = every_further_kind(name)
    if name in COMPILED:
        cases = sampled(cases, 12, COMPILED.index(name))
    assert further_failures(nnbench.run(workload(cases), backend=require(name), check_only=True)) == []


@pytest.mark.full
@pytest.mark.parametrize("name", ["numpy", *COMPILED])
def test_further_edge_cases(name, require):
    assert (
        failures(nnbench.run(["edge-cases-2", "edge-cases-3"], backend=require(name), check_only=True, strict=True))
        == []
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "limits"), [("opencl", GPU), ("vulkan", SMALLEST_GPU), ("gles", GPU), ("webgpu", GPU)]
)
def test_further_gpu_kernels(name, limits, require, workload, request):
    cases = every_further_kind("gpu")[COMPILED.index(name) % 3 :: 3]
    env = request.getfixturevalue("validation") if name == "vulkan" else {}
    assert drive(require(name), "", workload(cases), limits, env).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize(
    ("name", "limits"), [("opencl", GPU), ("vulkan", SMALLEST_GPU), ("gles", GPU), ("webgpu", GPU)]
)
def test_gpu_kernels(name, limits, require, workload, request, sampled):
    cases = sampled(every_kind("gpu", largest=70), 9 if name == "opencl" else 5, COMPILED.index(name))
    cases += sampled(variant_cases(name, ON_A_GPU), 1 if name == "vulkan" else 2)
    cases += sampled(small_group_cases(name, 4), 3)
    cases += sampled(long_row_cases(name, 4) + quantised_row_cases(name, 4), 4, COMPILED.index(name))
    env = request.getfixturevalue("validation") if name == "vulkan" else {}
    assert drive(require(name), "", workload(cases), limits, env).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize(("name", "limits"), [("opencl", {}), ("opencl", GPU), ("vulkan", SMALLEST_GPU)])
def test_the_kernels_of_language_models_with_any_settings(name, limits, require, workload, sampled):
    cases = sampled(language_model_cases(f"{name} {limits}", gpu=bool(limits)), 3, len(limits))
    assert drive(require(name), "", workload(cases), limits).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize(
    ("name", "limits"), [("opencl", {}), ("opencl", {"lanes": 4}), ("opencl", GPU), ("vulkan", SMALLEST_GPU)]
)
def test_a_few_rows_by_every_type_of_quantised_weights(name, limits, require, workload, sampled):
    cases = sampled(quantised_row_cases(f"{name} {limits}", 12), 3, len(limits))
    assert drive(require(name), "", workload(cases), limits).stdout == f"{len(cases)} cases\n"


def test_heads_that_have_tiles_of_their_own(require, workload, sampled):
    cases = sampled(long_head_cases("flash", ["16x128"]), 3)
    assert drive(require("opencl"), "", workload(cases), GPU).stdout == f"{len(cases)} cases\n"


def test_a_gpu_kernel_that_fails_only_on_hard_inputs_is_caught(pocl, workload):
    template = shutil.copytree(ROOT / "nnbench", Path("copy/nnbench")) / "kernels/builtin/rowwise/softmax_parts.j2"
    template.write_text(template.read_text().replace("peak = -FLT_MAX", "peak = -1e4f"))
    for bundled in ("configs", "workloads"):
        shutil.copytree(ROOT / bundled, Path("copy", bundled))
    cases = [{"name": "split_row", "op": "softmax", "channels": 4096}]
    said = drive("opencl", "", workload(cases), GPU, {"PYTHONPATH": str(Path("copy").resolve())}).stdout
    assert re.search("split_row .* wrong fragile: .* on very negative x", said)


def test_variants_on_a_cpu(pocl, workload):
    cases = variant_cases("cpu", ON_A_CPU)
    assert drive("opencl", "", workload(cases), {}).stdout == f"{len(cases)} cases\n"


def test_cooperative_matrices(workload, sampled):
    env = newer_mesa()
    cases = sampled(variant_cases("cores", ["matrix_cores"], each=6), 4)
    aligned = {"name": "matrix_cores", "op": "matmul", "dtype": "float16", "m": 40, "n": 72, "k": 136}
    cases += [aligned, aligned | {"transpose_a": True, "transpose_b": True}, aligned | {"dtype": "float8_e4m3"}]
    layer = {"name": "matrix_cores", "op": "dense", "batch": 17, "channels": 48, "out_channels": 24}
    cases += [layer | {"dtype": "float8_e4m3"}, layer | {"dtype": "float16", "w_dtype": "int4", "group_size": 16}]
    cases += sampled(unaligned_cases("cores", "matrix_cores align=1", ("float16", "float8_e4m3"), 5, largest=24), 3)
    cases += [aligned | {"name": "matrix_cores align=1", "batch": 2, "m": 21, "n": 35, "k": 16, "transpose_a": True}]
    cases += sampled(core_attention_cases("cores", 6, 2**17, dtype=["float16"], head_size=[8, 24, 40]), 4)
    heads = {"name": "flash_cores", "op": "attention", "dtype": "float16", "heads": 2, "kv_heads": 1, "head_size": 16}
    cases += [heads | {"queries": 150, "causal": True}]
    cases += sampled(quantised_row_cases("cores", 6, "matrix_cores", 20, ("float16",)), 3)
    experts = {"name": "grouped product=matrix_cores", "op": "moe_dense", "dtype": "float16", "experts": 3, "top_k": 2}
    cases += [experts | {"tokens": 21, "channels": 48, "out_channels": 24}]
    assert drive("vulkan", "llvmpipe", workload(cases), {}, env).stdout == f"{len(cases)} cases\n"


@pytest.mark.full
@pytest.mark.parametrize("limits", [{"cpu": True, "lanes": 16}, GPU | {"group_size": 64}], ids=["cpu", "gpu"])
def test_oclgrind_has_no_message(limits, workload, sampled):
    library = next(Path("/usr/lib").glob("**/oclgrind/liboclgrind-rt-icd.so"), None) or missing("Oclgrind")
    Path("vendors").mkdir()
    Path("vendors/oclgrind.icd").write_text(f"{library}\n")
    env = {"OCL_ICD_VENDORS": str(Path("vendors").resolve()), "OCLGRIND_DATA_RACES": "1"}
    if limits["cpu"]:
        env["OCLGRIND_BUILD_OPTIONS"] = "-cl-opt-disable"  # it lacks some intrinsics that the optimiser makes
    cases = sampled(every_kind(f"oclgrind {limits}", largest=9), 3, limits["cpu"])
    cases += sampled(variant_cases("oclgrind", ON_A_CPU if limits["cpu"] else ON_A_GPU, largest=9), 2 - limits["cpu"])
    done = drive("opencl", "Oclgrind", workload(cases), limits, env)
    assert (done.stdout, done.stderr) == (f"{len(cases)} cases\n", "")


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_timed_vulkan_run_passes_validation(cache, require, validation, workload):
    config = workload(INSTANT, "c.yaml")
    cases = [{"op": "lstm", "steps": 3, "input_size": 4, "hidden_size": 8}, {"op": "matmul", "m": 9, "n": 9, "k": 9}]
    env = validation | {"VK_LOADER_DEBUG": "layer"}
    done = cli("run", workload(cases), "-b", require("vulkan"), "-c", config, "--cache", cache, "-v", env=env)
    assert done.returncode == 0
    assert re.search("Insert instance layer .?VK_LAYER_KHRONOS_validation", done.stderr)
    assert not re.search("VUID|SYNC-|Validation (Error|Warning)", done.stderr)


def test_timed_rows_are_complete(backend, workload):
    config = workload(INSTANT, "c.yaml")
    for cache in ("warm", "cold"):
        frame = nnbench.run(
            "matmul", backend=backend, config=config, set={"m": 32, "n": 32, "k": 32}, cache=cache, threads=1
        )
        (row,) = frame.itertuples()
        assert (row.status, row.cache, row.rounds, row.samples, row.threads) == ("ok", cache, 2, 6, 1)
        assert 0 < row.ci_low_us <= row.median_us <= row.ci_high_us
        assert row.gflops == pytest.approx(2 * 32**3 / row.median_us / 1e3, rel=1e-4)
        assert min(row.compile_ms, row.first_run_us, row.upload_us, row.download_us, row.wall_us) > 0


def test_llvmpipes_timer_query_is_not_believed(require, findings, workload):
    require("gles")
    if not findings["driver"].str.contains("OpenGL ES .* Mesa 22", na=False).any():
        pytest.skip("only Mesa 22's llvmpipe is known to have this fault")
    frame = nnbench.run("matmul", backend="gles:llvmpipe", config=workload(INSTANT, "c.yaml"), set={"m": 16})
    assert frame["timer"][0] == "wall"
    assert "timer_mismatch" in frame["warnings"][0]


def test_a_tensor_beyond_the_hosts_memory_is_unsupported(backend, workload):
    cases = [{"op": "pool", "channels": 2**20, "height": 2**10, "width": 2**10, "kernel": 1}]
    frame = nnbench.run(workload(cases), backend=backend, check_only=True)
    assert frame["status"][0] == "unsupported"
    assert "memory" in frame["message"][0]


def test_tensors_and_scratch_arrays_on_the_host_start_on_a_page(workload):
    """ONNX Runtime and OpenVINO get their tensors from the same `allocate_arrays`."""
    for case in cases_of(workload(every_kind("aligned"))):
        arrays = NumpyProgram(case.op).allocate_arrays(case.op.all_tensors())
        scratch = Steps(case.op).array(*case.op.output().shape, fill=3)
        assert {each.ctypes.data % 4096 for each in (*arrays.values(), scratch)} == {0}
        assert (scratch == 3).all()


def test_a_buffer_beyond_the_devices_limit_is_unsupported(require):
    frame = nnbench.run(
        "matmul", backend=require("vulkan") + ":llvmpipe", set={"m": 2**13, "n": 1, "k": 2**12 + 1}, check_only=True
    )
    assert frame["status"][0] == "unsupported"
    assert "largest buffer is 128.0 MiB" in frame["message"][0]


def test_the_pip_driver_needs_only_a_linker(findings):
    if not findings["driver"].str.contains("3.0-rc2", na=False).any():
        pytest.skip("pocl-binary-distribution has no wheel for this platform")
    Path("bin").mkdir()
    env = {"PATH": str(Path("bin").resolve()), "POCL_CACHE_DIR": str(Path("cache").resolve())}
    arguments = ("run", "conv", "-b", "opencl:3.0-rc2", "--check-only")
    done = cli(*arguments, env=env)
    assert (done.returncode) == (2)
    assert "apt install binutils" in done.stderr
    Path("bin/ld").symlink_to(shutil.which("ld"))
    assert cli(*arguments, env=env).returncode == 0
