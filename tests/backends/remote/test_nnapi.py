"""The NNAPI backend, on the stand-in in nnapi/."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest
from nnapi.standin import compiled, library
from shapes import fuzzed
from support import INSTANT, cli, example, failures, missing

import nnbench
from nnbench.backends.libraries.nnapi.device import HARNESS
from nnbench.backends.libraries.nnapi.graph import graphs
from nnbench.backends.libraries.nnapi.timing import DriverTimer, Durations
from nnbench.backends.remote.transport.toolchain import Platform, architecture_of, build
from nnbench.measure.sampling import sample
from nnbench.measure.summary import summarise
from nnbench.options import Config
from nnbench.problems.ops import OPS
from nnbench.support.errors import Unavailable, Unsupported
from nnbench.support.schema import spell

pytestmark = pytest.mark.slow

NPU, GPU, DSP, CPU = (f"nnapi:{index}" for index in range(4))
IMAGE = {"channels": 6, "height": 7, "width": 9}
CONV = IMAGE | {"op": "conv", "out_channels": 4, "kernel": 3}
DENSE = {"op": "dense", "batch": 3, "channels": 33, "out_channels": 5}
MATMUL = {"op": "matmul", "m": 5, "n": 7, "k": 9}


def remote(folder=None, **variables):
    variables["LD_LIBRARY_PATH"] = folder or library().parent
    return {"remote": "local://", "device_env": [f"{name}={value}" for name, value in variables.items()]}


def flags(folder=None):
    return "--remote", "local://", "--device-env", *remote(folder)["device_env"]


@pytest.fixture
def run(workload):
    def run(cases, backend=NPU, timed=False, cache="warm", **variables):
        how = {"config": workload(INSTANT, "c.yaml"), "cache": cache} if timed else {"check_only": True}
        named = workload({"name": f"case{at}"} | each for at, each in enumerate(cases))
        return nnbench.run(named, backend=backend, **how, **remote(**variables)).fillna(
            {"warnings": "", "settings": ""}
        )

    return run


def test_the_accelerators_are_the_devices():
    lines = [line.split(maxsplit=3) for line in cli("devices", *flags()).stdout.splitlines() if line[:6] == "nnapi:"]
    assert lines == [
        [NPU, "other", "standin-npu", "NNAPI accelerator, feature level 7, version stand-in 1.0"],
        [GPU, "gpu", "standin-gpu", "NNAPI GPU, feature level 4, version stand-in 1.0"],
        [DSP, "other", "standin-dsp", "NNAPI other, feature level 2, version UNKNOWN"],
        [CPU, "cpu", "nnapi-reference", "NNAPI CPU, feature level 8, version stand-in 1.0"],
    ]


def test_without_a_phone_it_says_so_and_compiles_nothing():
    done = cli("run", "dense", "-b", "nnapi", env={"CC": "no-such-compiler"})
    assert done.returncode
    assert "--remote adb://" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("source", "reason"), [(None, "has no NNAPI"), ('extern "C" void ANeuralNetworksModel_free() {}', "Android 10")]
)
def test_a_device_without_a_recent_nnapi_is_told_so(source, reason, tmp_path):
    if source:
        Path("old.cpp").write_text(source)
        compiled("old.cpp", tmp_path)
    done = cli("run", "dense", "-b", "nnapi", *flags(tmp_path))
    assert done.returncode
    assert reason in " ".join(done.stderr.split())


@pytest.mark.full
def test_the_harness_builds_for_32_bit_arm():
    try:
        binary = build(HARNESS, Platform("arm"))
    except Unavailable as error:
        if not str(error).startswith("no C compiler"):
            raise
        missing(str(error))
    assert architecture_of(binary) == "arm"


def assert_sound(frame, least_ok):
    """The stand-in's own view of feature levels must never refuse what nnbench's has let through."""
    assert failures(frame, ("ok", "unsupported")) == []
    refused = frame[frame["message"].str.contains("the driver does not", na=False) & (frame["status"] != "ok")]
    assert failures(refused[refused["device"] != "standin-gpu"]) == []
    assert (frame["status"] == "ok").sum() >= least_ok


@pytest.mark.parametrize(
    ("backend", "least_ok"),
    [(NPU, 106), pytest.param(GPU, 89, marks=pytest.mark.full), pytest.param(DSP, 63, marks=pytest.mark.full)],
)
def test_the_edge_cases(backend, least_ok):
    assert_sound(nnbench.run(["edge-cases", "edge-cases-2"], backend=backend, check_only=True, **remote()), least_ok)


@pytest.mark.parametrize("backend", [NPU, DSP, pytest.param(GPU, marks=pytest.mark.full)])
def test_random_cases(backend, run, pytestconfig):
    count, cases = 3 if pytestconfig.getoption("--all") else 1, []
    for name in sorted(set(OPS) - {"attention", "rope"}):
        for dtype in ("float32", "float16", "uint8", "int8"):
            if not OPS[name](**OPS[name].example, dtype=dtype).unsupported_reason():
                ops = itertools.islice(fuzzed(name, f"{backend} {dtype}", 2**15, dtype=[dtype]), count)
                cases += [{"op": name} | {key: spell(each) for key, each in op.identity().items()} for op in ops]
    assert_sound(run(cases, backend), len(cases) // 8)


def elementwise(fn, **more):
    return IMAGE | {"op": "elementwise", "fn": fn} | more


def resize(interpolation, **more):
    return IMAGE | {"op": "resize", "out_height": 14, "out_width": 18, "interpolation": interpolation} | more


DECONV = CONV | {"op": "deconv", "kernel": "3x4", "stride": "2x3", "pad": "1x0x2x1", "output_pad": 1}
SAME_SCALE = {"dtype": "int8", "x_range": "-2x3", "y_range": "-2x3"}
FORMS = {
    NPU: [
        (CONV | {"dtype": "int8", "stride": "1x2", "pad": "0x1x2x1"}, "CONV_2D", ""),
        (CONV | {"dtype": "uint8", "w_dtype": "int8", "groups": 2}, "GROUPED_CONV_2D", ""),
        (CONV | {"dtype": "uint8", "w_dtype": "int8", "w_scale": 0.002}, "CONV_2D", ""),
        (CONV | {"dtype": "int8", "w_dtype": "uint8", "pad": 3}, "PAD+CONV_2D", ""),
        (CONV | {"activation": "hard_swish"}, "CONV_2D+HARD_SWISH", ""),
        (CONV | {"math": "float16"}, "CONV_2D", "relaxed=true"),
        (CONV | {"math": "bfloat16"}, "CONV_2D", ""),
        (IMAGE | {"op": "depthwise", "kernel": 3, "multiplier": 2, "dtype": "int8"}, "DEPTHWISE_CONV_2D", ""),
        (DECONV, "TRANSPOSE_CONV_2D", ""),
        (DECONV | {"dtype": "int8", "layout": "NHWC"}, "TRANSPOSE_CONV_2D", ""),
        (DENSE | {"dtype": "int8"}, "CONV_2D", ""),
        (DENSE | {"dtype": "uint8", "bias": False}, "FULLY_CONNECTED", ""),
        (MATMUL | {"dtype": "uint8"}, "TRANSPOSE+FULLY_CONNECTED", ""),
        (IMAGE | {"op": "pool", "kernel": 2, "math": "float16"}, "MAX_POOL_2D", ""),
        (IMAGE | {"op": "softmax", "dtype": "int8", "y_scale": 1 / 256, "y_zero_point": -128}, "SOFTMAX", ""),
        (elementwise("tanh", dtype="uint8", y_scale=1 / 128, y_zero_point=128), "TANH", ""),
        (elementwise("sigmoid", dtype="int8", y_scale=1 / 256, y_zero_point=-128), "LOGISTIC", ""),
        (elementwise("relu6", dtype="uint8"), "ADD", ""),
        (elementwise("relu", **SAME_SCALE), "RELU", ""),
        (elementwise("leaky_relu", dtype="int8", slope=-0.5), "PRELU", ""),
        (elementwise("clip", low=-2.5), "MAXIMUM+MINIMUM", ""),
        (elementwise("silu", dtype="float16", math="float16"), "LOGISTIC+MUL", ""),
        ({"op": "reduce", "shape": "3x8x5", "axes": 1, "fn": "mean"} | SAME_SCALE, "MEAN", ""),
        ({"op": "slice", "shape": "2x3x4x3x5", "starts": "0x1x2x0x1"}, "SLICE", ""),
        ({"op": "cast", "shape": "2x3x4x3x5", "dtype": "uint8", "y_dtype": "int8"}, "DEQUANTIZE+QUANTIZE", ""),
        (IMAGE | {"op": "norm", "form": "group", "groups": 2, "layout": "NHWC"}, "MEAN+SUB+MUL+ADD+RSQRT", ""),
    ],
    GPU: [
        (CONV, "CONV_2D", "layout=NHWC"),
        (CONV | {"layout": "NHWC"}, "CONV_2D", ""),
        (MATMUL | {"transpose_a": True, "transpose_b": True, "beta": 1}, "TRANSPOSE+FULLY_CONNECTED+ADD", ""),
        (resize("nearest"), "RESIZE_NEAREST_NEIGHBOR", "layout=NHWC"),
        (IMAGE | {"op": "norm", "form": "instance"}, "MEAN+SUB+MUL+ADD+RSQRT", ""),
    ],
}


@pytest.mark.parametrize("backend", FORMS)
def test_a_row_names_its_operations(backend, run):
    frame = run([case for case, *_ in FORMS[backend]], backend)
    assert failures(frame) == []
    assert list(zip(frame["variant"], frame["settings"], strict=True)) == [each[1:] for each in FORMS[backend]]


REASONS = {
    GPU: [
        (CONV | {"dtype": "uint8"}, "the driver does not support this CONV_2D"),
        (CONV | {"groups": 2}, "the driver does not support this GROUPED_CONV_2D"),
        (MATMUL | {"batch": 2}, "feature level 4, and BATCH_MATMUL needs 6"),
        (CONV | {"dtype": "bfloat16"}, "no bfloat16 tensors"),
        (elementwise("sigmoid", dtype="uint8"), "y_scale 0.00390625 and y_zero_point 0"),
        (elementwise("mul", dtype="uint8", y_scale=0.001), "y_scale above x_scale * x2_scale"),
        (elementwise("gelu_tanh", dtype="float16"), "allow that with math=float16"),
        (DECONV | {"pad": 0}, "output_pad"),
        ({"op": "transpose", "shape": "2x3x4x3x5", "order": "1x0x2x3x4"}, "at most 4 axes"),
    ],
    DSP: [
        (CONV | {"dtype": "float16"}, "feature level 2, and CONV_2D with float16 needs 3"),
        (CONV | {"dtype": "int8"}, "with int8 needs 4"),
        (CONV | {"dtype": "uint8", "w_dtype": "int8"}, "per-channel weights needs 3"),
        (CONV | {"dtype": "uint8", "y_scale": 1e-6}, "y_scale that is not above"),
        (CONV | {"dilation": 2}, "dilation needs 3"),
        (elementwise("sub", dtype="uint8"), "a quantised SUB needs 3"),
        (resize("bilinear"), "half_pixel needs 4"),
    ],
}


@pytest.mark.parametrize("backend", REASONS)
def test_what_is_unsupported_has_its_reason(backend, run):
    frame = run([case for case, _ in REASONS[backend]], backend)
    assert set(frame["status"]) == {"unsupported"}
    for message, (_, reason) in zip(frame["message"], REASONS[backend], strict=True):
        assert reason in message


def test_an_op_of_the_users_own_is_unsupported():
    Path("op.py").write_text(example("kernels#an-op-of-your-own", "python"))
    frame = nnbench.run("norm_backward", op_file="op.py", backend=NPU, check_only=True, **remote())
    assert list(frame["status"]) == ["unsupported"]


def test_a_tensor_must_have_a_size_of_32_bits():
    with pytest.raises(Unsupported, match="4 GiB"):
        graphs(OPS["elementwise"](channels=2**10, height=2**10, width=2**10), {}, level=8)


@pytest.mark.parametrize(
    ("function", "code", "status", "phase", "name"),
    [
        ("Model_addOperation", 4, "compile_error", "building", "ANEURALNETWORKS_BAD_DATA"),
        ("Compilation_finish", 5, "compile_error", "compiling", "ANEURALNETWORKS_OP_FAILED"),
        ("Execution_compute", 14, "run_error", "executing", "ANEURALNETWORKS_DEAD_OBJECT"),
        ("Execution_setInput", 99, "run_error", "executing", "the unknown code 99"),
    ],
)
def test_a_failure_names_its_phase_and_its_error(function, code, status, phase, name, run):
    frame = run([DENSE], STANDIN_FAULT=f"ANeuralNetworks{function}={code}")
    assert frame["status"][0] == status
    assert f"{phase} the model: ANeuralNetworks{function} returned {name}" in frame["message"][0]


def test_a_crash_is_a_row(run):
    frame = run([DENSE, elementwise("relu")], STANDIN_FAULT="ANeuralNetworksExecution_compute=-1")
    assert list(frame["status"]) == ["crashed", "crashed"]


@pytest.mark.parametrize(
    ("fault", "sign"), [("overrun", "wrote past the end of y"), ("scribble", "input x"), ("idle", "nan")]
)
def test_a_faulty_driver_is_caught(fault, sign, run):
    frame = run([DENSE], STANDIN_FAULT=f"{fault}=1")
    assert frame["status"][0] == "wrong"
    assert sign in frame["message"][0]


def test_the_drivers_time_leaves_out_the_runtimes(run, in_workers):
    """The runtime is allowed an hour of its own, so that the driver is believed however busy this machine is."""
    in_workers(
        "import sys\n"
        "if '-c' in sys.argv:\n"
        "    from nnbench.backends.libraries.nnapi import timing\n"
        "    timing._RUNTIME_SECONDS = 3600\n"
    )
    frame = run([DENSE], [NPU, GPU, DSP], timed=True, STANDIN_FAULT="reported_us=1")
    assert list(frame["timer"]) == ["device", "device", "wall"]
    assert list(frame["median_us"] == 1) == [True, True, False]
    assert (frame["wall_us"] != 1).all()
    assert list(frame["message"].str.contains("driver's own work", na=False)) == [False, True, False]


def test_a_driver_that_claims_an_impossible_time_is_not_believed(run):
    frame = run([DENSE], timed=True, STANDIN_FAULT="reported_us=3600000000")
    assert (frame["status"][0], frame["timer"][0]) == ("ok", "wall")
    assert "timer_mismatch" in frame["warnings"][0]


@pytest.mark.parametrize(("factor", "timer"), [(1, "device"), (0.001, "wall"), (3, "wall")])
def test_a_drivers_time_is_held_to_the_clock(factor, timer):
    """Each execution takes 10 ms on the hardware and 1 ms in the runtime, by a clock that is scripted."""
    driver = DriverTimer(0)

    def executed(count):
        return Durations(count, 0.011 * count, 0.01 * factor * count, None)

    def run_plainly():
        driver.compare(executed(1))
        return executed(1).wall

    program = SimpleNamespace(max_batch=64, run_plainly=run_plainly, run=lambda count: driver.span(executed(count)))
    summary = summarise([sample(program, Config(), clock=itertools.count().__next__)])
    assert (summary.timer, summary.median_us) == (timer, 10_000 if timer == "device" else 11_000)
    assert ("timer_mismatch" in summary.warnings) == (timer == "wall")
    assert driver.trusted == (timer == "device")


@pytest.mark.parametrize("later", [None, 0.0, 0.5])
def test_a_timer_that_fails_once_it_is_trusted_gives_no_time(later):
    timer = DriverTimer(0)
    timer.compare(Durations(1, 1e-3, 2e-4, 3e-4))
    assert timer.span(Durations(4, 4e-3, 8e-4, 1e-3)).device == 8e-4
    with pytest.raises(RuntimeError, match="timer failed"):
        timer.span(Durations(4, 4e-3, later, None))


@pytest.mark.parametrize("cache", ["cold", "rotate"])
def test_only_a_cpus_caches_are_evicted(cache, run):
    assert list(run([DENSE], [NPU, CPU], timed=True, cache=cache)["status"]) == ["unsupported", "ok"]
