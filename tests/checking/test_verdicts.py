"""Kernels with the faults that public reports describe, beside their sound twins.

Among the reports, on GitHub:
- work that is skipped or moved: gpu-mode/reference-kernels#160, flashinfer-ai/flashinfer-bench-starter-kit#21;
- an output that is scaled by zero: clMathLibraries/clBLAS#201, flashinfer-ai/flashinfer#4724;
- an input that is changed: ScalingIntelligence/KernelBench#82;
- a tanh that overflows: pytorch/executorch#22323, ggml-org/llama.cpp#5243, sonos/tract#2846;
- a maximum that starts too high: FluxML/NNlib.jl#43, mit-han-lab/tinyengine#107, tensorflow/tfjs#4854;
- a variance in one pass: tracel-ai/burn#5607;
- rounding that leans: tenstorrent/tt-metal#51304.
"""

import re
import socket
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from faults import POOL, SOUND, kernel, rows
from support import INSTANT, cli

import nnbench
from nnbench.options import Config
from nnbench.results import peaks
from nnbench.runner.workers import discovery

pytestmark = pytest.mark.slow

PRODUCT = {"m": 128, "n": 128, "k": 512}
WRONG, OK = "wrong", "ok"
KINDS = {
    ("opencl", "matmul", "float32"): (
        PRODUCT,
        {
            "SKIPS_WHAT_IS_WRITTEN": (WRONG, "it depends on what y held"),
            "SCALES_OUTPUT_BY_ZERO": (WRONG, "it depends on what y held"),
            "ADDS_TO_SCRATCH": (WRONG, "it depends on what kept held"),
            "LEANS_ON_SCRATCH": (WRONG, "within the allowance, but it depends on what kept held"),
            "KEEPS_A_FLAG": (WRONG, "it remembers something between launches"),
            "MASKS_THE_TAIL": (WRONG, "computed from a read outside b"),
            "STOPS_AT_64_ROWS": (WRONG, r"\(rows from 64\).*8,192 elements of y were never written$"),
            "CUTS_OPERANDS": (WRONG, "on real-valued inputs"),
        },
    ),
    ("opencl", "matmul", "uint8"): (
        {"m": 64, "n": 64, "k": 256},
        {"ROUNDS_DOWN": (WRONG, "^biased: y is rounded down"), "CASTS": (WRONG, "^biased: y is rounded toward zero")},
    ),
    ("opencl", "matmul", "float16"): (
        {"m": 32, "n": 32, "k": 256},
        {"STORES_TOWARD_ZERO": (WRONG, "^biased: y is rounded toward zero"), "SUMS_IN_HALF": (WRONG, "real-valued")},
    ),
    ("opencl", "elementwise", "float32", "relu"): ({"fn": "relu"}, {"IN_PLACE": (WRONG, "^it changed its input x$")}),
    ("opencl", "elementwise", "float32", "gelu"): (
        {"fn": "gelu_tanh"},
        {
            "TANH_BY_EXP": (WRONG, r"^fragile: .* large x.* the least x that breaks it is (9\.9|10\.)"),
            "LOOKS_UP_A_TABLE": (WRONG, "^fragile: crashed on .*large x"),
        },
    ),
    ("opencl", "pool", "float32"): (
        POOL,
        {
            "STARTS_FROM_Y": (WRONG, "it depends on what y held"),
            "READS_BELOW": (WRONG, r"\(only the last row\)[^;]*;[^;]*; it is computed from a read outside x$"),
        },
    ),
    ("opencl", "softmax", "float32"): ({"batch": 8, "channels": 1000}, {"KEEPS_THE_PEAK_IN": (WRONG, "^fragile: ")}),
    ("opencl", "norm", "float32"): (
        {"batch": 8, "channels": 768, "epsilon": 1e-12},
        {"ONE_PASS": (WRONG, "^fragile: "), "LACKS_EPSILON": (WRONG, "^fragile: .* zero rows of x")},
    ),
    ("opencl", "conv", "float32"): (
        {"channels": 2, "height": 9, "width": 9, "out_channels": 3, "pad": 1},
        {"RIGHT_EDGE": (WRONG, r"\(only the last column\)")},
    ),
}
for api in ("vulkan", "gles"):
    KINDS[api, "elementwise", "float32"] = (
        {"fn": "sigmoid", "channels": 3, "height": 9, "width": 9},
        {"LACKS_A_BOUND": (WRONG, "^wrote past the end of y"), "EXP_OVER_EXP": (WRONG, "^fragile: .* large x")},
    )
    KINDS[api, "softmax", "float32"] = (
        {"batch": 5, "channels": 100},
        {"WORKS_IN_X": (WRONG, "^it changed its input x$"), "FINITE_INFINITY": (WRONG, "^fragile: .* very negative x")},
    )
    KINDS[api, "pool", "float32"] = (
        POOL,
        {
            "READS_BELOW": (WRONG, "computed from a read outside x$"),
            "STARTS_FROM_Y": (WRONG, "it depends on what y held"),
            "STARTS_FROM_HALF_MIN": (WRONG, "^fragile: .* very negative x"),
        },
    )


@pytest.mark.parametrize("key", KINDS, ids="-".join)
def test_each_fault_is_named_and_its_sound_twin_passes(key, require):
    (backend, op, dtype, *_), (sizes, faults) = key, KINDS[key]
    files = [kernel(op, fault, require(backend), dtypes=dtype) for fault in (SOUND, *faults)]
    found = rows(op, sizes | {"dtype": dtype}, files, backend)
    assert (found[SOUND].status, found[SOUND].message, found[SOUND].warnings) == (OK, "", "")
    for fault, (status, pattern) in faults.items():
        row = found[fault]
        assert row.status == status, row
        assert re.search(pattern, row.message), row.message
        assert row.warnings == (doubt if (doubt := row.message.partition(":")[0]) in ("fragile", "biased") else "")
        assert row.err_ratio > 1


def test_a_kernel_that_skips_work_it_has_done_before_gets_no_time(pocl, workload):
    files = [kernel("matmul", fault) for fault in (SOUND, "KEEPS_A_FINGERPRINT")]
    found = rows("matmul", PRODUCT, files, pocl, config=workload(INSTANT, "c.yaml"))
    assert found[SOUND].median_us > 0
    assert found["KEEPS_A_FINGERPRINT"].message.startswith("it remembers results between launches")
    assert np.isnan(found["KEEPS_A_FINGERPRINT"].median_us)


def test_a_prepare_launch_is_timed_if_it_reads_an_operand_and_not_if_it_is_only_given_one(pocl, workload):
    early = kernel("matmul", "EARLY", entry="copy", prepare=[{"entry": "early"}])
    row = rows("matmul", PRODUCT, [early], pocl, config=workload(INSTANT, "c.yaml"))["EARLY"]
    assert row.status == OK  # on the hard passes too, which run the timed launches and no others
    assert row.message == "its prepare launch early is timed, since it reads an operand that is not constant"
    row = rows("conv", {"channels": 2, "height": 5}, [kernel("conv", SOUND, prepare=[{"entry": "look"}])], pocl)[SOUND]
    assert (row.status, row.message) == (OK, "")


def test_the_summary_lists_each_doubt_that_no_strict_lets_pass(pocl, workload):
    cases = [
        {"op": "softmax", "batch": 8, "channels": 1000},
        {"op": "matmul", "m": 64, "n": 64, "k": 256, "dtype": "uint8"},
    ]
    files = kernel("softmax", "KEEPS_THE_PEAK_IN"), kernel("matmul", "ROUNDS_DOWN", dtypes="uint8")
    command = [
        "run",
        workload(cases),
        "-b",
        pocl,
        "-c",
        workload(INSTANT, "c.yaml"),
        *(f"--kernel-file={f}" for f in files),
    ]
    lenient = cli(*command, "--no-strict", "-o", "lenient.csv")
    assert lenient.returncode == 0
    assert "4 rows: 4 ok; of those that are ok, 1 fragile, 1 biased" in lenient.stdout
    assert nnbench.read_results("lenient.csv")["median_us"].notna().all()
    assert "ROUNDS_DOWN has the warning biased" in cli("compare", "lenient.csv").stdout
    assert cli(*command, "-o", "strict.csv").returncode == 1
    assert nnbench.read_results("strict.csv")["status"].tolist() == [OK, WRONG, OK, WRONG]


@pytest.mark.parametrize(("atol", "zeros", "builtin"), [(1e-2, "unchecked", "unchecked"), (1e-7, WRONG, OK)])
def test_a_tolerance_that_zeros_pass_is_unchecked(atol, zeros, builtin, pocl):
    sizes, files = {"batch": 1, "channels": 32000}, [kernel("softmax", "GIVES_ZEROS")]
    frame = nnbench.run("softmax", set=sizes, backend=pocl, kernel_file=files, atol=atol, check_only=True)
    assert frame["status"].tolist() == [builtin, zeros]


def test_an_unchecked_row_is_timed_and_fails_the_run_unless_it_is_not_strict(workload):
    command = "run", "softmax", "-b", "numpy", "--atol", "10", "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv"
    assert cli(*command, "--junit", "strict.xml").returncode == 1
    (row,) = nnbench.read_results("r.csv").itertuples()
    assert (row.status, row.rounds, row.median_us > 0) == ("unchecked", 2, True)
    assert row.message == "zeros would pass as y within atol=10 rtol=0; tighten --atol and --rtol"
    assert cli(*command, "--force", "--no-strict", "--junit", "lenient.xml").returncode == 0
    outcomes = [ElementTree.parse(f"{name}.xml").find(".//testcase/*").tag for name in ("strict", "lenient")]
    assert outcomes == ["error", "skipped"]


def test_a_derived_allowance_that_zeros_pass_is_unchecked_too():
    sizes = {"dtype": "uint8", "channels": [10, 100_000], "y_scale": 1 / 256, "y_zero_point": 0}
    assert nnbench.run("softmax", set=sizes, backend="numpy", check_only=True)["status"].tolist() == [OK, "unchecked"]


@pytest.mark.parametrize(("limit", "status"), [(80, OK), (90, WRONG)])
def test_a_kernel_is_checked_up_to_its_input_limit(limit, status, pocl):
    file = kernel("softmax", "KEEPS_THE_PEAK_IN", input_limit=limit)
    found = rows("softmax", {"batch": 8, "channels": 1000}, [file], pocl)
    assert (found["KEEPS_THE_PEAK_IN"].status, found["KEEPS_THE_PEAK_IN"].input_limit) == (status, limit)
    assert np.isnan(found["builtin"].input_limit)


@pytest.mark.parametrize("command", [("run", "matmul"), ("debug", "matmul", "-o", "bug")], ids=["run", "debug"])
def test_a_kernel_that_ran_on_no_case_fails_the_run(command, pocl):
    file = kernel("matmul", SOUND, when="m > 64")
    done = cli(*command, "-s", "m=4", "-s", "n=4", "-b", pocl, "--kernel-file", file, "--check-only")
    assert done.returncode == 1
    assert "SOUND on opencl ran on no case: the kernel needs m > 64" in done.stdout + done.stderr


def test_a_long_sum_of_positive_terms_passes(pocl, require):
    sizes, files = {"batch": 1, "channels": 151936}, [kernel("softmax", SOUND)]
    frame = nnbench.run("softmax", set=sizes, backend=[pocl, require("torch")], kernel_file=files, check_only=True)
    assert frame["status"].tolist() == [OK] * 3
    assert frame["warnings"].isna().all()


@pytest.mark.full
def test_a_kernel_file_may_declare_looser_math_and_every_table_says_so(pocl, workload):
    file = kernel("matmul", "SUMS_IN_HALF", dtypes="float16", math="float16")
    sizes = ["-s", "m=32", "-s", "n=32", "-s", "k=256,4096", "-s", "dtype=float16"]
    arguments = "-b", pocl, "--kernel-file", file, "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv"
    done = cli("run", "matmul", *sizes, *arguments, env={"COLUMNS": "200"})
    frame = nnbench.read_results("r.csv")
    assert frame["status"].tolist() == [OK] * 4
    assert frame["math"].tolist() == ["strict", "float16"] * 2
    assert frame["message"].isna().all()
    assert "math=float16" in done.stdout
    assert "opencl SUMS_IN_HALF math=float16" in cli("compare", "r.csv").stdout
    assert "opencl SUMS_IN_HALF math=float16" in cli("compare", "r.csv", "r.csv").stdout
    again = nnbench.run("r.csv", backend="numpy", check_only=True)
    assert again["case_id"].tolist() == frame["case_id"].unique().tolist()


@pytest.mark.full
def test_math_allows_its_own_errors_and_no_others(pocl, workload):
    """A sum in float16 overflows on inputs that bfloat16 holds."""
    files = [kernel("matmul", fault) for fault in ("CUTS_OPERANDS", "SUMS_IN_HALF", "STOPS_AT_64_ROWS")]
    for math, statuses in {
        "tf32": [OK, WRONG, WRONG],
        "float16": [OK, OK, WRONG],
        "bfloat16": [OK, WRONG, WRONG],
    }.items():
        found = rows("matmul", {"m": 65, "n": 16, "k": 512, "math": math}, files, pocl)
        assert [row.status for row in found.values()][1:] == statuses, math
    config = workload(INSTANT, "c.yaml")
    done = cli("run", "matmul", "-s", "m=4", "-s", "math=TF32", "-b", "numpy", "-c", config, "-o", "r.csv")
    assert "matmul math=tf32" in done.stdout
    assert "matmul math=tf32" in cli("compare", "r.csv").stdout


def test_a_time_that_the_peaks_of_its_own_backend_rule_out_is_wrong(workload, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    (device,) = discovery.select([discovery.Request("numpy")], Config(threads=1), print)
    options = {"backend": "numpy", "threads": 1, "config": workload(INSTANT, "c.yaml"), "set": PRODUCT}
    for backend, gflops, status in (("gles", 1e-4, OK), ("numpy", 1e-4, WRONG), ("numpy", 1e6, OK)):
        rates = {"gb_per_s": {1: 1e6}, "gflops": {"float32": gflops}, "launch_us": None}
        measured = replace(device, backend=backend)
        peaks.keep([peaks.Peak(host=socket.gethostname(), device=measured, threads=1, measured="", **rates)])
        (row,) = nnbench.run("matmul", strict=False, **options).fillna({"message": ""}).itertuples()
        assert (row.status, row.message.startswith("impossible: it took")) == (status, status == WRONG)


@pytest.mark.full
@pytest.mark.parametrize("strict", [False, True])
def test_every_candidate_is_recorded_and_a_wrong_one_is_shown(strict, pocl, workload):
    file = kernel("elementwise", "TUNED", tune={"TILE": [1, 2, 3, 4]})
    options = {"config": workload(INSTANT, "c.yaml"), "tune": True, "tune_cache": "t.jsonl", "variant": "untuned"}
    sizes = {"fn": "relu", "channels": 1, "height": 8, "width": 8}
    found = rows("elementwise", sizes, [file], pocl, strict=strict, tune_time=600, output="r.csv", **options)
    assert found["TUNED"].status == (WRONG if strict else OK)
    assert re.match(r"wrong_candidate: 1 of 4 candidates failed: \[TILE=3\].*columns from 5", found["TUNED"].message)
    assert (found["TUNED untuned"].settings, found["TUNED untuned"].tuned) == ("TILE=1", False)
    for record in ("t.jsonl", "r.csv"):
        assert cli("tuned", record, "--candidates", "c.csv").returncode == 0
        table = pd.read_csv("c.csv").query("implementation == 'TUNED'").sort_values("settings")
        assert table["status"].tolist() == [OK, OK, WRONG, OK]
        assert (table["time_us"] > 0).all()
        assert table["settings"][table["winner"]].tolist() == [found["TUNED"].settings]


@pytest.mark.parametrize(
    "sizes",
    [{"queries": 70, "keys": 90}, {"queries": 2, "keys": 2048}],
    ids=["prefill", "decode"],
)
def test_faults_of_attention_are_wrong(sizes, pocl):
    faults = ["SEES_ONE_KEY_MORE", "MISSES_ITS_OWN_KEY", "TAKES_HEADS_IN_TURN", "MISSES_A_RESCALE"]
    sizes = sizes | {"heads": 4, "kv_heads": 2, "head_size": 64, "causal": True}
    found = rows("attention", sizes, [kernel("attention", each) for each in (SOUND, *faults)], pocl)
    assert found[SOUND].status == "ok"
    assert [found[each].status for each in faults] == ["wrong"] * len(faults)


def test_faults_of_int4_weights_under_bfloat16_are_caught(pocl):
    faults = ["SWAPS_NIBBLES", "TAKES_THE_NEXT_SCALE", "CHANGES_SCALE_LATE"]
    sizes = {"channels": 4096, "out_channels": 256, "bias": False, "dtype": "bfloat16", "w_dtype": "int4"}
    files = [kernel("dense", each, dtypes="bfloat16") for each in (SOUND, "TRUNCATES", *faults)]
    found = rows("dense", sizes | {"group_size": 32}, files, pocl)
    assert found[SOUND].status == "ok"
    assert found[SOUND].warnings == ""
    assert [found[each].status for each in faults] == ["wrong"] * len(faults)
    assert (found["TRUNCATES"].status, found["TRUNCATES"].warnings) == ("wrong", "biased")
