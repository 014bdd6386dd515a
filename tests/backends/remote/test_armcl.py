"""Arm Compute Library, as Debian builds it, under qemu."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import INSTANT, ROOT, cases_of, cli, example, failures, missing

import nnbench
from nnbench.backends.libraries.armcl.device import ArmCL
from nnbench.backends.libraries.armcl.installation import harness
from nnbench.backends.libraries.armcl.layers import graph_of
from nnbench.options import Config
from nnbench.problems.ops import Conv, Dense, Matmul, Pool, Resize, Softmax
from nnbench.runner.config import resolve
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable, Unsupported

OLD, NEW = "20.08", "24.11"
EMULATED = "qemu://aarch64"
IMAGE = {"batch": 2, "channels": 5, "height": 9, "width": 7}
CONV = {"op": "conv", "channels": 16, "height": 9, "width": 10, "out_channels": 16, "kernel": 3, "pad": 1}
TYPES = {"dtype": ["float32", "uint8", "int8"]}
LAYOUTS = {"layout": ["NCHW", "NHWC"]}
MOST_FLOPS, MOST_BYTES = 4e6, 2**19
"""Of the cases that are quick enough to emulate here."""

both = pytest.mark.parametrize("release", [OLD, NEW])


@pytest.fixture
def release():
    return NEW


@pytest.fixture
def library(release, monkeypatch):
    """The options that reach one release."""
    root = ROOT / ".venv" / "arm" / f"acl-{release}"
    if not (root.is_dir() and shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-g++")):
        missing(f"Arm Compute Library {release}, qemu-user and g++-aarch64-linux-gnu")
    monkeypatch.setenv("QEMU_LD_PREFIX", str(root))
    monkeypatch.setenv("QEMU_CPU", "cortex-a76")
    return {"remote": EMULATED, "armcl_root": str(root), "threads": 2}


@pytest.fixture
def check(library, workload):
    return lambda cases, **flags: nnbench.run(workload(cases), backend="armcl", check_only=True, **library, **flags)


@pytest.fixture
def neon(library, monkeypatch):
    monkeypatch.setattr(ArmCL, "config", Config(**library))
    return ArmCL(ArmCL.devices()[0])


@pytest.mark.slow
@both
def test_a_sample_of_ck_nntest(release, check, sampled):
    quick = {}
    for case in cases_of("ck-nntest"):
        if case.op.flops() <= MOST_FLOPS and case.op.bytes_moved() <= MOST_BYTES:
            quick.setdefault(case.op.name, []).append(case.op)
    assert set(quick) == {"pool", "conv", "depthwise", "dense", "matmul", "reshape", "resize", "softmax"}
    cases = []
    for name, ops in quick.items():
        for op in sampled(ops, 60, start=release == NEW):
            for dtype, low in (("float32", 0), ("uint8", 0), ("int8", -128)):
                needed = {"softmax": {"x_scale": 0.25, "y_scale": 1 / 256, "y_zero_point": low}}
                needed["dense"] = {"w_scale": 2**-9}
                cases.append({"op": name, "dtype": dtype} | op.identity() | needed.get(name, {}))
    frame = check(cases)
    truncated = frame["message"].str.startswith("biased: y is rounded", na=False) & (frame["dtype"] != "float32")
    assert failures(frame[~truncated]) == []
    assert frame["driver"].str.endswith(f"v{release} NEON").all()


@pytest.mark.slow
@both
def test_each_op_in_each_layout(check):
    window = {"kernel": "3x2", "stride": "2x2", "pad": "1x0x1x1"}
    images = [
        {"op": "conv", "out_channels": 7, "activation": "relu6"} | window,
        {"op": "conv", "out_channels": 3, "kernel": "2x3", "dilation": "3x2", "bias": False},
        {"op": "depthwise", "multiplier": 2, "activation": "relu"} | window,
        {"op": "pool", "mode": "avg"} | window,
        {"op": "pool", "kernel": 2, "stride": 2, "ceil": True},
        {"op": "reshape", "out_channels": 3, "out_height": 21, "out_width": 5},
        {"op": "resize", "out_height": 27, "out_width": 21, "interpolation": "nearest"},
        {"op": "elementwise", "fn": "sub", "broadcast": "nhw"},
    ]
    cases = [IMAGE | each | {"sweep": LAYOUTS | {"dtype": ["float32", "uint8"]}} for each in images]
    cases += [
        IMAGE | {"op": "softmax", "logit_scale": 0.7, "sweep": LAYOUTS},
        IMAGE | {"op": "resize", "out_height": 4, "out_width": 11, "coords": "align_corners", "sweep": LAYOUTS},
        {"op": "dense", "batch": 3, "channels": 21, "out_channels": 10, "activation": "relu"},
        {"op": "matmul", "m": 5, "n": 9, "k": 13, "alpha": 0.5, "beta": 2},
        {"op": "lstm", "batch": 2, "input_size": 5, "hidden_size": 6, "layers": 2, "sweep": {"steps": [1, 4]}},
    ]
    assert failures(check(cases)) == []


@pytest.mark.slow
@both
def test_batches_need_a_release_that_has_them(release, check):
    frame = check([{"op": "matmul", "batch": 3, "m": 5, "n": 9, "k": 13, "transpose_b": True, "sweep": TYPES}])
    assert list(frame["status"]) == ["ok" if release == NEW else "unsupported"] * 3


@pytest.mark.slow
@both
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_product_reads_b_afresh_on_each_run(neon, dtype):
    """The library would rather pack it once, which would leave that work out of the time."""
    op = Matmul(m=8, n=12, k=16, dtype=dtype)
    a, b = (np.random.default_rng(0).integers(0, 255, each.shape).astype(dtype) for each in op.inputs())
    reused, fresh = neon.build(op, None), neon.build(op, None)
    reused.upload({"a": a, "b": b[:, ::-1]})
    reused.run(1)
    reused.feed({"a": a, "b": b})
    fresh.upload({"a": a, "b": b})
    for program in (reused, fresh):
        program.run(1)
    np.testing.assert_array_equal(reused.download(), fresh.download())


@pytest.mark.slow
@both
def test_the_method_is_the_variant_and_can_be_forced(check):
    frame = check([CONV], variant=["builtin", "direct", "gemm", "winograd", "fft"]).set_index("implementation")
    assert failures(frame) == []
    assert frame["variant"].to_dict() == {"builtin": "winograd"} | {name: name for name in frame.index[1:]}
    assert set(frame.index[frame["tolerance"] == "derived (transform)"]) == {"builtin", "winograd", "fft"}


@pytest.mark.slow
@both
def test_a_refusal_has_the_librarys_reason(check):
    half = {"dtype": "float16", "math": "float16"}
    frame = check([CONV | {"groups": 2}, CONV | half, CONV])
    assert list(frame["status"]) == ["unsupported", "unsupported", "ok"]
    assert "NEConvolutionLayer refuses it" in frame["message"][0]
    assert "Grouping" in frame["message"][0]
    assert "F16" in frame["message"][1]


@pytest.mark.slow
def test_an_op_of_the_users_own_is_unsupported(check):
    Path("op.py").write_text(example("kernels#an-op-of-your-own", "python"))
    assert list(check([{"op": "norm_backward"}], op_file="op.py")["status"]) == ["unsupported"]


@pytest.mark.slow
@both
def test_padding_in_a_quantised_average(release, check):
    """As docs/findings.md says."""
    frame = check([IMAGE | {"op": "pool", "dtype": "uint8", "mode": "avg", "kernel": 3, "pad": 1, "count_pad": True}])
    assert frame["status"][0] == "wrong"
    assert frame["message"][0].startswith("biased") == (release != NEW)


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["warm", "rotate"])
def test_times_are_marked_as_emulated(library, workload, cache):
    config = workload(INSTANT, "instant.yaml")
    frame = nnbench.run(workload([CONV]), backend="armcl", config=config, cache=cache, **library)
    assert failures(frame) == []
    assert frame["median_us"][0] > 0
    assert "emulated" in frame["warnings"][0]


@pytest.mark.slow
def test_opencl_without_a_driver(library):
    done = cli("run", "softmax", "-b", "armcl:opencl", "--remote", EMULATED, "--armcl-root", library["armcl_root"])
    assert done.returncode == 2
    assert "has no libOpenCL.so" in " ".join(done.stderr.split())


@pytest.mark.full
@pytest.mark.parametrize("release", [OLD])
def test_the_static_library(library, workload):
    (archive,) = Path(library["armcl_root"]).glob("usr/lib/*/libarm_compute-static.a")
    frame = nnbench.run(workload([CONV]), backend="armcl", check_only=True, **library | {"armcl_root": str(archive)})
    assert failures(frame) == []


def test_another_machine_compiles_nothing(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(ArmCL, "config", Config())
    monkeypatch.setattr(ArmCL, "connect", pytest.fail)
    with pytest.raises(Unavailable, match="no Arm machine"):
        ArmCL.devices()


@pytest.mark.parametrize(
    ("op", "method", "reason"),
    [
        (Conv(**IMAGE, out_channels=4, kernel=3, dilation=2), "direct", "no dilation"),
        (Conv(**IMAGE, out_channels=4, kernel=3, dtype="uint8", activation="hard_swish"), "", "round the sums"),
        (Conv(**IMAGE, out_channels=4, kernel=3, dtype="float16"), "", "math=float16"),
        (Dense(channels=8, out_channels=4, w_dtype="int8"), "", "another type"),
        (Pool(**IMAGE, kernel=2, dilation=2), "", "no dilation"),
        (Pool(**IMAGE, kernel=2), "winograd", "no winograd method for pool"),
        (Resize(**IMAGE, out_height=27, out_width=2, interpolation="nearest", coords="asymmetric"), "", "other pixels"),
        (Softmax(channels=10, dtype="int8"), "", "y_zero_point=-128"),
        (Matmul(m=2**15, n=2**15, k=1), "", "2 GiB"),
    ],
)
def test_what_the_library_would_compute_differently_is_refused(op, method, reason):
    with pytest.raises(Unsupported, match=reason):
        graph_of(op, method)


def test_a_type_that_the_library_lacks_is_refused():
    with pytest.raises(Unsupported, match="no bfloat16"):
        ArmCL(Device("armcl", 0, "", "cpu", "")).program_for(Softmax(channels=4, dtype="bfloat16"), None, {})


@pytest.mark.parametrize(("math", "fast"), [("strict", 0), ("tf32", 0), ("float16", 0), ("bfloat16", 1)])
def test_fast_math_needs_leave_to_use_bfloat16(math, fast):
    assert graph_of(Dense(channels=8, out_channels=4, math=math)).functions[0][-1] == fast


@pytest.mark.parametrize(("kind", "tunes"), [("DEFAULT", True), ("NONE", False), ("BIFROST", False)])
def test_cks_variable_drives_the_tuner(kind, tunes, monkeypatch):
    class Recorder:
        def __init__(self):
            self.calls = {}

        def call(self, command, *fields):
            self.calls[command] = fields
            if command == "acl_create":
                raise Unsupported("that is far enough")

        def available_memory(self):
            return None

    agent = Recorder()
    monkeypatch.setattr(ArmCL, "config", resolve({}, {"CK_LWS_TUNER_TYPE": kind}).options)
    monkeypatch.setattr(ArmCL, "connect", lambda _: agent)
    with pytest.raises(Unsupported, match="far enough"):
        ArmCL(Device("armcl", 1, "Mali", "gpu", "")).build(Softmax(channels=4), None)
    opencl, tune, _ = agent.calls["acl_create"]
    assert opencl
    assert tune == tunes


def tree(*libraries, symbols=b"NEConvolutionLayer"):
    root = Path("acl, unpacked").absolute()
    for name in ("arm_compute/runtime/IFunction.h", "include/half/half.hpp", *libraries):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(symbols)
    return root


def test_a_source_tree_without_opencl():
    root = tree("build/libarm_compute.so", "build/libarm_compute-static.a")
    here, elsewhere = harness(str(root), False), harness(str(root), True)
    assert {f"-I{root}", f"-I{root}/include", "-DWITH_NEON"} <= set(here.cxx_flags)
    assert "-DWITH_OPENCL" not in here.cxx_flags
    assert f"{root}/build/libarm_compute.so" in here.link_flags
    assert f"{root}/build/libarm_compute-static.a" in elsewhere.link_flags


def test_a_release_with_several_builds():
    root = tree("lib/neon/libarm_compute.so", "lib/neon-asserts/libarm_compute.so")
    with pytest.raises(Unavailable, match=r"several builds.*lib/neon-asserts"):
        harness(str(root), False)
    assert f"-I{root}" in harness(str(root / "lib/neon"), False).cxx_flags


@pytest.mark.parametrize(
    ("files", "symbols", "reason"),
    [
        ((), b"", "no libarm_compute.so"),
        (["libarm_compute.so"], b"", "cannot be read"),
        (["libarm_compute.so"], b"x", "no build"),
    ],
)
def test_a_folder_without_the_library(files, symbols, reason):
    with pytest.raises(Unavailable, match=reason):
        harness(str(tree(*files, symbols=symbols)), False)
