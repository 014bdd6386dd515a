"""Timing on APIs that take launches one at a time, more slowly than a GPU runs short kernels."""

import math
import statistics
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.compute.device import Buffer, ComputeDevice, Kernel
from nnbench.backends.compute.program import Call
from nnbench.kernels.builtin.probes.hold import hold_launch
from nnbench.measure.sampling import Span

_FIRST_SPINS, _MOST_SPINS = 2**10, 2**30
"""They count turns of the loop that holds the queue. The first is for each launch."""
_EASING, _GROWTH = 0.98, 1.5
"""A hold that was long enough shortens the next. One that outlasted a stall of the host lengthens it only so far."""
_MOST_SECONDS = 0.05
"""It limits a hold, and is far below any GPU's watchdog."""
_TRIAL_SECONDS = 0.004
_TRIES_AT_THE_MOST = 3
_HELD_LAUNCHES, _COST_TRIALS, _COST_BUFFERS = 128, 5, 32


class QueuedDevice(ComputeDevice[Buffer, Kernel]):
    """Keeps a GPU's queue busy with one spinning work item until the whole batch is behind it."""

    replays: ClassVar[bool] = False
    """Whether a whole batch is queued in one call."""

    @property
    def most_launches(self) -> int:
        """They are fewer where the host takes longer to queue a short kernel than a GPU does to run it."""
        return super().most_launches if self.limits.cpu or self.replays else _HELD_LAUNCHES

    @abstractmethod
    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        """Returns the span from the end of `hold`, and whether `hold` was still running once the calls were queued."""

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        """A span behind a hold that ended too soon misses some of the work, so it is never used."""
        failures, launches = 0, count * len(calls)
        usual = self._spins.get(size := launches.bit_length())
        each = usual or _FIRST_SPINS
        while not self.limits.cpu and calls is not self.host_bound:
            spins = min(math.ceil(each * (launches + 4)), self._most_spins)
            if cold:
                self.launch(self.eviction, 1)
            span, held = self.launch_behind(self._hold_for(spins), calls, count)
            if held:
                self._spins[size] = max(_FIRST_SPINS, min(each, _GROWTH * (usual or each)) * _EASING)
                return span
            if spins < self._most_spins:
                each *= 2
            elif (failures := failures + 1) == _TRIES_AT_THE_MOST:  # the driver blocks as it submits
                self.host_bound = calls
        return super().measure(calls, count, cold)

    def launch_cost(self) -> float | None:
        """Where a buffer lies in memory moves the cost a little, so the launches take turns on several."""
        if self.limits.cpu:
            return None
        buffers = [self.allocate(2 * GUARD_BYTES) for _ in range(_COST_BUFFERS)]
        calls = [self._hold_for(0)._replace(buffers=(each,)) for each in buffers]
        spans = [self.measure(calls, _HELD_LAUNCHES // _COST_BUFFERS, False) for _ in range(_COST_TRIALS)]
        self.release(buffers, [])
        times = [each.device for each in spans if each.device and calls is not self.host_bound]
        return statistics.median(times) / _HELD_LAUNCHES if times else None

    @cached_property
    def _spins(self) -> dict[int, float]:
        """It has the spins for a launch, by the batch's power of two, as one is slower to queue in a small batch."""
        return {}

    @cached_property
    def _most_spins(self) -> int:
        """The cost of launching counts as spinning here, which errs on the short side."""
        spins = _FIRST_SPINS
        while True:
            seconds = min(self.launch([self._hold_for(spins)], 1).wall for _ in range(2))
            if seconds >= _TRIAL_SECONDS or spins >= _MOST_SPINS:
                return min(_MOST_SPINS, math.ceil(spins * _MOST_SECONDS / max(seconds, _TRIAL_SECONDS)))
            spins *= 4

    def _hold_for(self, spins: int) -> Call:
        return self._hold._replace(launch=replace(self._hold.launch, step=spins))

    @cached_property
    def _hold(self) -> Call:
        launch = hold_launch(self.limits)
        return Call(launch, self.compile(launch)[0], (self.allocate(2 * GUARD_BYTES),))
