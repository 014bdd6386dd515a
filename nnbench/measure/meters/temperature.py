"""A phone's or a board's temperature, and the wait for it to cool."""

import re
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

from nnbench.measure import sensors
from nnbench.measure.meters.base import Meter, ReadFiles
from nnbench.support.columns import Advice, Column

_CHIP = re.compile(r"cpu|gpu|g3d|soc[-_]therm|tsens|pkg|^(big|mid|little)$", re.I)
_POLL_SECONDS = 0.5


def temperature(read: ReadFiles | None) -> float | None:
    """Returns the degrees Celsius of the hottest part of the chip."""
    readings = sensors.thermal(read, "thermal_zone*", _CHIP, "temp") if read else []
    return max((each / 1000 for each in readings if 1000 < each < 150_000), default=None)


class TemperatureMeter(Meter):
    class Readings(NamedTuple):
        temperature_c: Annotated[float | None, Column("The highest temperature of a remote device's chip.", max)]
        hot: Annotated[bool, Advice("The device was timed before it had cooled. Raise --cool-time or --cool-to.")]

    def before(self, program: object, alive: Callable[[], None]) -> None:
        self._celsius, self._hot, end = list[float](), False, time.monotonic() + self.config.cool_time
        while self.config.cool_to and (temperature(self.backend.read_files) or 0.0) > self.config.cool_to:
            if time.monotonic() >= end:
                self._hot = True
                return
            alive()
            time.sleep(_POLL_SECONDS)

    def during(self) -> None:
        if celsius := temperature(self.backend.read_files):
            self._celsius.append(celsius)

    def after(self) -> Readings:
        return self.Readings(max(self._celsius, default=None), self._hot)
