"""An NVIDIA GPU's clock while it is timed, and whether something held it down."""

from contextlib import suppress
from typing import Any

import pynvml

from nnbench.measure.cuda_contexts import keep_awake
from nnbench.measure.watch import Watch
from nnbench.support.device import Device

_THROTTLES = (
    pynvml.nvmlClocksEventReasonSwPowerCap
    | pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)
_SET_BY_THE_USER = pynvml.nvmlClocksEventReasonApplicationsClocksSetting
_highest_clocks: dict[str, int] = {}
"""By bus, since the driver is slow to say."""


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


class ClockWatch(Watch):
    def __init__(self, gpu: Any, awake: bool = False) -> None:
        """If the GPU is `awake`, the backend has a context that holds it at its working clock."""
        super().__init__()
        self._gpu, self._resting = gpu, 0.0
        if gpu is not None:
            with suppress(pynvml.NVMLError):
                place = pynvml.nvmlDeviceGetPciInfo(gpu)
                bus = f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0"
                if not awake:
                    keep_awake(bus)
                if bus not in _highest_clocks:
                    _highest_clocks[bus] = pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_SM)
                self._resting = _highest_clocks[bus] / 2

    def take_reading(self) -> None:
        if self._gpu is not None:
            with suppress(pynvml.NVMLError):
                self.clocks.append(pynvml.nvmlDeviceGetClockInfo(self._gpu, pynvml.NVML_CLOCK_SM))
                reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._gpu)
                resting = self.clocks[-1] < self._resting and not reasons & _SET_BY_THE_USER
                self.throttled |= resting or bool(reasons & _THROTTLES)
