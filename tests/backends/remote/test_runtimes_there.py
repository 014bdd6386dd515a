"""ONNX Runtime, LiteRT and IREE through an agent, with their real libraries."""

import json
import os
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path

import onnx
import platforms
import pytest
from importing import Net
from library_support import is_known_fault
from litert_models import small
from support import INSTANT, cases_of, failures, missing, newer_mesa

import nnbench
from nnbench import InputError
from nnbench.backends.remote.devices import library
from nnbench.support.errors import Unavailable

slow = pytest.mark.slow
RUNTIMES = {"onnxruntime": "onnxruntime", "litert": "ai_edge_litert", "iree": "iree._runtime_libs"}
CONV = {"channels": 20, "out_channels": 24, "height": 9, "width": 7, "kernel": 3}
WANTED = library.Wanted("libonnxruntime.so*", ("libQnn*.so",), "its archive")


def here(*names):
    folders = [find_spec(RUNTIMES[name]).submodule_search_locations[0] for name in names]
    return {"remote": "local://", "backend": list(names), "device_library": folders}


def on_arm(name, monkeypatch):
    platforms.require(platforms.ARM / "wheels", "qemu-aarch64")
    for variable, value in platforms.arm_variables().items():
        monkeypatch.setenv(variable, value)
    return {"remote": "qemu://aarch64", "backend": name, "device_library": platforms.ARM / "wheels"}


def model_for(name):
    if name == "litert":
        return str(small())
    net = Net()
    y = net.Relu(net.Conv(net.input(1, 4, 8, 8), net.draw(16, 4, 3, 3)))
    net.Softmax(net.MatMul(net.Flatten(y), net.draw(576, 1024)))
    Path("weights").mkdir(exist_ok=True)
    onnx.save(onnx.load(net.save()), "m.onnx", save_as_external_data=True, location="weights/all of them.bin")
    return "m.onnx"


def some_edge_cases(stride):
    return list(dict.fromkeys(case.name for case in cases_of("edge-cases")))[::stride]


@pytest.fixture
def instant(workload):
    return workload(INSTANT.replace("rounds: 2", "rounds: 1"), "c.yaml")


@slow
@pytest.mark.parametrize("name", RUNTIMES)
def test_each_runtime_passes_edge_cases_and_a_model_on_arm(name, require, monkeypatch, instant):
    options = on_arm(require(name), monkeypatch)
    layers = nnbench.run("edge-cases", only=some_edge_cases(9 if name == "iree" else 2), check_only=True, **options)
    assert failures(layers, ("ok", "unsupported")) == []
    assert (layers["status"] == "ok").mean() > 0.7
    (row,) = nnbench.run(model_for(name), only="whole model", config=instant, **options).itertuples()
    assert (row.status, "emulated" in row.warnings) == ("ok", True), row.message
    assert min(row.median_us, row.compile_ms, row.peak_memory_bytes) > 0


@slow
@pytest.mark.parametrize("name", ["onnxruntime", "litert"])
def test_rows_are_the_local_ones_and_the_agent_stays_clean(name, require, sanitized, instant, workload):
    """Both sides have the same library and graph, so even the errors are equal."""
    eight_bits = [{"op": "conv", "dtype": dtype, **CONV} for dtype in ("int8", "uint8")]
    sources = ["edge-cases", workload(eight_bits), model_for(name)]
    only = [*some_edge_cases(5), *(case.name for case in cases_of(*sources[1:]))]
    sides = ({"backend": require(name)}, here(name))
    local, remote = (nnbench.run(sources, only=only, config=instant, **each) for each in sides)
    same = ["case", "status", "variant", "settings", "err_ratio", "cache", "output_shapes"]
    assert remote.query("op != 'lstm'")[same].equals(local.query("op != 'lstm'")[same])
    assert set(remote.query("op == 'lstm'")["status"]) <= {"unsupported" if name == "litert" else "ok"}
    assert all(is_known_fault(name, None, each) for each in remote.query("status == 'wrong'")["message"])
    assert ("memory_format=native" in set(remote["settings"])) == (
        name == "onnxruntime" and os.uname().machine == "x86_64"
    )


@slow
def test_a_litert_model_is_resized_on_the_device(require):
    options = here(require("litert")) | {"dim": {"batch": 2, "t0:1": 6}, "only": "whole model", "check_only": True}
    (row,) = nnbench.run(small(dynamic=True), **options).itertuples()
    assert (row.status, row.output_shapes) == ("ok", "output 0 [24x3]")


@slow
@pytest.mark.parametrize("cache", ["cold", "rotate"])
def test_the_caches_of_the_device_are_evicted(cache, require, instant):
    frame = nnbench.run("conv", set=CONV, cache=cache, config=instant, **here(*map(require, RUNTIMES)))
    assert list(frame["status"]) == ["ok", "ok", "unsupported"]
    assert list(frame["cache"]) == [cache] * 3


@slow
def test_a_models_peak_memory_is_its_own_on_the_device(require, instant):
    net = Net()
    net.Relu(net.MatMul(net.input(1, 2048), net.draw(2048, 4096)))
    rows = nnbench.run(net.save(), only="whole model", config=instant, **here(require("onnxruntime"), require("iree")))
    assert rows["peak_memory_bytes"].between(32 * 2**20, 160 * 2**20).all(), list(rows["peak_memory_bytes"])


@slow
def test_a_library_and_a_model_are_pushed_once(require):
    options = here(require("onnxruntime")) | {"only": "whole model", "check_only": True}
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nnbench/device")

    def pushed():
        assert failures(nnbench.run("m.onnx", **options)) == []
        files = [*kept.glob("*/libonnxruntime.so*"), *kept.glob("*/weights/all of them.bin")]
        return {each: each.stat().st_mtime_ns for each in files}

    model_for("onnxruntime")
    first = pushed()
    assert len({each.name for each in first}) >= 2
    assert first.items() <= pushed().items()


@slow
def test_a_delegate_is_a_device_and_its_row_says_what_fell_back(require):
    """The GPU delegate takes no softmax with a scale."""
    from nnbench.backends.libraries.litert.flatbuffer import TfliteModel

    model = TfliteModel()
    x = model.tensor((1, 4, 4, 8), "float32")
    y = model.operator("TANH", [x], model.tensor((1, 4, 4, 8), "float32"))
    y = model.operator("SOFTMAX", [y], model.tensor((1, 4, 4, 8), "float32"), "Softmax", beta=3.0)
    Path("m.tflite").write_bytes(model.serialise([x], [y]))
    driver = {"VK_ICD_FILENAMES": newer_mesa()["VK_ICD_FILENAMES"]}
    options = here(require("litert")) | {"backend": "litert:gpu", "device_env": driver, "check_only": True}
    rows = nnbench.run("m.tflite", **options).set_index("op")
    assert rows["status"].to_dict() == {"model": "ok", "elementwise": "ok", "softmax": "unsupported"}
    assert rows.loc["model", "cpu_fallback"] == 0.5
    assert "1 of its 2 nodes fell back to the CPU" in rows.loc["model", "message"]


@slow
@pytest.mark.parametrize("remote", [False, True])
def test_a_provider_that_takes_no_node_says_so(remote, require, in_workers):
    """The wheel's only other provider takes none of these nodes, and so contacts nothing."""
    in_workers(
        "from nnbench.backends.libraries.onnxruntime import base\n"
        "base._ON_THE_NETWORK, base.OnnxRuntimeBase.probed = '', False\n"
    )
    options = (here(require("onnxruntime")) if remote else {}) | {"backend": "onnxruntime:azure"}
    (row,) = nnbench.run(model_for("onnxruntime"), only="whole model", check_only=True, **options).itertuples()
    assert (row.status, row.cpu_fallback) == ("ok", 1), row.message


@slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it runs this machine's library as another x86 processor")
def test_onnx_runtime_is_asked_whether_its_sums_saturate(require, monkeypatch, in_workers):
    """qemu shows this machine's /proc/cpuinfo, and gives the library a processor without VNNI."""
    shutil.which("qemu-x86_64") or missing("qemu-user")
    monkeypatch.setenv("QEMU_CPU", "Haswell")
    options = here(require("onnxruntime")) | {"remote": "qemu://x86_64", "check_only": True}
    options["set"] = {"dynamic": True, "batch": 9, "channels": 512, "out_channels": 40}
    assert list(nnbench.run("dense", **options)["status"]) == ["ok"]
    in_workers("from nnbench.backends.libraries.onnxruntime import base\nbase.OnnxRuntimeBase._saturates = False")
    assert list(nnbench.run("dense", **options)["status"]) == ["wrong"]


@slow
@pytest.mark.parametrize("remote", [False, True])
def test_iree_compiles_for_the_types_that_a_vulkan_device_has(remote, require, workload):
    require("vulkan")
    cases = [{"op": "matmul", "m": 16, "n": 32, "k": 48, "dtype": dtype} for dtype in ("float16", "int8")]
    options = (here(require("iree")) if remote else {}) | {"backend": "iree:vulkan"}
    assert failures(nnbench.run(workload(cases), check_only=True, **options)) == []


@pytest.mark.parametrize(
    ("capability", "target"), [((5, 2), 60), ((7, 5), 75), ((8, 7), 86), ((9, 0), 89), ((12, 1), 120)]
)
def test_iree_is_given_the_latest_cuda_target_that_it_knows(capability, target):
    from nnbench.backends.libraries.iree import targets

    assert targets.cuda(*capability)[-1] == f"--iree-cuda-target=sm_{target}"


def elf(machine):
    return b"\x7fELF".ljust(18, b"\0") + machine + b"\0"


def test_a_library_is_found_by_the_devices_architecture():
    with zipfile.ZipFile("runtime.AAR", "w") as archive:
        for abi, machine in {"arm64-v8a": b"\xb7", "armeabi-v7a": b"\x28"}.items():
            archive.writestr(f"jni/{abi}/libonnxruntime.so", elf(machine))
            archive.writestr(f"jni/{abi}/libQnnHtp.so", json.dumps(abi))
    for place in ("runtime.AAR", "."):
        main, beside = library.find([place], WANTED, "arm")
        assert (main.read_bytes(), beside[0].read_text()) == (elf(b"\x28"), '"armeabi-v7a"')
    with pytest.raises(Unavailable, match="is not built for x86_64; give --device-library its archive"):
        library.find(["runtime.AAR"], WANTED, "x86_64")
    Path("libonnxruntime.so.1").write_bytes(elf(b"\xb7"))
    assert library.find(["libonnxruntime.so.1"], WANTED, "aarch64")[0] == Path("libonnxruntime.so.1")
    with pytest.raises(Unavailable, match="several builds"):
        library.find(["."], WANTED, "aarch64")
    Path("torn.whl").write_text("PK")
    with pytest.raises(Unavailable, match="cannot be read"):
        library.find(["torn.whl"], WANTED, "aarch64")


@slow
def test_a_runtime_without_its_library_says_how_to_give_it(require):
    with pytest.raises(InputError, match="--device-library is for a remote device"):
        cases_of("matmul", device_library=["."])
    with pytest.raises(InputError, match=r"--device-library: there is no absent\.aar"):
        cases_of("matmul", device_library=["absent.aar"], remote="local://")
    with pytest.raises(InputError, match="give --device-library LiteRT's Android archive or wheel"):
        nnbench.run("matmul", remote="local://", backend=require("litert"))
