"""--tune, --variant and --settings, as users meet them."""

import json
import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest
from support import COMMAND, INSTANT, cli

import nnbench
from nnbench.backends.registry import languages
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import read_kernel_file
from nnbench.problems.ops import Elementwise
from nnbench.results.tuning_cache import TuningCache
from nnbench.runner.config import resolve
from nnbench.runner.job import prepare
from nnbench.runner.tuning.search import Search
from nnbench.support.errors import InputError

pytestmark = pytest.mark.slow

SOURCE = """
__kernel void relu(__global const float* x, __global float* y) {
    int i = get_global_id(0);
    volatile float waste = 0;
    for (int turn = 0; turn < WASTE * SLOW; ++turn) waste += 1;
    if (WASTE == 1) *(volatile __global float*)(size_t)(8 + 8 * (x[i] > 99)) = 1;
    y[i] = WASTE == 0 ? x[i] : fmax(x[i], 0.0f);
#if WASTE == 2
#error not this one
#endif
}
"""
KERNEL = {"backend": "opencl", "op": "elementwise", "source": "relu.cl", "entry": "relu", "global": ["y_size"]}
CASE = {"op": "elementwise", "fn": "relu", "channels": 64}


@pytest.fixture
def relu(workload):
    """Its fastest settings are wrong, crash or do not compile, and its first is the slowest by far."""
    Path("relu.cl").write_text(SOURCE)
    tune = {"WASTE": [2000, 0, 1, 2, 3], "options": ["-DSLOW=100", "-DSLOW=1 -cl-mad-enable"]}
    constraints = "WASTE > 2 or options == '-DSLOW=100'"
    return workload(json.dumps(KERNEL | {"tune": tune, "constraints": constraints}), "relu.yaml")


def test_a_search_skips_what_fails_and_its_winner_is_kept(pocl, relu, workload):
    run = ("run", workload([CASE]), "-b", pocl, "-c", workload(INSTANT, "c.yaml"), "--kernel-file", relu, "--force")
    run += ("--settings", "width=4", "--tune", "--tune-time", "600", "-o", "r.csv", "--no-strict")
    done = cli(*run, "--tune-cache", "t.jsonl", "-v")
    assert done.returncode == 0
    for waste, status in enumerate(("wrong", "crashed", "compile_error")):
        assert f"skipped relu WASTE={waste} options=-DSLOW=100: {status}" in done.stderr
    builtin, mine = nnbench.read_results("r.csv").itertuples()
    assert (builtin.settings) == ("width=4")
    assert not (builtin.tuned)
    assert (mine.status) == ("ok")
    assert mine.tuned
    assert (mine.rounds) == (2)
    assert mine.settings.startswith("WASTE=3 ")
    (winner,) = TuningCache("t.jsonl").winners.values()
    assert (winner.tried, winner.failed, winner.budget) == (7, 3, None)
    assert "WASTE=3" in cli("tuned", "t.jsonl").stdout

    assert cli("tuned", "t.jsonl", "-o", "exported.jsonl").returncode == 0
    Path("exported.jsonl").write_bytes(b"\xef\xbb\xbf" + Path("exported.jsonl").read_bytes() + b'\r\n{"format":1,"qu')
    again = cli(*run, "--tune-cache", "exported.jsonl", "--check-only", "-v")
    assert "skipped" not in again.stderr
    assert list(nnbench.read_results("r.csv")["settings"]) == [builtin.settings, mine.settings]

    cache, key = TuningCache("t.jsonl"), winner.key
    assert cache.find(key, 1e9) == winner
    for name in ("device", "driver", "source", "case_id", "conditions"):
        assert not cache.find(key.model_copy(update={name: "another"}), 1)
    cache.add(winner.model_copy(update={"budget": 5.0}))
    assert [bool(TuningCache("t.jsonl").find(key, budget)) for budget in (5, 6)] == [True, False]


@pytest.mark.full
def test_winners_survive_an_interruption(pocl, workload):
    cases = workload([CASE, CASE | {"channels": 128}])
    run = ("run", cases, "-b", pocl, "--check-only", "--tune-cache", "t.jsonl", "--tune-time", "0", "-o", "r.csv")
    run += ("--variant", "untuned")
    environ = {"CK_LWS_TUNER_TYPE": "default"}
    with subprocess.Popen([*COMMAND, *run], env=os.environ | environ, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not TuningCache("t.jsonl").winners:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    done = cli(*run, "--resume", env=environ)
    assert done.stderr.count("tuned elementwise-") == 1
    assert list(nnbench.read_results("r.csv")["tuned"]) == [True, False] * 2


def test_variants_are_rows_of_one_run(pocl, workload):
    conv = {"op": "conv", "channels": 8, "height": 6, "width": 6, "out_channels": 8, "kernel": 3}
    cases = workload([conv, conv | {"kernel": 1}, CASE])
    frame = nnbench.run(cases, backend=[pocl, "numpy"], variant="Winograd", check_only=True)
    ours = frame[frame["backend"] == "opencl"]
    assert list(ours["implementation"] + " " + ours["status"]) == ["winograd ok", "winograd unsupported", "builtin ok"]
    assert ours["tolerance"].iloc[0] == "derived (transform)"
    assert ours["message"].iloc[1].startswith("winograd needs a float 3x3 convolution")
    assert list(frame[frame["backend"] == "numpy"]["implementation"]) == ["builtin"] * 3
    assert prepare(["softmax"], (), {"variant": ["all"]}, {}).variants == [
        "builtin",
        "one_pass",
        "three_pass",
        "split_row",
    ]


@pytest.mark.parametrize(
    ("kind", "flags", "tune", "settings"),
    [
        ("NONE", {}, False, {}),
        ("NONE", {"tune": True}, True, {}),
        ("Default", {}, True, {"conv.tile": "4x8"}),
        ("CUSTOM", {}, False, {"conv.tile": "4x8"}),
        ("BIFROST", {}, False, {}),
    ],
)
def test_cks_tuner_types(kind, flags, tune, settings, workload):
    config = workload("tune: true\nsettings: {conv.tile: 4x8}", "c.yaml")
    options, shown, _ = resolve({"config": config} | flags, {"CK_LWS_TUNER_TYPE": kind})
    assert (options.tune, options.settings) == (tune, settings)
    assert ("Mali" in "".join(shown)) == (kind == "BIFROST")


@pytest.mark.parametrize(
    ("flags", "environ", "message"),
    [
        ({}, {"CK_LWS_TUNER_TYPE": "FAST"}, "not one of NONE, DEFAULT, CUSTOM, BIFROST"),
        ({}, {"CK_LWS_TUNER_TYPE": "CUSTOM"}, "CUSTOM needs settings"),
        ({"variant": ["winogard"]}, {}, "did you mean winograd"),
        ({"variant": ["gemv"]}, {}, "gemv is for matmul, dense, moe_dense, and no case"),
        ({"variant": ["direct"], "backend": ["numpy"]}, {}, "add a backend that runs them"),
        ({"settings": "tiel=4x8"}, {}, "no kernel has a setting 'tiel'; did you mean tile"),
        ({"settings": "tile"}, {}, "--settings: expected NAME=VALUE"),
        ({"settings": "cnv.tile=4x8"}, {}, "'cnv' is not an op"),
    ],
)
def test_bad_choices_are_refused(flags, environ, message):
    with pytest.raises(InputError, match=message):
        prepare(["conv"], (), flags, environ)


@pytest.mark.parametrize(
    ("content", "message"),
    [("case,status\n", "t.jsonl:1: not a line of a tuning cache"), ('{"format": 3}\n', "upgrade nnbench")],
)
def test_another_file_is_not_taken_for_a_cache(content, message):
    Path("t.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        nnbench.run("conv", backend="numpy", tune=True, tune_cache="t.jsonl", output="r.csv")
    assert [path.name for path in Path().iterdir()] == ["t.jsonl"]
    assert Path("t.jsonl").read_text() == content


def test_no_options_is_one_of_the_options(workload):
    Path("relu.cl").write_text(SOURCE)
    file = workload(json.dumps(KERNEL | {"tune": {"options": ["", "-cl-mad-enable"]}}))
    kernel = read_kernel_file(Path(file), languages())
    search = Search(partial(user.plan, kernel, Elementwise(fn="relu", channels=4)), {})
    assert [each.plan.launches[0].options for each in search.take(9)] == [(), ("-cl-mad-enable",)]
