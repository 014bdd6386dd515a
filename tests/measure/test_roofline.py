"""`nnbench peak`, the roofline columns, and clocks."""

import socket
from types import SimpleNamespace

import pynvml
import pytest
from support import INSTANT

import nnbench
from nnbench.measure.meters import clock
from nnbench.options import Config
from nnbench.problems.ops import Elementwise, Matmul
from nnbench.results import peaks, store
from nnbench.runner.observer import Observer
from nnbench.support.device import Device
from nnbench.tools import peak

pytestmark = pytest.mark.slow

GPU = Device("opencl", 0, "NVIDIA H100", "gpu", "1")


def test_measured_peaks_give_rows_their_share(pocl, workload, monkeypatch, tmp_path):
    monkeypatch.setattr(store, "in_cache_folder", tmp_path.joinpath)
    config = workload(INSTANT, "c.yaml")
    ((job, targets),) = peak.jobs_by_kind(peak.prepare_peak({"backend": [pocl], "config": config}, {}), Observer())
    del job.cases[2:]
    (measured,) = peak.measure(job, targets, Observer())
    assert list(measured.gb_per_s) == [2**18]
    assert sorted(measured.gflops) == ["bfloat16", "float16", "float32", "float8_e4m3", "int8"]
    assert measured.launch_us > 0

    def run():
        cases = [{"op": "matmul", "m": 256, "n": 256, "k": 256}, {"op": "elementwise", "fn": "relu", "channels": 2**18}]
        return nnbench.run(workload(cases), backend="numpy", config=config, rounds=1)

    assert run()["bound"].isna().all()
    peaks.keep([measured.model_copy(update={"gflops": {"float32": 100}, "gb_per_s": {2**18: 20}})])
    product, stream = run().itertuples()
    assert (product.bound, stream.bound) == ("compute", "memory")
    assert product.roofline_share == pytest.approx(product.gflops / 100, rel=1e-4)
    assert stream.roofline_share == pytest.approx(stream.gb_per_s / 20, rel=1e-4)


def test_a_ceiling_is_the_best_on_that_chip_for_that_size():
    def measured(device, gflops, launch_us, host=None):
        figures = {"gb_per_s": {2**20: 500, 2**24: 5000, 2**28: 3000}, "gflops": gflops, "launch_us": launch_us}
        return peaks.Peak(host=host or socket.gethostname(), device=device, threads=2, measured="", **figures)

    stored = [
        measured(GPU, {"float32": 999}, 9),
        measured(GPU, {"float32": 60, "float16": 600}, 2),
        measured(Device("gles", 0, "NVIDIA H100/PCIe/SSE2", "gpu", "1"), {"float32": 50, "float16": 700}, 4),
        measured(Device("vulkan", 1, "Another GPU", "gpu", "1"), {"float32": 999}, 1),
        measured(Device("numpy", 0, "NVIDIA H100", "cpu", "1"), {"float32": 999}, 1),
        measured(GPU, {"float32": 999}, 1, host="another host"),
    ]
    roofline = peaks.Roofline(GPU, 8, stored)

    def ceiling(op, cold=False):
        return tuple(roofline.ceiling(op, cold).model_dump().values())

    assert ceiling(Matmul(m=8, n=8, k=8, dtype="float16")) == (700, 5000, 2)
    assert ceiling(Matmul(m=8, n=8, k=8), cold=True) == ceiling(Elementwise(fn="relu", channels=2**25)) == (60, 3000, 2)
    assert roofline.ceiling(Matmul(m=8, n=8, k=8, dtype="int8"), False) is None


@pytest.mark.parametrize(
    ("reasons", "highest", "warned"),
    [(0x1, 1500, False), (0x4, 1500, True), (0x40, 1500, True), (0, 2500, True), (0x1, 2500, True), (0x2, 2500, False)],
)
def test_the_right_gpus_clock_is_read(reasons, highest, warned, monkeypatch):
    woken = []
    monkeypatch.setattr(clock, "keep_awake", woken.append)
    answers = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetName": lambda gpu: "NVIDIA H100" if gpu else "NVIDIA T4",
        "DeviceGetPciInfo": lambda gpu: SimpleNamespace(domain=0, bus=10 * gpu, device=0),
        "DeviceGetMaxClockInfo": lambda gpu, _: highest,
        "DeviceGetClockInfo": lambda gpu, _: 1000 + gpu,
        "DeviceGetCurrentClocksThrottleReasons": lambda gpu: reasons,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    assert clock.find_gpu(GPU, None) is None
    meter = clock.ClockMeter(GPU, SimpleNamespace(read_files=None, pci_bus=20, awake=False), Config())
    meter.before(None, None)
    meter.during()
    assert meter.after() == (1002, warned)
    clock.ClockMeter(GPU, SimpleNamespace(read_files=None, pci_bus=20, awake=True), Config())
    assert woken == ["0000:14:00.0"]
