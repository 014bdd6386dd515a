import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml
from support import INSTANT, missing

import nnbench

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(autouse=True)
def _clean_surroundings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("NNBENCH_", "CK_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _own_machine(tmp_path_factory):
    """Tests that run side by side must not see each other's runs as contention."""
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix="t", dir=tempfile.gettempdir())
    yield
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)


@pytest.fixture(scope="session")
def findings():
    return nnbench.devices()


@pytest.fixture(scope="session")
def require(findings):
    """Skips without a backend's driver, or under CI fails."""

    def check(backend):
        rows = findings[findings["backend"] == backend]
        if not rows["available"].any():
            missing(f"{backend}: {rows['message'].iloc[0]}")
        return backend

    return check


@pytest.fixture(params=["numpy", "opencl", "vulkan", "gles", "webgpu", "torch"])
def backend(request, require):
    return require(request.param)


@pytest.fixture(scope="session")
def pocl(findings):
    rows = findings[findings["available"] & findings["driver"].str.contains("Portable Computing", na=False)]
    if rows.empty:
        missing("PoCL")
    return f"opencl:{rows['device_index'].iloc[0]}"


@pytest.fixture
def workload():
    """Writes cases, or YAML text, to a file."""

    def write(content, name="w.yaml"):
        text = content if isinstance(content, str) else yaml.safe_dump({"cases": list(content)})
        Path(name).write_text(text, "utf-8")
        return name

    return write


@pytest.fixture
def timed(workload):
    return {"config": workload(INSTANT, "instant.yaml"), "rounds": 1}


@pytest.fixture
def without_extras(monkeypatch):
    """Commands find none of the optional runtimes, which also spares their slow imports."""
    Path("bare").mkdir()
    for module in ("iree", "ai_edge_litert", "onnx", "onnxruntime", "openvino", "ncnn", "torch"):
        Path(f"bare/{module}.py").write_text(f"raise ModuleNotFoundError(\"No module named '{module}'\")")
    monkeypatch.setenv("PYTHONPATH", str(Path("bare").resolve()), prepend=os.pathsep)


@pytest.fixture
def validation():
    if not any(
        Path(f"{top}/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json").exists()
        for top in ("/usr", "/usr/local")
    ):
        missing("Vulkan's validation layers")
    return {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }


@pytest.fixture
def in_workers(monkeypatch):
    """Runs code in each worker as it starts."""

    def install(code):
        Path("sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)

    return install


@pytest.fixture
def sanitized(monkeypatch):
    """Agents are built with AddressSanitizer and UndefinedBehaviorSanitizer, which must report nothing."""
    monkeypatch.setenv("CC", "cc -g -fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Werror")
    monkeypatch.setenv("ASAN_OPTIONS", f"log_path={os.getcwd()}/report:allocator_may_return_null=1:detect_leaks=0")
    monkeypatch.setenv("UBSAN_OPTIONS", f"log_path={os.getcwd()}/report")
    yield
    assert [text for each in Path().glob("report.*") if "ERROR" in (text := each.read_text()) or "error" in text] == []
