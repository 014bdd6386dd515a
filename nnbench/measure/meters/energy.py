"""The energy of one run, by NVML's counter for an NVIDIA GPU and RAPL's for a processor."""

import math
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple, cast

import pynvml

from nnbench.measure.meters.base import Meter
from nnbench.measure.meters.clock import find_gpu
from nnbench.measure.sampling import Timed
from nnbench.support.columns import Advice, Column

Counter = Callable[[], float]
"""It returns the joules that have been used since some moment."""

POWERCAP = Path("/sys/class/powercap")
SETTLING_SECONDS, WINDOW_SECONDS = 0.3, 1.5
_BATCH_SECONDS = 0.02
_POLL_SECONDS = 0.005
_ENERGY = "With `--energy`, the joules that the whole chip used for one run of the op or model."
_ADVICE = (
    "The device has no energy counter that can be read. nnbench needs an NVIDIA GPU, or a processor of this machine "
    "whose /sys/class/powercap/intel-rapl:*/energy_uj you may read."
)


class EnergyMeter(Meter):
    class Readings(NamedTuple):
        energy_j: Annotated[float | None, Column(_ENERGY, statistics.median)] = None
        no_energy: Annotated[bool, Advice(_ADVICE)] = False

    def before(self, program: object, alive: Callable[[], None]) -> None:
        self._program, self._alive = cast(Timed, program), alive

    def after(self) -> Readings:
        """It has a window of its own, since a counter is too coarse for a round's samples and too slow to read."""
        program = vars(self).pop("_program")
        if not self.config.energy:
            return self.Readings()
        joules = _joules_a_run(program, counter, self._alive) if (counter := self._counter()) else None
        return self.Readings(joules, not joules)

    def _counter(self) -> Counter | None:
        if self.backend.read_files:
            return None
        with suppress(OSError, ValueError, pynvml.NVMLError):
            gpu = find_gpu(self.device, self.backend.pci_bus)
            if gpu is not None and pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu):
                return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3
            if self.device.kind == "cpu" and (packages := _packages()):
                return lambda: sum(each.joules() for each in packages)
        return None


class _RaplPackage:
    """One socket's counter, which wraps around."""

    def __init__(self, folder: Path) -> None:
        self._file, self._range = folder / "energy_uj", int((folder / "max_energy_range_uj").read_text())
        self._last, self._used = int(self._file.read_text()), 0

    def joules(self) -> float:
        now = int(self._file.read_text())
        self._used, self._last = self._used + (now - self._last) % self._range, now
        return self._used / 1e6


def _packages() -> list[_RaplPackage]:
    """The other zones are parts of a package, or hold it."""
    names = POWERCAP.glob("intel-rapl:*/name")
    return [_RaplPackage(each.parent) for each in names if each.read_text().startswith("package")]


def _joules_a_run(program: Timed, counter: Counter, alive: Callable[[], None]) -> float | None:
    program.run(1)
    batch = min(program.max_batch, math.ceil(_BATCH_SECONDS / max(program.run(1).wall, 1e-9)))
    program.run(batch)
    with ThreadPoolExecutor(1) as thread:
        watts, start, runs = thread.submit(_watts, counter), time.perf_counter(), 0
        while not runs or not watts.done():
            program.run(batch)
            runs += batch
            alive()
        seconds = (time.perf_counter() - start) / runs
    return watts.result() * seconds or None


def _watts(counter: Counter) -> float:
    """NVML's counter moves only ten times a second, so the power is taken between two moments at which it moved."""
    time.sleep(SETTLING_SECONDS)
    moves, last, end = list[tuple[float, float]](), counter(), time.perf_counter() + WINDOW_SECONDS
    while time.perf_counter() < end:
        time.sleep(_POLL_SECONDS)
        if (now := counter()) != last:
            moves.append((time.perf_counter(), last := now))
    return (moves[-1][1] - moves[0][1]) / (moves[-1][0] - moves[0][0]) if len(moves) > 1 else 0.0
