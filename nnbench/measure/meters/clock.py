"""A device's clock, and whether something held it down. NVML tells of an NVIDIA GPU, and Linux of a remote chip."""

import re
import statistics
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import pynvml

from nnbench.measure import sensors
from nnbench.measure.cuda_contexts import keep_awake
from nnbench.measure.meters.base import Meter, Metered, ReadFiles
from nnbench.options import Config
from nnbench.support.columns import Advice, Column
from nnbench.support.device import Device, Kind

_THROTTLES = (
    pynvml.nvmlClocksEventReasonSwPowerCap
    | pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)
_SET_BY_THE_USER = pynvml.nvmlClocksEventReasonApplicationsClocksSetting
_CLOCK_FILES: dict[Kind, dict[str, float]] = {
    "cpu": {"/sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq": 1e3},
    "gpu": {
        "/sys/class/kgsl/kgsl-3d0/gpuclk": 1e6,
        "/sys/class/devfreq/*gpu*/cur_freq": 1e6,
        "/sys/class/devfreq/*mali*/cur_freq": 1e6,
        "/sys/class/misc/mali0/device/cur_freq": 1e3,
    },
}
"""Each comes with its units in a megahertz."""
_SLOWING = re.compile(r"freq|cpu|gpu", re.I)
_PI_FLAGS, _PI_SLOWED_NOW = "/sys/devices/platform/soc*/*firmware/get_throttled", 0b1110
_ADVICE = "The device ran below its usual clock, so the time is too long. Let it cool, or fix its clocks."


class ClockMeter(Meter):
    class Readings(NamedTuple):
        clock_mhz: Annotated[
            float | None, Column("The median clock of an NVIDIA GPU or a remote chip.", statistics.median)
        ]
        throttled: Annotated[bool, Advice(_ADVICE)]

    def __init__(self, device: Device, backend: Metered, config: Config) -> None:
        super().__init__(device, backend, config)
        self._gpu, self._resting = None if backend.read_files else find_gpu(device, backend.pci_bus), 0.0
        if self._gpu is not None:
            with suppress(pynvml.NVMLError):
                place = pynvml.nvmlDeviceGetPciInfo(self._gpu)
                if not backend.awake:
                    keep_awake(f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0")
                self._resting = pynvml.nvmlDeviceGetMaxClockInfo(self._gpu, pynvml.NVML_CLOCK_SM) / 2

    def before(self, program: object, alive: Callable[[], None]) -> None:
        self._clocks, self._throttled = list[float](), False

    def during(self) -> None:
        if self.backend.read_files:
            self._read_linux(self.backend.read_files)
        elif self._gpu is not None:
            with suppress(pynvml.NVMLError):
                self._clocks.append(pynvml.nvmlDeviceGetClockInfo(self._gpu, pynvml.NVML_CLOCK_SM))
                reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._gpu)
                resting = self._clocks[-1] < self._resting and not reasons & _SET_BY_THE_USER
                self._throttled |= resting or bool(reasons & _THROTTLES)

    def after(self) -> Readings:
        return self.Readings(statistics.median(self._clocks) if self._clocks else None, self._throttled)

    def _read_linux(self, read: ReadFiles) -> None:
        for pattern, units in _CLOCK_FILES.get(self.device.kind, {}).items():
            if clock := max(sensors.numbers(read(pattern).values()), default=0):
                self._clocks.append(clock / units)
                break
        self._throttled |= any(sensors.thermal(read, "cooling_device*", _SLOWING, "cur_state"))
        self._throttled |= any(each & _PI_SLOWED_NOW for each in sensors.numbers(read(_PI_FLAGS).values(), 16))


def find_gpu(device: Device, pci_bus: int | None) -> Any:
    """Returns NVML's handle, or None where there is no NVML or it cannot tell which GPU this is."""
    with suppress(pynvml.NVMLError):
        if len(alike := gpus_like(device)) > 1:
            alike = [handle for handle in alike if pynvml.nvmlDeviceGetPciInfo(handle).bus == pci_bus]
        return alike[0] if len(alike) == 1 else None
    return None


def gpus_like(device: Device) -> list[Any]:
    """Returns NVML's handles of the GPUs that have the device's name. Raises NVMLError."""
    if device.kind != "gpu":
        return []
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return [handle for handle in handles if pynvml.nvmlDeviceGetName(handle) in device.name]
