"""A phone's or a board's temperature, clocks and throttling, from the files in which Linux shows them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from nnbench.measure.watch import Watch
from nnbench.support.device import Kind

ReadFiles = Callable[..., dict[str, str]]
"""Given patterns, it returns each matching file's text by its path."""

_CHIP = re.compile(r"cpu|gpu|g3d|soc[-_]therm|tsens|pkg|^(big|mid|little)$", re.I)
_NOT_THE_CHIP = re.compile(r"lmh|dcvs|limit|bcl|fan", re.I)
"""Phones also list limits, voltages and the battery's charge as thermal zones."""
_SLOWING = re.compile(r"freq|cpu|gpu", re.I)
_MOST_SENSORS = 60
_CLOCKS: dict[Kind, dict[str, float]] = {
    "cpu": {"/sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq": 1e3},
    "gpu": {
        "/sys/class/kgsl/kgsl-3d0/gpuclk": 1e6,
        "/sys/class/devfreq/*gpu*/cur_freq": 1e6,
        "/sys/class/devfreq/*mali*/cur_freq": 1e6,
        "/sys/class/misc/mali0/device/cur_freq": 1e3,
    },
}
"""Each with its units in a megahertz."""
_PI_FLAGS = "/sys/devices/platform/soc*/*firmware/get_throttled"
_PI_SLOWED_NOW = 0b1110


def _numbers(texts: Iterable[str], base: int = 10) -> list[int]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(int(text[:16], base))
    return numbers


@cache
def _beside_types(read: ReadFiles, folders: str, wanted: re.Pattern[str], name: str) -> list[str]:
    """The file of that name in each folder whose type is wanted."""
    types = read(f"/sys/class/thermal/{folders}/type")
    kept = (path for path, kind in types.items() if wanted.search(kind) and not _NOT_THE_CHIP.search(kind))
    return [path.removesuffix("type") + name for path in kept][:_MOST_SENSORS]


def temperature(read: ReadFiles) -> float | None:
    """Of the hottest part of the chip."""
    readings = _numbers(read(*_beside_types(read, "thermal_zone*", _CHIP, "temp")).values())
    return max((each / 1000 for each in readings if 1000 < each < 150_000), default=None)


class Sensors(Watch):
    pause = 0.25
    """A reading crosses the link, and a phone has dozens of sensors."""

    def __init__(self, read: ReadFiles, kind: Kind) -> None:
        super().__init__()
        self._read, self._kind = read, kind

    def temperature(self) -> float | None:
        return temperature(self._read)

    def take_reading(self) -> None:
        if celsius := self.temperature():
            self.temperatures.append(celsius)
        for pattern, units in _CLOCKS.get(self._kind, {}).items():
            if clock := max(_numbers(self._read(pattern).values()), default=0):
                self.clocks.append(clock / units)
                break
        cooling = self._read(*_beside_types(self._read, "cooling_device*", _SLOWING, "cur_state")).values()
        flags = _numbers(self._read(_PI_FLAGS).values(), 16)
        self.throttled |= any(_numbers(cooling)) or any(each & _PI_SLOWED_NOW for each in flags)
