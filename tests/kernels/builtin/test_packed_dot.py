"""Products of bytes by packed dot products. lavapipe has the real instruction, and the others stand in for it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from fast_paths import unaligned_cases
from gpus import GPU, HOPPER, PHONE, SMALLEST_GPU, drive
from shapes import packed_dot_cases
from support import missing

from nnbench.kernels.builtin import planner as builtin
from nnbench.problems.ops import Conv, Dense, Matmul
from nnbench.support.errors import Unsupported

DOTTING = replace(PHONE, packed_dot=True)
SQUARE = {"m": 1024, "n": 1024, "k": 1024}
IMAGE = {"channels": 64, "out_channels": 64, "height": 56, "width": 56, "kernel": 3, "pad": 1, "dtype": "uint8"}
FIRST_LAYER = IMAGE | {"channels": 3, "height": 224, "width": 224}
LONG_SUM = {"name": "packed_dot", "op": "matmul", "dtype": "int8", "m": 9, "n": 12, "k": 4100, "transpose_b": True}
DYNAMIC = {"op": "dense", "dynamic": True, "batch": 20, "channels": 72, "out_channels": 33}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limits"), [("vulkan", SMALLEST_GPU), ("opencl", GPU), ("cuda-on-host", {})])
def test_random_cases_are_right(name, limits, require, workload, request, sampled):
    if name == "cuda-on-host":
        shutil.which("g++") or missing("g++")
    else:
        require(name)
    cases = [*sampled(packed_dot_cases(name, 16 if name == "vulkan" else 8), 3), LONG_SUM, DYNAMIC]
    cases += sampled(unaligned_cases(name, "packed_dot", ("uint8", "int8"), 10 if name == "vulkan" else 5), 3)
    env = request.getfixturevalue("validation") if name == "vulkan" else {}
    assert drive(name, "", workload(cases), limits | {"packed_dot": True}, env).stdout == f"{len(cases)} cases\n"


@pytest.mark.parametrize(
    ("op", "before"),
    [
        (Matmul(**SQUARE, dtype="int8", transpose_b=True, a_zero_point=0, b_zero_point=0), []),
        (Matmul(**SQUARE, dtype="uint8", transpose_b=True, a_zero_point=128, b_zero_point=128), []),
        (Matmul(**SQUARE, dtype="uint8", a_zero_point=3, b_zero_point=5), ["transpose", "line_sums", "line_sums"]),
        (Conv(**IMAGE, layout="NHWC", w_dtype="int8", x_zero_point=3), []),
        (Conv(**IMAGE, layout="NCHW", w_dtype="int8", x_zero_point=3), ["transpose"]),
        (Matmul(**SQUARE | {"k": 1001}, dtype="int8", transpose_b=True, a_zero_point=0, b_zero_point=0), ["pad"] * 2),
        (Conv(**FIRST_LAYER, layout="NHWC", w_dtype="int8"), ["pad"]),
        (Conv(**FIRST_LAYER, layout="NCHW", w_dtype="int8"), ["pad", "transpose"]),
    ],
)
def test_the_rules_choose_it_with_only_the_launches_that_it_needs(op, before):
    plan = builtin.plan(op, DOTTING)
    assert plan.variant == "packed_dot"
    assert [launch.entry for launch in plan.launches] == [*before, "gemm_tiled"]


@pytest.mark.parametrize(("filters", "variant"), [(64, "packed_dot"), (256, "matrix_cores")])
def test_it_beats_matrix_cores_that_would_gather_a_first_layers_pixels_for_few_filters(filters, variant):
    op = Conv(**FIRST_LAYER | {"out_channels": filters}, batch=32, layout="NHWC")
    assert builtin.plan(op, replace(HOPPER, packed_dot=True)).variant == variant


@pytest.mark.parametrize(
    ("op", "limits", "variant"),
    [
        (Matmul(**SQUARE, dtype="int8"), replace(HOPPER, packed_dot=True), "matrix_cores"),
        (Dense(channels=1024, out_channels=1024, dtype="int8"), DOTTING, "gemv"),
        (Matmul(m=16, n=4096, k=64, dtype="int8"), DOTTING, "gemm"),
        (Matmul(m=64, n=64, k=66, dtype="int8"), DOTTING, "gemm"),
        (Conv(**FIRST_LAYER | {"channels": 2}), DOTTING, "implicit_gemm"),
    ],
)
def test_the_rules_pass_it_over_where_something_else_should_be_faster(op, limits, variant):
    plan = builtin.plan(op, limits)
    assert plan.variant == variant
    assert "packed_dot" in plan.offered["variant"]


@pytest.mark.parametrize(
    ("op", "limits"),
    [
        (Matmul(**SQUARE, dtype="int8"), PHONE),
        (Matmul(**SQUARE, dtype="float8_e4m3"), DOTTING),
        (Dense(batch=64, channels=64, out_channels=64, dtype="float16", w_dtype="int8"), DOTTING),
    ],
)
def test_a_case_or_device_that_does_not_suit_says_what_is_needed(op, limits):
    with pytest.raises(Unsupported, match="packed_dot needs 8-bit operands"):
        builtin.plan(op, limits, {"variant": "packed_dot"})


EXHIBIT = """
from dataclasses import replace
from pathlib import Path

from nnbench.backends import registry
from nnbench.backends.reproducer import Run, FailingRun, rendered
from nnbench.checking.expected import Expected
from nnbench.problems.ops import Matmul
from nnbench.problems.case import Case
from nnbench.checking.inputs import make_inputs

backend, case = registry.load("vulkan"), Case("w", "c", Matmul(m=20, n=24, k=32, dtype="uint8"))
device = backend(described := backend.devices()[0])
device.limits = replace(device.limits, cpu=False, packed_dot=True)
run, expected = Run(make_inputs(case, "real", 0), 255), Expected(case, "real", 0).values
failing = FailingRun(case.op, None, {"variant": "packed_dot"}, [run], expected, {"y": 1}, 0)
for name, content in rendered(device.reproducer(failing), failing, described).items():
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
"""


@pytest.mark.slow
def test_the_stand_alone_vulkan_program_switches_the_instruction_on(require, validation):
    require("vulkan")
    subprocess.run([sys.executable, "-c", EXHIBIT], check=True)
    done = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True, env=os.environ | validation)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "VUID" not in done.stdout + done.stderr
