"""The meters of energy and memory. Few test machines have their counters, so those are stand-ins."""

from types import SimpleNamespace

import pynvml
import pytest
from support import cli

import nnbench
from nnbench.cli.render.models import energy_text
from nnbench.measure.meters import energy, memory
from nnbench.measure.sampling import Span
from nnbench.options import Config
from nnbench.support.device import Device

BACKEND = SimpleNamespace(read_files=None, pci_bus=None, peak_bytes=None, device_memory=lambda: 80)


class Clock:
    """It moves only when it is slept on, so that no test depends on the machine's speed."""

    now = 0.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_power_is_taken_between_the_counters_moves(monkeypatch):
    monkeypatch.setattr(energy, "time", clock := Clock())
    for clock.now in (0.0, 0.037, 0.099):
        assert energy._watts(lambda: 300 * (clock.now // 0.1) * 0.1) == pytest.approx(300, rel=0.005)
    assert energy._watts(lambda: 5.0) == 0


def test_energy_is_power_times_the_time_of_a_run(monkeypatch):
    clock = Clock()

    def run(count):
        clock.sleep(count * 1e-3)
        return Span(count * 1e-3, None)

    monkeypatch.setattr(energy, "time", clock)
    monkeypatch.setattr(energy, "_watts", lambda counter: counter() and 250.0)
    monkeypatch.setattr(energy, "find_gpu", lambda *_: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda _: 7)
    meter = energy.EnergyMeter(Device("cuda", 0, "GPU", "gpu", ""), BACKEND, Config(energy=True))
    meter.before(SimpleNamespace(run=run, max_batch=64), lambda: None)
    assert meter.after() == (pytest.approx(0.25), False)


def test_rapl_adds_the_packages_across_a_wrap(monkeypatch, tmp_path):
    zones = {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}
    for number, name in zones.items():
        (zone := tmp_path / f"intel-rapl:{number}").mkdir()
        for file, text in {"name": name, "max_energy_range_uj": 10**7, "energy_uj": 9 * 10**6}.items():
            (zone / file).write_text(f"{text}\n")
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    counter = energy.EnergyMeter(Device("numpy", 0, "CPU", "cpu", ""), BACKEND, Config(energy=True))._counter()
    for number in zones:
        (tmp_path / f"intel-rapl:{number}/energy_uj").write_text("2000000\n")
    assert counter() == 6


@pytest.mark.slow
def test_a_row_has_its_energy_or_says_that_there_is_no_counter(timed, in_workers):
    def run(counter, *flags):
        in_workers(f"import time\nfrom nnbench.measure.meters import energy\nenergy.EnergyMeter._counter = {counter}")
        done = cli("run", "norm", "-b", "numpy", "-c", timed["config"], "--rounds", "1", "-o", "r.csv", *flags)
        return nnbench.read_results("r.csv").iloc[0], done.stdout + done.stderr

    row, text = run("lambda _: time.perf_counter", "--energy")
    assert row["energy_j"] > 0
    assert energy_text(row["energy_j"]) in text
    assert "no energy counter" in " ".join(run("lambda _: None", "--energy", "--force")[1].split())
    assert "energy" not in run("lambda _: time.perf_counter", "--force")[1]


def test_a_gpus_memory_is_what_the_model_added(monkeypatch):
    used = iter([10, 35])
    monkeypatch.setattr(memory, "find_gpu", lambda *_: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=next(used)))
    meter = memory.MemoryMeter(Device("torch", 1, "GPU", "gpu", ""), BACKEND, Config())
    meter.loading()
    assert [meter.after(), meter.after()] == [(25, 80), (None, 80)]
