"""The memory that a whole model takes: that of the process on a CPU, and what NVML counts on an NVIDIA GPU."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import pynvml

from nnbench.measure.meters.base import Meter, Metered
from nnbench.measure.meters.clock import find_gpu
from nnbench.options import Config
from nnbench.support.columns import Column
from nnbench.support.device import Device
from nnbench.support.host import listed_bytes

_STATUS = "/proc/self/status"
_PEAK = (
    "The most memory that a whole model took as it was loaded and run, with its inputs but not the runtime's import."
)


class MemoryMeter(Meter):
    class Readings(NamedTuple):
        peak_memory_bytes: Annotated[int | None, Column(_PEAK, max)]
        device_memory_bytes: Annotated[int | None, Column("All the memory that the device has.")]

    def __init__(self, device: Device, backend: Metered, config: Config) -> None:
        super().__init__(device, backend, config)
        self._on_cpu = device.kind == "cpu"
        self._gpu = None if backend.read_files else find_gpu(device, backend.pci_bus)
        self._total = backend.machine.memory_bytes if self._on_cpu else backend.device_memory()
        self._before: int | None = None

    def loading(self) -> None:
        self._before = self._reading("VmRSS", _reset_peak)

    def after(self) -> Readings:
        """A GPU's runtime keeps what it has allocated, so what it holds at the end is its peak."""
        before, self._before = self._before, None
        if before is None:
            return self.Readings(None, self._total)
        peak = self._reading("VmHWM", _peak)
        return self.Readings(self.backend.peak_bytes or (peak and max(0, peak - before)), self._total)

    def _reading(self, of_agent: str, of_worker: Callable[[], int | None]) -> int | None:
        if not self._on_cpu:
            return self._on_gpu()
        read = self.backend.read_files
        return listed_bytes(read(_STATUS).get(_STATUS, ""), of_agent) if read else of_worker()

    def _on_gpu(self) -> int | None:
        with suppress(pynvml.NVMLError):
            return None if self._gpu is None else int(pynvml.nvmlDeviceGetMemoryInfo(self._gpu).used)
        return None


def _reset_peak() -> int:
    """Returns what is resident now. Only Linux can forget a peak, but a model's process has had no other work."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return int(psutil.Process().memory_info().rss)


def _peak() -> int | None:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # its `getrusage` would count the parent's peak too
        return listed_bytes(Path(_STATUS).read_text(), "VmHWM")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
