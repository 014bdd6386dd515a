"""When a round has enough samples."""

import bisect

from nnbench.options import Config
from nnbench.stats.intervals import median_interval

MAX_SAMPLES = 10_000
_LEAST_WALL_SECONDS = 0.025
"""The wall clock also sees the host's short slow spells, in which a few samples agree closely and are all too long."""


class StoppingRule:
    """Stop once the median's interval is tight, or the time is spent."""

    def __init__(self, config: Config, device_timer: bool) -> None:
        self._config = config
        self._least_seconds = config.min_time if device_timer else max(config.min_time, _LEAST_WALL_SECONDS)
        self._ordered: list[float] = []

    def add(self, seconds: float) -> None:
        bisect.insort(self._ordered, seconds)

    def tight(self) -> bool:
        low, high = median_interval(self._ordered)
        return high - low <= 2 * self._config.precision * self._ordered[len(self._ordered) // 2]

    def done(self, elapsed: float) -> bool:
        config, count = self._config, len(self._ordered)
        if count < config.min_samples:
            return False
        return elapsed >= config.max_time or count >= MAX_SAMPLES or (elapsed >= self._least_seconds and self.tight())
