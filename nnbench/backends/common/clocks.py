"""An NVIDIA GPU's clock while it is timed, and whether something held it down."""

import statistics
import time
from contextlib import suppress
from typing import Any

import pynvml

from nnbench.device import Device

_READ_SECONDS = 0.02
_THROTTLES = (
    pynvml.nvmlClocksEventReasonSwPowerCap
    | pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)
"""Not idleness, nor a clock that the user has set."""


def find_gpu(device: Device, pci_bus: int | None) -> Any:
    """NVML's handle, or None where there is no NVML or it cannot tell which GPU this is."""
    if device.kind != "gpu":
        return None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        alike = [handle for handle in handles if pynvml.nvmlDeviceGetName(handle) in device.name]
        if len(alike) > 1:
            alike = [handle for handle in alike if pynvml.nvmlDeviceGetPciInfo(handle).bus == pci_bus]
        return alike[0] if len(alike) == 1 else None
    return None


class ClockWatch:
    def __init__(self, gpu: Any) -> None:
        self._gpu, self._last = gpu, -_READ_SECONDS
        self._clocks: list[int] = []
        self.throttled = False

    @property
    def mhz(self) -> float | None:
        return statistics.median(self._clocks) if self._clocks else None

    def read(self) -> None:
        """For between launches. Most calls return at once."""
        if self._gpu is not None and time.perf_counter() - self._last >= _READ_SECONDS:
            with suppress(pynvml.NVMLError):
                self._clocks.append(pynvml.nvmlDeviceGetClockInfo(self._gpu, pynvml.NVML_CLOCK_SM))
                self.throttled |= bool(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._gpu) & _THROTTLES)
            self._last = time.perf_counter()
