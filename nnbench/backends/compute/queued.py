"""Timing on APIs that take launches one at a time, more slowly than a GPU runs short kernels."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.compute.device import Buffer, ComputeDevice, Kernel
from nnbench.backends.compute.program import Call
from nnbench.kernels.probes.hold import hold_launch
from nnbench.measure.sampling import Span

_MOST_SPINS_A_LAUNCH, _MOST_SPINS = 2**16, 2**25
"""Turns of the loop that holds the queue. Each takes a GPU a few nanoseconds."""


class QueuedDevice(ComputeDevice[Buffer, Kernel]):
    """Keeps a GPU's queue busy with one spinning work item until the whole batch is behind it."""

    _spins = 2**10

    @abstractmethod
    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        """The span from the end of `hold`, and whether `hold` was still running once the calls were queued."""

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        if self.limits.cpu:
            return super().measure(calls, count, cold)
        while True:
            spins = min(self._spins * (count * len(calls) + 4), _MOST_SPINS)
            hold = self._hold._replace(launch=replace(self._hold.launch, step=spins))
            if cold:
                self.launch(self.eviction, 1)
            span, held = self.launch_behind(hold, calls, count)
            if held or self._spins >= _MOST_SPINS_A_LAUNCH or spins == _MOST_SPINS:
                return span
            self._spins *= 2

    @cached_property
    def _hold(self) -> Call:
        launch = hold_launch(self.limits)
        return Call(launch, self.compile(launch)[0], (self.allocate(2 * GUARD_BYTES),))
