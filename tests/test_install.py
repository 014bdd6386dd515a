"""A new user's first run: from a wheel or from git, outside the checkout, and with no OpenCL driver but pip's."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, failures, missing

import nnbench
from nnbench.backends.common import pocl_target

UV = sys.executable, "-m", "uv", "--system-certs"
UNKNOWN_PROCESSOR = "max,vendor=AuthenticAMD,family=48,model=1"
NAMED_AFTER = """\
import json, sys
import pyopencl as cl
from nnbench.backends.common.pocl_target import name_the_processor
(device,) = next(each for each in cl.get_platforms() if "PoCL 3.0" in each.version).get_devices()
if sys.argv[1] == "with":
    name_the_processor(device.platform.version, device.version, device.int_ptr)
cl.Program(cl.Context([device]), "__kernel void one(__global float* y) { y[0] = exp(y[1]); }").build()
"""
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="pip's PoCL is for x86-64 Linux"
)


def call(*command, check=True, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=inherited | variables, timeout=1500)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def install(*arguments):
    """Into an environment of its own, whose `nnbench` is returned."""
    call(*UV, "venv", "--python", sys.executable, "env")
    call(*UV, "pip", "install", "--python", "env/bin/python", *arguments)
    return "env/bin/nnbench"


def without_system_drivers():
    Path("no-drivers").mkdir()
    return {"OCL_ICD_VENDORS": str(Path("no-drivers").resolve())}


@pytest.fixture
def wheel():
    call(*UV, "build", "--wheel", "--out-dir", "dist", str(ROOT))
    return str(next(Path("dist").glob("*.whl")).resolve())


@on_x86_linux
@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_resnet50(source, request):
    command = install(request.getfixturevalue("wheel") if source == "wheel" else f"nnbench @ git+{ROOT.as_uri()}")
    backends = "-b", "numpy", "-b", "opencl"
    call(command, "run", "resnet50", *backends, "-c", "quick", "-o", "r.csv", **without_system_drivers())
    frame = nnbench.read_results("r.csv")
    assert failures(frame) == []
    assert frame.query("backend == 'opencl'")["driver"].str.contains("3.0-rc2").all()


@pytest.mark.full
def test_the_oldest_allowed_dependencies(require):
    """All but PyTorch, whose old wheels bring gigabytes of CUDA."""
    command = install(
        "--resolution", "lowest-direct", "--editable", f"{ROOT}[cluster,iree,litert,ncnn,onnxruntime,openvino]"
    )
    backends = ("numpy", "opencl", "vulkan", "gles", "webgpu", "iree", "litert", "ncnn", "onnxruntime", "openvino")
    flags = [word for name in backends for word in ("-b", require(name))]
    call(command, "run", "matmul", "-s", "m=16", "-s", "n=16", "-s", "k=16", *flags, "-c", "quick", "-o", "r.csv")
    assert list(nnbench.read_results("r.csv")["status"]) == ["ok"] * len(backends)
    tools = "pytest", "markdown-it-py"
    call(*UV, "pip", "install", "--python", "env/bin/python", *tools)
    tests = [
        str(path)
        for name in ("onnx_graphs", "compare", "results", "totals")
        for path in ROOT.glob(f"tests/**/test_{name}.py")
    ]
    assert len(tests) == 4
    call("env/bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
    call(command, "report", "r.csv", "-o", "r.html")


@pytest.mark.slow
@pytest.mark.parametrize("system", ["aarch64-pc-windows-msvc", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"])
def test_every_dependency_has_a_wheel(system):
    wheels = "--only-binary", ":all:", "--python-version", "3.12", "--python-platform", system
    chosen = call(*UV, "pip", "compile", *wheels, str(ROOT / "pyproject.toml")).stdout
    assert ("pyopencl==" in chosen) == (system != "aarch64-pc-windows-msvc")


@on_x86_linux
@pytest.mark.slow
def test_pips_pocl_compiles_on_a_processor_that_it_does_not_know():
    emulator = shutil.which("qemu-x86_64") or missing("qemu-user")
    command = emulator, "-cpu", UNKNOWN_PROCESSOR, sys.executable, "-c", NAMED_AFTER
    variables = without_system_drivers() | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(Path.cwd())}
    assert "unknown target CPU 'generic'" in call(*command, "without", check=False, **variables).stderr
    call(*command, "with", **variables)


def test_the_target_uses_no_instruction_that_the_processor_lacks():
    flags = "sse2 pni ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm avx avx2 fma f16c bmi1 bmi2 abm movbe"
    haswell = set(flags.split())
    assert pocl_target.widest_target(haswell) == "haswell"
    assert pocl_target.widest_target(haswell | {"avx512f"}) == "haswell"
    assert pocl_target.widest_target(haswell - {"fma"}) == "sandybridge"
    assert pocl_target.widest_target(set()) is None


def test_no_other_driver_is_written_to():
    """Address 0 would crash, were it so much as read."""
    before = os.environ.get("POCL_EXTRA_BUILD_FLAGS")
    pocl_target.name_the_processor("OpenCL 3.0 PoCL 3.1", pocl_target.UNKNOWN_DEVICE, 0)
    pocl_target.name_the_processor(pocl_target.WHEEL_PLATFORM, "OpenCL 3.0 PoCL HSTR: pthread-haswell", 0)
    assert os.environ.get("POCL_EXTRA_BUILD_FLAGS") == before
