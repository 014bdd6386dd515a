"""A device's clock and temperature while it is timed."""

import statistics
import time
from collections.abc import Callable

_COOLING_POLL_SECONDS = 0.5


class Watch:
    """This one sees nothing. A subclass fills in what its device shows."""

    pause = 0.02
    """The least time between two readings."""

    def __init__(self) -> None:
        self.clocks: list[float] = []
        self.temperatures: list[float] = []
        self.throttled = False
        self._last: float | None = None

    @property
    def mhz(self) -> float | None:
        return statistics.median(self.clocks) if self.clocks else None

    @property
    def celsius(self) -> float | None:
        return max(self.temperatures, default=None)

    def read(self) -> None:
        """For between launches. Most calls return at once."""
        if self._last is None or time.perf_counter() - self._last >= self.pause:
            self.take_reading()
            self._last = time.perf_counter()

    def take_reading(self) -> None:
        """Adds to `clocks` and `temperatures`, and may set `throttled`."""

    def temperature(self) -> float | None:
        return None

    def wait_to_cool(self, celsius: float, seconds: float, alive: Callable[[], None]) -> bool:
        """Whether it got down to that temperature in time."""
        end = time.monotonic() + seconds
        while (self.temperature() or 0.0) > celsius:
            if time.monotonic() >= end:
                return False
            alive()
            time.sleep(_COOLING_POLL_SECONDS)
        return True
