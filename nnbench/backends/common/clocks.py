"""An NVIDIA GPU's clock while it is timed, and whether something held it down."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from nnbench.device import Device
from nnbench.measure.watch import Watch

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


@cache
def keep_awake(bus: str) -> None:
    """Opens a CUDA context that does nothing, which holds the GPU at its working clock.

    Under a graphics API alone, short kernels are too light a load, and an H100 falls to a sixth of that clock.
    """
    with suppress(OSError):
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        device, context = ctypes.c_int(), ctypes.c_void_p()
        if not (cuda.cuInit(0) or cuda.cuDeviceGetByPCIBusId(ctypes.byref(device), bus.encode())):
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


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
