"""The runtimes and CLBlast. The support table's test runs each op and type on each of them too."""

import os
import platform
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from library_support import sums_taps_in_16_bits, surprises
from shapes import every_further_kind, every_kind
from support import INSTANT, cli, failures

import nnbench
from nnbench.checking.inputs import make_inputs
from nnbench.problems.case import Case
from nnbench.problems.ops import Conv, Deconv, Dense
from nnbench.support import host

pytestmark = pytest.mark.slow

SMALL = {"channels": 5, "height": 9, "width": 8, "kernel": 3, "pad": 1, "layout": "NHWC"}
LAYERS = [
    {"op": "conv", "out_channels": 6, "stride": 2, "activation": "relu6", **SMALL},
    {"op": "pool", **SMALL},
    {"op": "matmul", "m": 9, "n": 17, "k": 33, "transpose_b": True},
]


KNOWN_FAULTS = [
    ("onnxruntime", "pool", "dtype=uint8 mode=avg stride=2 pad=1 ceil=true count_pad=true"),
    ("onnxruntime", "matmul", "dtype=int8 transpose_a=true alpha=0.3 m=64 n=4 k=23"),
    ("torch", "conv", "dtype=int8 channels=8 out_channels=16 height=27 width=3 kernel=3 stride=2 pad=0"),
    ("ncnn:vulkan", "elementwise", "fn=gelu channels=4 height=2 width=2"),
    ("ncnn:vulkan", "softmax", "channels=4"),
    ("ncnn:vulkan", "attention", "heads=1 queries=3 head_size=16 mask=true"),
    ("iree", "matmul", "dtype=int8 batch=2 m=45 n=72 k=17"),
    ("iree", "conv", "groups=2 stride=2 height=1 pad=1x1x2x3"),
]
"""As the docs list them. Once a library is mended, its test here fails, and the docs must drop the line."""


@pytest.mark.xfail(raises=AssertionError, reason="a known fault of the library")
@pytest.mark.parametrize(("name", "op", "parameters"), KNOWN_FAULTS)
def test_known_faults(name, op, parameters, require):
    flags = host.cpu_flags()
    if (name, op) == ("onnxruntime", "matmul") and ("avx2" not in flags or "vnni" in flags or "avx512" in flags):
        pytest.skip("the fault is in its kernel for AVX2 without VNNI")
    if name == "torch" and "amx_int8" not in flags:
        pytest.skip("the fault is in its kernel for AMX")
    values = dict(word.split("=") for word in parameters.split())
    require(name.partition(":")[0])
    frame = nnbench.run(op, set=values, backend=name, check_only=True)
    assert frame["status"].item() not in ("wrong", "compile_error")


@pytest.mark.parametrize("name", ["litert", "onnxruntime"])
def test_random_and_edge_cases(name, require, workload):
    assert surprises(require(name), workload(every_kind(name)), "edge-cases") == []


@pytest.mark.parametrize("name", ["torch", "litert", "onnxruntime"])
def test_further_ops_and_types(name, require, workload, sampled):
    every = every_further_kind(name)
    some = sampled(every, 3)
    cases = [each for each in every if each in some or each.get("dtype", "float32") == "float32"]
    assert surprises(require(name), workload(cases)) == []


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorchs_deconv_is_right_unless_it_sums_taps_and_math_forbids_that(dtype, require, workload):
    layer = {"dtype": dtype, "channels": 16, "height": 9, "width": 7, "out_channels": 4, "kernel": 3}
    apart, overlapping = layer | {"stride": 3}, layer | {"stride": 2, "math": dtype}
    assert [sums_taps_in_16_bits(Deconv(**each)) for each in (apart, overlapping)] == [False, True]
    cases = [{"op": "deconv", "sweep": {"layout": ["NCHW", "NHWC"]}} | each for each in (apart, overlapping)]
    assert failures(nnbench.run(workload(cases), backend=require("torch"), check_only=True)) == []


@pytest.mark.parametrize("name", ["openvino", "ncnn:0", "ncnn:vulkan"])
def test_float_layers_on_the_runtimes_that_lower_their_precision(name, require, workload):
    """Their known faults depend on the processor, so these are the layers of real networks, and not the oddest."""
    require(name.partition(":")[0])
    cases = [each for each in every_kind(1) + every_further_kind(1) if each.get("dtype", "float32") == "float32"]
    cases = [each for each in cases if "gelu" not in each.values() and "geglu" not in each.values()]
    assert surprises(name, workload(each for each in cases if int(each.get("batch", 1)) < 9)) == []


def test_ncnn_narrows_its_tensors_only_where_math_allows(require):
    require("ncnn")
    values = {"channels": 64, "out_channels": 32, "math": ["strict", "float16"]}
    strict, loose = nnbench.run("dense", set=values, backend="ncnn:vulkan", check_only=True).itertuples()
    assert (strict.status, loose.status) == ("ok", "ok")
    assert loose.max_abs_err > 100 * strict.max_abs_err


@pytest.mark.full
@pytest.mark.parametrize("name", ["openvino", "ncnn:0", "ncnn:vulkan"])
def test_a_network_on_the_runtimes_that_lower_their_precision(name, require):
    require(name.partition(":")[0])
    assert surprises(name, "mobilenet-v2") == []


def test_clblast_never_runs_the_built_in_kernels_in_its_place(require, workload):
    cases = [LAYERS[2], {"op": "norm", "channels": 8}]
    matmul, norm = nnbench.run(workload(cases), backend=require("clblast"), check_only=True).itertuples()
    assert matmul.variant == "sgemm"
    assert norm.status == "unsupported"


def test_clblast_with_transposes_batches_and_what_follows_the_product(require):
    only = ["matmul_transposed", "matmul_scaled", "dense_odd"]
    assert failures(nnbench.run("edge-cases", backend=require("clblast"), only=only, check_only=True)) == []


@pytest.mark.parametrize("name", ["iree", "litert", "onnxruntime", "openvino", "ncnn", "clblast"])
def test_timed_rows(name, require, workload):
    config = workload(INSTANT + "cache: cold\n", "c.yaml")
    (row,) = nnbench.run(workload(LAYERS[2:]), backend=require(name), config=config).itertuples()
    assert (row.status, row.rounds) == ("ok", 2)
    assert min(row.median_us, row.compile_ms, row.upload_us) > 0


def test_iree_on_vulkan(require, workload):
    require("vulkan")
    frame = nnbench.run(workload(LAYERS), backend=require("iree") + ":vulkan", check_only=True)
    assert (failures(frame), set(frame["variant"]), frame["settings"][0]) == ([], {"vulkan"}, "layout=NCHW")


def test_litert_says_whether_xnnpack_took_the_op(require, workload):
    cases = [LAYERS[0], {"op": "lstm", "steps": 2, "input_size": 3, "hidden_size": 4}]
    frame = nnbench.run(workload(cases), backend=require("litert"), config=workload(INSTANT, "c.yaml"))
    assert (failures(frame), list(frame["variant"])) == ([], ["xnnpack", "builtin kernels"])


def test_a_provider_that_does_not_load_is_not_replaced_by_the_cpu(require):
    """Only a broken GPU installation lists a provider that it cannot load, so the list is faked."""
    require("onnxruntime")
    Path("sitecustomize.py").write_text(
        "import onnxruntime\n"
        "onnxruntime.get_available_providers = lambda: ['CPUExecutionProvider', 'DnnlExecutionProvider']\n"
    )
    done = cli("run", "norm", "-b", "onnxruntime:dnnl", env={"PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])})
    assert (done.returncode) == (2)
    assert "DnnlExecutionProvider) cannot run a kernel" in done.stderr


@pytest.mark.parametrize(
    ("fn", "scale", "zero"), [("sigmoid", 1 / 256, -128), ("tanh", 1 / 128, 0), ("gelu", 0.02, -9)]
)
def test_literts_quantised_activations(fn, scale, zero, require):
    values = {"fn": fn, "dtype": "int8", "y_scale": scale, "y_zero_point": zero}
    assert failures(nnbench.run("elementwise", set=values, backend=require("litert"), check_only=True)) == []


@pytest.fixture
def onnx_runtime(require):
    from nnbench.backends.libraries.onnxruntime.device import OnnxRuntime

    require("onnxruntime")
    return OnnxRuntime(OnnxRuntime.devices()[0])


def has_unsigned_weights(runtime, op):
    inputs = make_inputs(Case("", "", op), "real", 0)
    return runtime.layer_model(op, inputs, False).options.entries["session.x64quantprecision"] == "1"


def test_onnx_runtime_keeps_signed_weights_where_its_sums_cannot_saturate(onnx_runtime, monkeypatch):
    """Like Windows, this system then names no instruction set."""
    flags = host.cpu_flags()
    monkeypatch.setattr(host, "cpu_flags", str)
    saturates = platform.machine() == "x86_64" and not {"avx512_vnni", "avx_vnni"} & set(flags.split())
    assert has_unsigned_weights(onnx_runtime, Dense(dynamic=True, channels=8, out_channels=8)) == saturates


@pytest.mark.parametrize("name", ["onnxruntime", "opencl", "torch"])
def test_reduced_weights_are_right_with_no_guard_against_saturation(name, require, onnx_runtime):
    values = {"dynamic": True, "w_reduced": True, "batch": 9, "channels": 512, "out_channels": 40}
    frame = nnbench.run("dense", set=values, backend=require(name), check_only=True)
    assert set(frame["status"]) == {"unsupported" if name == "torch" else "ok"}
    assert frame["w_reduced"].all()
    onnx_runtime._saturates = True
    assert not has_unsigned_weights(onnx_runtime, Dense(**values))
    assert abs(make_inputs(Case("", "", Dense(**values)), "real", 0)["w"]).max() == 64


def imported(cases):
    """A workload as an import writes it."""
    Path("model.yaml").write_text(yaml.safe_dump({"left_out": [], "cases": cases}))
    return "model.yaml"


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_the_layers_of_a_model_get_images_in_the_runtimes_own_format(name, require, workload):
    image = {"batch": 2, "height": 7, "width": 6, "kernel": 3, "pad": 1}
    cases = [
        {"op": "conv", "channels": channels, "out_channels": out, "layout": layout, "activation": "relu"} | image
        for channels, out, layout in [(3, 16, "NCHW"), (20, 5, "NCHW"), (32, 24, "NHWC")]
    ]
    cases += [{"op": "depthwise", "channels": 36} | image, {"op": "pool", "channels": 32} | image]
    flags = {"backend": require(name), "config": workload(INSTANT, "instant.yaml"), "rounds": 1, "strict": True}
    native = nnbench.run(imported(cases), cache="rotate", **flags)
    assert failures(native) == []
    if name == "openvino" or platform.machine() == "x86_64":
        assert set(native["settings"][:4]) == {"memory_format=native"}
    lone = nnbench.run(workload(cases[1:2]), **flags)
    plain = nnbench.run(imported(cases[1:2]), settings="memory_format=plain", **flags)
    assert failures(lone) == failures(plain) == []
    assert set(pd.concat([lone, plain])["settings"].fillna("")) == {""}
    refused = nnbench.run(imported(cases[:1]), settings="memory_format=nchw", **flags).iloc[0]
    assert refused["message"] == "memory_format cannot be 'nchw'; it can be native or plain"
    with pytest.raises(nnbench.InputError, match="settings chooses among nnbench's kernels"):
        nnbench.run(imported(cases[:1]), settings="memory_format=plain splits=2", **flags)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime may have no blocked format here")
def test_a_blocked_convolution_is_all_that_onnx_runtime_runs(onnx_runtime):
    import onnx

    op = Conv(channels=20, out_channels=5, height=4, width=4, kernel=3)
    stripped = onnx_runtime.layer_model(op, make_inputs(Case("", "", op), "real", 0), native=True).model
    assert [node.op_type for node in onnx.load_from_string(stripped).graph.node] == ["Conv"]
