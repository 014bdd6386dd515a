"""From a `wrong` to its cause: evidence, sanitizers, `debug` and `fuzz`."""

import math
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from faults import POOL, SOUND, kernel, line_of, rows
from support import cases_of, cli, missing

import nnbench
from nnbench.backends.registry import languages
from nnbench.kernels.user.file import read_kernel_file
from nnbench.problems.ops import OPS, Conv, Matmul, Reshape
from nnbench.tools.debug.draw import Drawer
from nnbench.tools.debug.shrink import Shrinker

slow = pytest.mark.slow


def stand_alone(folder):
    """Runs the folder's program where nnbench cannot be imported."""
    command = [sys.executable, "-c", "import runpy, sys; sys.modules['nnbench'] = None; runpy.run_path('repro.py')"]
    if Path(folder, "repro.c").exists():
        if not Path("/usr/include/CL/cl.h").exists():
            missing("OpenCL's headers")
        subprocess.run(["cc", "-Wall", "-Werror", "repro.c", "-o", "repro", "-lOpenCL", "-lm"], cwd=folder, check=True)
        command = ["./repro"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done


def printed_command(done):
    return shlex.split(next(line for line in done.stdout.splitlines() if line.startswith("  nnbench run")))[1:]


@pytest.mark.full
@slow
@pytest.mark.parametrize(
    ("op", "sizes", "fault", "suffix"),
    [
        ("pool", POOL, "READS_BELOW", ""),
        ("conv", {"channels": 2, "height": 5, "width": 5, "out_channels": 2, "kernel": 3, "pad": 1}, "RIGHT_EDGE", ""),
        ("norm", {"batch": 8, "channels": 768}, "ONE_PASS", ".fragile"),
        ("softmax", {"batch": 8, "channels": 1000}, "KEEPS_THE_PEAK_IN", ".fragile"),
    ],
)
def test_saved_evidence_replays_truly(op, sizes, fault, suffix, pocl, workload):
    files = [kernel(op, each) for each in (SOUND, fault)]
    row = rows(op, sizes, files, pocl, save_tensors="saved", strict=False)[fault]
    assert "got" not in np.load(f"saved/{row.case_id}.opencl.{SOUND}.npz")
    saved = np.load(path := f"saved/{row.case_id}.opencl.{fault}{suffix}.npz")
    index = tuple(map(int, row.message.partition("first y[")[2].partition("]")[0].split(",")))
    assert f" is {saved['got'][index]:.9g}, " in row.message
    replay = workload([{"op": op, "tensors": path} | sizes])
    frame = nnbench.run(replay, backend=["numpy", pocl], kernel_file=files, check_only=True)
    assert frame["status"].tolist() == ["ok", "ok", "ok", "wrong"]


@slow
def test_fuzz_finds_an_off_by_one_and_debug_shrinks_it_to_a_program(pocl):
    done = cli(
        "fuzz", "conv", "--cases", "40", "-b", pocl, "--kernel-file", kernel("conv", "RIGHT_EDGE"), "-o", "found"
    )
    assert done.returncode == 1
    assert "# holds a wrong element" in done.stdout
    (case,) = cases_of("found/case.yaml")
    assert case.op.inputs()[0].size <= 32
    assert set(np.load("found/tensors.npz")) == {"x", "w", "bias", "y", "got"}
    assert cli(*printed_command(done)).returncode == 1
    shown = stand_alone("found")
    assert shown.returncode == 1
    assert "elements of y are wrong" in shown.stdout
    (source,) = Path("found/sources").iterdir()
    source.write_text(source.read_text().replace("(NN_WIDTH + 1)", "NN_WIDTH"))
    assert stand_alone("found").returncode == 0


@slow
@pytest.mark.parametrize(
    ("backend", "op", "sizes", "fault", "said"),
    [
        ("opencl", "elementwise", {"fn": "relu"}, "IN_PLACE", "x was changed"),
        ("opencl", "matmul", {"m": 3, "n": 3, "k": 3}, "KEEPS_A_FLAG", "of y are wrong"),
        ("vulkan", "pool", POOL, "READS_BELOW", "of y are wrong"),
        ("vulkan", "softmax", {"channels": 9}, "FINITE_INFINITY", "of y are wrong"),
        (
            "gles",
            "elementwise",
            {"fn": "sigmoid", "channels": 3, "height": 3, "width": 3},
            "LACKS_A_BOUND",
            "outside y",
        ),
    ],
)
def test_the_program_shows_each_kind_of_fault(backend, op, sizes, fault, said, require):
    sets = [f"--set={key}={value}" for key, value in sizes.items()]
    file = kernel(op, fault, require(backend))
    done = cli("debug", op, *sets, "-b", backend, "--kernel-file", file, "--strict", "--check-only", "-o", "out")
    assert done.returncode == 1
    shown = stand_alone("out")
    assert shown.returncode == 1
    assert said in shown.stdout


@pytest.mark.full
@slow
@pytest.mark.parametrize(
    "name", ["opencl", "vulkan", "gles", "webgpu", "torch", "onnxruntime", "openvino", "litert", "iree", "ncnn"]
)
def test_every_backends_program_passes_where_the_backend_does(name, require, workload, sampled):
    """An expected y that is wrong makes a sound backend fail, and the program must pass once that is put right."""
    image = {"channels": 3, "height": 5, "width": 4, "out_channels": 2, "kernel": 3, "pad": 1, "layout": "NHWC"}
    cases = [{"op": "conv", "dtype": dtype} | image for dtype in ("float32", "int8", "float16", "uint8")]
    cases.append({"op": "lstm", "steps": 2, "input_size": 3, "hidden_size": 4})
    for number, case in enumerate(sampled(cases, 5, len(name))):
        row = nnbench.run(workload([case]), backend=require(name), check_only=True, save_tensors=f"s{number}").iloc[0]
        if row["status"] == "unsupported" or (name, row["status"], row["dtype"][-4:]) == ("openvino", "wrong", "int8"):
            continue  # the second is its known fault on a processor without VNNI
        right = dict(np.load(next(Path(f"s{number}").iterdir())))
        np.savez("t.npz", **right | {"y": right["y"] + np.asarray(9, right["y"].dtype)})
        assert cli("debug", workload([case | {"tensors": "t.npz"}]), "-b", name, "-o", "out", "--force").returncode == 1
        assert stand_alone("out").returncode == 1
        expected = np.fromfile("out/data/y-expected.bin") - 9
        steps = right["y"].dtype.kind in "iu"
        (expected.astype(int).astype(right["y"].dtype) if steps else expected).astype(float).tofile(
            "out/data/y-expected.bin"
        )
        np.full(expected.size, 1.0 if steps else 0.02).tofile("out/data/y-allowed.bin")
        assert stand_alone("out").stdout.endswith("\nright\n") or stand_alone("out").stdout == "right\n", case


@slow
@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_a_program_hands_images_over_as_the_failed_row_did(name, require, workload):
    image = {"channels": 20, "height": 5, "width": 4}
    case = image | {"op": "conv", "out_channels": 5, "kernel": 3, "activation": "sigmoid"}
    nnbench.run(workload([case]), backend="numpy", check_only=True, save_tensors="saved")
    right = dict(np.load(next(Path("saved").iterdir())))
    np.savez("t.npz", **right | {"y": right["y"] + 9})
    flags = "-b", require(name), "--settings", "memory_format=native", "-o", "out"
    assert cli("debug", workload([case | {"tensors": "t.npz"}]), *flags).returncode == 1
    assert f"\n{right['y'].size} of " in stand_alone("out").stdout
    if name == "openvino" or platform.machine() == "x86_64":
        assert Path("out/data/1-x.bin").read_bytes() != right["x"].tobytes()
    (np.fromfile("out/data/y-expected.bin") - 9).tofile("out/data/y-expected.bin")
    assert stand_alone("out").stdout == "right\n"


@slow
def test_debug_exits_with_0_if_nothing_fails_and_keeps_what_is_in_its_folder():
    done = cli("debug", "softmax", "-b", "numpy", "--check-only", "-o", "out")
    assert (done.returncode, done.stdout) == (0, "No row failed: 1 ok.\n")
    Path("README.md").write_text("mine")
    done = cli("debug", "softmax", "-b", "numpy", "-o", ".")
    assert done.returncode == 2
    assert "README.md exists" in done.stderr


@slow
def test_fuzz_repeats_from_its_seed_and_keeps_overrides():
    for folder, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        arguments = "--cases", "6", "--seed", seed, "-s", "groups=3", "-b", "numpy", "-o", folder
        assert cli("fuzz", "conv", "reshape", *arguments).stdout == "No row failed: 12 ok.\n"
    first, second, other = (cases_of(f"{folder}/cases.yaml") for folder in "abc")
    assert [case.id for case in first] == [case.id for case in second]
    assert not {case.id for case in first} & {case.id for case in other}
    assert [case.op.groups for case in first[:6]] == [3] * 6


@pytest.mark.parametrize("op", OPS)
def test_drawn_cases_are_small_and_vary_every_parameter(op):
    drawer = Drawer(OPS[op], {}, None, 0)
    drawn = [drawer.draw() for _ in range(60)]
    assert max(each.flops() for each in drawn) <= 2e7
    fields = [key for key, field in OPS[op].model_fields.items() if field.default is not None and key != "math"]
    assert [key for key in fields if len({getattr(each, key) for each in drawn}) == 1] == []


def test_drawn_cases_meet_a_narrow_when():
    file = kernel("matmul", SOUND, when="m == n and k % 96 == 0 and batch * heads == 1 and alpha == 0.3 and m > 20")
    drawer = Drawer(Matmul, {}, read_kernel_file(Path(file), languages()), 0)
    drawn = {drawer.draw() for _ in range(20)}
    assert len(drawn) > 15
    assert [op for op in drawn if op.m != op.n or op.k % 96 or op.alpha != 0.3] == []


def test_a_when_that_nothing_meets_is_named():
    done = cli("fuzz", "matmul", "--kernel-file", kernel("matmul", SOUND, when="m < 0"), "-o", "out")
    assert done.returncode == 2
    assert "no matmul could be drawn: the kernel needs m < 0" in done.stderr


@pytest.mark.parametrize(
    ("op", "fails", "smallest"),
    [
        (Matmul(m=1000, n=500, k=77, alpha=2), lambda op: op.m > 64, {"m": 65, "n": 1, "k": 1}),
        (Matmul(m=48, n=48, k=96), lambda op: op.m == op.n > 2 and op.k % 8 == 0, {"m": 3, "n": 3, "k": 24}),
        (
            Conv(channels=64, out_channels=32, groups=4, height=56, width=56, kernel=3, pad=1),
            lambda op: op.groups > 1 and op.pad[3] > 0,
            {
                "channels": 2,
                "out_channels": 2,
                "groups": 2,
                "height": 1,
                "width": 1,
                "kernel": (1, 1),
                "pad": (0, 0, 0, 1),
            },
        ),
        (Reshape(**Reshape.example), lambda op: op.out_width > 1, None),
    ],
)
def test_shrinking(op, fails, smallest):
    found = Shrinker(op, fails, lambda _: True).run()
    assert fails(found)
    assert found.identity() == smallest or (not smallest and math.prod(found.inputs()[0].shape) <= 7)


@slow
def test_oclgrind_names_the_line_of_a_race_and_of_a_harmless_stray_read(pocl):
    shutil.which("oclgrind") or missing("Oclgrind")
    files = [kernel("matmul", each, entry="tiled", local=[4, 4]) for each in (SOUND, "LACKS_A_BARRIER")]
    sizes = {"m": 8, "n": 8, "k": 16}
    assert rows("matmul", sizes, files, pocl)["LACKS_A_BARRIER"].status == "ok"
    found = rows("matmul", sizes, [*files, kernel("matmul", "MASKS_THE_TAIL")], pocl, sanitize=True)
    assert found[SOUND].status == "ok"
    assert found["LACKS_A_BARRIER"].status == "wrong"
    assert re.search(f"data race.* {line_of('matmul', 'opencl', 'RACE')} ", found["LACKS_A_BARRIER"].message)
    assert re.search(f"Invalid read.* line {line_of('matmul', 'opencl', '+ 0 * b')} ", found["MASKS_THE_TAIL"].message)


@slow
def test_the_validation_layers_name_the_line_of_a_stray_read(require, validation):
    files = [kernel("elementwise", each, require("vulkan")) for each in (SOUND, "PEEKS")]
    sizes = {"fn": "sigmoid", "channels": 3, "height": 3, "width": 3}
    assert rows("elementwise", sizes, files, "vulkan")["PEEKS"].status == "ok"
    found = rows("elementwise", sizes, files, "vulkan", sanitize=True)
    assert found[SOUND].status == "ok"
    assert found["PEEKS"].status == "wrong"
    assert f"at line {line_of('elementwise', 'vulkan', 'STRAY')} " in found["PEEKS"].message


@slow
@pytest.mark.parametrize(
    ("name", "hidden", "fix"),
    [
        ("opencl", {"PATH": os.devnull}, "apt install oclgrind"),
        ("vulkan", {"VK_LAYER_PATH": os.devnull}, "apt install vulkan-validationlayers"),
        ("numpy", {}, "it has one for opencl"),
    ],
)
def test_a_missing_sanitizer_is_bad_input(name, hidden, fix, require):
    done = cli("run", "softmax", "-b", require(name), "--sanitize", env=hidden)
    assert done.returncode == 2
    assert fix in done.stderr
