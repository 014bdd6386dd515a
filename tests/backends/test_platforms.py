"""Devices and systems that are not here. Real drivers pose as them where they can."""

import os
import platform
import subprocess
import sys
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from faults import SOUND, kernel
from support import INSTANT, failures

import nnbench
from nnbench.backends.common import packages
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.queued import QueuedDevice
from nnbench.kernels.language import CUDA
from nnbench.kernels.launch import Launch
from nnbench.measure.sampling import Span
from nnbench.runner.workers import discovery, process
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable, Unsupported
from nnbench.tools.conform import batch, cases

slow = pytest.mark.slow


@pytest.mark.parametrize("turn", [1e-9, 3e-7])
@pytest.mark.parametrize("needed", [1e-3, 0.04, 1.0])
def test_a_hold_is_lengthened_up_to_50_ms_and_its_span_is_used_only_if_it_held(turn, needed):
    holds = []

    class Queue(QueuedDevice):
        limits, _hold = SimpleNamespace(cpu=False), Call(Launch("", "", (1, 1, 1), None, ()), None, ())

        def launch(self, calls, count):
            holds.append(calls[0].launch.step * turn if calls[0] else 0)
            return Span(holds[-1] + 2e-5, 2.0)

        def launch_behind(self, hold, calls, count):
            holds.append(hold.launch.step * turn)
            return Span(1.0, 1.0 if holds[-1] > needed else 1e-9), holds[-1] > needed

    Queue.__abstractmethods__ = frozenset()
    device, calls = Queue(None), [None]
    assert device.measure(calls, 10, cold=False).device == (1.0 if needed < 0.05 else 2.0)
    assert (device.host_bound is calls) == (needed > 0.05)
    assert max(holds) <= 0.0501


def test_a_hold_is_as_short_as_its_batch_allows_and_recovers_from_a_stall():
    holds, stall = [], 0

    class Queue(QueuedDevice):
        limits, _hold = SimpleNamespace(cpu=False), Call(Launch("", "", (1, 1, 1), None, ()), None, ())
        _most_spins = 10**8

        def launch_behind(self, hold, calls, count):
            holds.append(hold.launch.step)
            return Span(1.0, 1.0), holds[-1] > 200_000 + 2_000 * count + stall

    Queue.__abstractmethods__ = frozenset()
    device, calls, needed = Queue(None), [None], 200_000 + 2_000 * 256
    device.measure(calls, 1, cold=False)
    device.measure(calls, 256, cold=False)
    assert needed < holds[-1] <= 2 * needed
    stall = 10 * needed
    device.measure(calls, 256, cold=False)
    stall = 0
    device.measure(calls, 256, cold=False)
    assert needed < holds[-1] <= 3 * needed
    for _ in range(150):
        device.measure(calls, 256, cold=False)
    assert needed < holds[-1] <= 2 * needed


@slow
def test_each_rounds_cost_of_a_launch_is_recorded_on_a_gpu(pocl, in_workers, workload):
    in_workers(
        "from dataclasses import replace\n"
        "from nnbench.backends.compute.opencl.device import OpenCL\n"
        "opened = OpenCL.__init__\n"
        "def init(self, each):\n"
        "    opened(self, each)\n"
        "    self.limits = replace(self.limits, cpu=False, lanes=4)\n"
        "OpenCL.__init__ = init\n"
    )
    row = nnbench.run("elementwise", backend=pocl, config=workload(INSTANT, "c.yaml"), set={"height": 1}).iloc[0]
    assert (row["status"], row["launch_count"]) == ("ok", 1)
    assert [float(each) > 0 for each in row["round_launch_us"].split()] == [True, True]


@slow
def test_a_driver_that_blocks_as_it_submits_gets_its_true_time(require, in_workers, workload):
    options = {"backend": require("gles"), "config": workload(INSTANT, "c.yaml"), "set": dict.fromkeys("mnk", 128)}
    in_workers("from nnbench.backends.common import quirks\nquirks.is_software = lambda name: False\n")
    (row,) = nnbench.run("matmul", **options).itertuples()
    assert (row.status, row.device_kind) == ("ok", "gpu")
    assert "unheld" in row.warnings
    assert row.gflops < 10_000  # far beyond any CPU


@slow
def test_plans_fit_the_groups_that_each_compiled_kernel_allows(pocl, in_workers, workload):
    in_workers(
        "from nnbench.backends.compute.opencl import device, traits\n"
        "traits.kind = lambda native: 'gpu'\n"
        "device.OpenCL.largest_group = lambda self, kernel: 40\n"
        "def enqueue(self, calls, *rest, enqueue=device.OpenCL._enqueue):\n"
        "    assert all(call.launch.local[0] <= 40 for call in calls)\n"
        "    return enqueue(self, calls, *rest)\n"
        "device.OpenCL._enqueue = enqueue\n"
    )
    cases = [{"op": "matmul", "m": 70, "n": 70, "k": 70}, {"op": "softmax", "channels": 3000}]
    mine = kernel("matmul", SOUND, local=[8, 8])
    frame = nnbench.run(workload(cases), backend=pocl, kernel_file=mine, check_only=True)
    assert frame["status"].tolist() == ["ok", "unsupported", "ok"]
    assert frame["message"][1] == "the driver allows run work groups of only 40 items, and it has 64"


@slow
@pytest.mark.parametrize("name", ["vulkan", "gles"])
def test_no_shader_makes_an_infinity_and_a_maximum_still_keeps_one(name, require, workload):
    lowest = np.finfo(np.float32).min
    np.savez("t.npz", x=np.float32([-np.inf, -np.inf, lowest, -np.inf, -0.5, np.inf, -1, -2]).reshape(1, 1, 1, 8))
    pool = {"op": "pool", "channels": 1, "height": 1, "width": 8, "kernel": "1x3", "pad": "0x1", "tensors": "t.npz"}
    cases = [pool, pool | {"layout": "NHWC"}, {"op": "softmax", "channels": 70}]
    frame = nnbench.run(workload(cases), backend=require(name), variant="all", check_only=True, emit_source="k")
    assert failures(frame, ("ok", "unsupported")) == []
    assert frame.query("op == 'pool' and status == 'ok'")["variant"].nunique() == 3
    assert [path for path in Path("k").iterdir() if "0x7f800000" in path.read_text()] == []


@slow
def test_halves_are_read_at_any_alignment(pocl):
    sizes = {"dtype": "float16", "channels": 1, "height": 1, "width": 17, "kernel": "1x3", "stride": 1, "pad": 0}
    assert failures(nnbench.run("pool", set=sizes, backend=pocl, check_only=True)) == []


def test_the_memory_model_comes_with_its_device_scope(require):
    require("vulkan")
    code = "from nnbench.backends.compute.vulkan import cooperative\n"
    code += "print(cooperative.features()[0].vulkanMemoryModelDeviceScope)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"


@slow
def test_pytorchs_other_gpus_are_listed_and_waited_for(require, in_workers, workload):
    """Each run takes a quarter of a second on the program's clock, which moves only as the GPU is waited for."""
    in_workers(
        "import sys\n"
        "if '-c' in sys.argv:\n"
        "    import types, torch\n"
        "    from nnbench.backends.libraries.torch import program\n"
        "    torch.backends.mps.is_available = torch.xpu.is_available = lambda: True\n"
        "    torch.xpu.device_count, torch.xpu.get_device_name = lambda: 1, lambda index: 'Arc'\n"
        "    runs = {'queued': 0, 'done': 0}\n"
        "    def run(self, count, run=program.EagerProgram.run):\n"
        "        runs['queued'] += count\n"
        "        return run(self, count)\n"
        "    program.EagerProgram.run = run\n"
        "    torch.mps.synchronize = torch.xpu.synchronize = lambda *place: runs.update(done=runs['queued'])\n"
        "    program.time = types.SimpleNamespace(perf_counter=lambda: runs['done'] / 4)\n"
        "    program.TorchMemory.allocate = lambda self, nbytes: torch.zeros(nbytes, dtype=torch.uint8)\n"
    )
    frame = nnbench.run("norm", backend=require("torch") + ":all", config=workload(INSTANT, "c.yaml"), rounds=1)
    assert [driver.rpartition(" ")[2] for driver in frame["driver"][-2:]] == ["XPU", "MPS"]
    assert failures(frame) == []
    assert list(frame["median_us"][-2:]) == [250_000, 250_000]


def test_coreml_is_used_only_by_name():
    devices = [Device("onnxruntime", *each, "") for each in ((0, "CPU", "cpu"), (1, "CoreML", "other"))]
    assert discovery._best(discovery.parse_request("onnxruntime"), devices) == devices[:1]
    assert discovery._best(discovery.parse_request("onnxruntime:coreml"), devices) == devices[1:]


def test_a_mac(monkeypatch):
    facts = {"machdep.cpu.brand_string": "Apple M2 Pro", "hw.nperflevels": 2}
    for level, (cores, size) in enumerate([(8, 16 << 20), (4, 4 << 20)]):
        facts |= {
            f"hw.perflevel{level}.{key}": value
            for key, value in {"physicalcpu": cores, "cpusperl2": 4, "l2cachesize": size}.items()
        }
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(host, "_sysctl", lambda name: str(facts.get(name, "")))
    monkeypatch.setattr(host, "_cpu_fact", lambda key: "")
    monkeypatch.setattr(host, "_words", lambda path: [])
    assert (host.cpu_name(), host.cache_bytes()) == ("Apple M2 Pro", 36 << 20)
    assert "/opt/homebrew/lib" in process._inherited()["DYLD_FALLBACK_LIBRARY_PATH"].split(":")


@pytest.mark.parametrize(
    ("system", "release", "hint"),
    [
        ("linux", {"ID": "ubuntu", "ID_LIKE": "debian"}, "apt install glslang-tools"),
        ("linux", {"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "dnf install glslang"),
        ("linux", {"ID": "nixos"}, "Debian's package is glslang-tools"),
        ("darwin", {"ID": ""}, "brew install glslang"),
        ("win32", {"ID": ""}, "install the Vulkan SDK"),
    ],
)
def test_install_hints_suit_the_system(system, release, hint, monkeypatch):
    monkeypatch.setattr(packages, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert packages.how_to_get("glslang") == hint


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "4096"}),
        ("0::/jobs/7", {"jobs/cpu.max": "100000 100000", "jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": "4096"}),
        (
            "4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab",
            {
                "cpu/cpu.cfs_quota_us": "90000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits_under_either_cgroup_version(own, files, monkeypatch):
    for name, text in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(host, "_CGROUP", Path.cwd())
    monkeypatch.setattr(host, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    assert (host.usable_cpus(), host.available_memory()) == (1, 4096)


@pytest.mark.parametrize(
    ("operator", "device", "capability", "refusal"),
    [
        ("_scaled_mm", "cuda", (8, 6), "needs compute capability 8.9"),
        ("_scaled_mm", "cuda", (8, 9), ""),
        ("_weight_int4pack_mm", "cuda", (7, 5), "needs compute capability 8.0"),
        ("_scaled_mm", "mps", None, "has no _scaled_mm on mps"),
        ("_weight_int4pack_mm_for_cpu", "mps", None, "has no _weight_int4pack_mm_for_cpu on mps"),
        ("_weight_int4pack_mm_for_cpu", "cpu", None, ""),
    ],
)
def test_pytorchs_narrow_products_are_unsupported_where_the_device_lacks_them(
    operator, device, capability, refusal, monkeypatch
):
    torch = pytest.importorskip("torch")
    from nnbench.backends.libraries.torch.narrow import require_operator

    if capability:
        monkeypatch.setattr(torch._C, "_dispatch_has_kernel_for_dispatch_key", lambda name, key: key == "CUDA")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    with pytest.raises(Unsupported, match=refusal) if refusal else nullcontext():
        require_operator(operator, torch.device(device))


def test_cuda_refuses_a_chip_before_turing_and_names_the_other_backends():
    compiler = pytest.importorskip("nnbench.backends.compute.cuda.compiler")
    assert compiler.architecture(7, 5) == "sm_75"
    with pytest.raises(Unavailable, match=r"7\.5 and later, and this GPU has 6\.1; use -b opencl or -b vulkan"):
        compiler.architecture(6, 1)


@slow
@pytest.mark.parametrize("ftz", [False, True])
def test_every_conversion_compiles_for_cuda(ftz, sampled):
    compiler = pytest.importorskip("nnbench.backends.compute.cuda.compiler")
    rows = [row for row in cases.select([], cases.WIDTHS) if cases.is_tested(row, CUDA)]
    limits = SimpleNamespace(language=CUDA, group_size=1024, group_shape=(1024, 1024, 64))
    pairs = [list(own) for _, own in groupby(rows, lambda row: (row.conversion.to, row.conversion.source))]
    assert (len(rows), len(pairs)) == (1045, 121)
    for own in sampled(pairs, 8, ftz):
        assert compiler.compile_cuda(batch.kernel(own, limits, ftz), "sm_75").cubin
