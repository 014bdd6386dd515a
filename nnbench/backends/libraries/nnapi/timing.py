"""Which of an execution's times to believe."""

from typing import NamedTuple

from nnbench.backends.remote.transport.wire import AgentReply
from nnbench.measure.sampling import Span

_RUNTIME_SECONDS, _COPY_RATE = 2e-3, 1e9
"""What a driver's time may leave out of one execution: the call to its process, and copies, in bytes a second."""
_SHORTFALL, _EXCESS, _TICK_SECONDS = 0.85, 1.03, 1e-6


class Durations(NamedTuple):
    """The times are in seconds, summed over some executions."""

    executions: int
    wall: float
    on_hardware: float | None
    in_driver: float | None

    @classmethod
    def read(cls, reply: AgentReply, executions: int) -> "Durations":
        wall, on_hardware, in_driver = reply.real(), reply.real(), reply.real()
        return cls(executions, wall, *(None if each < 0 else each for each in (on_hardware, in_driver)))

    @property
    def reported(self) -> float | None:
        return self.in_driver if self.on_hardware is None else self.on_hardware

    @property
    def possible(self) -> bool:
        return 0 < (self.reported or 0) <= _EXCESS * self.wall + _TICK_SECONDS * self.executions


class DriverTimer:
    """The sampler holds a device's timer to the wall clock, but a driver's time leaves the runtime's work out.

    So it is held to the wall clock here, less what that work may take. Once it has passed, it stands for both clocks.
    """

    def __init__(self, copied_bytes: int) -> None:
        self._left_out = _RUNTIME_SECONDS + copied_bytes / _COPY_RATE
        self.trusted = False

    def compare(self, one: Durations) -> None:
        """A busy device only adds to the wall time, so one close execution is enough."""
        self.trusted |= one.possible and (one.reported or 0) >= _SHORTFALL * (one.wall - self._left_out)

    def span(self, durations: Durations) -> Span:
        if not self.trusted:
            return Span(durations.wall, durations.reported)
        if durations.reported is None or not durations.possible:
            said = "no time" if durations.reported is None else f"{durations.reported:.3g} s"
            raise RuntimeError(f"the driver's timer failed: it gave {said} for executions of {durations.wall:.3g} s")
        return Span(durations.reported, durations.reported)
