"""What a launch costs on the device, which in NVIDIA's OpenCL differs from one context to the next."""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol, runtime_checkable

from nnbench.measure.meters.base import Meter
from nnbench.support.columns import TEXT, Advice, Column, spaced

_COST = "Each round's cost of one empty launch, on a GPU's OpenCL, OpenGL ES or CUDA. The gate allows for it."
_ADVICE = (
    "The driver could not queue the launches in advance, so the time includes the host's cost of making them. "
    "Trust it only where it is long."
)


@runtime_checkable
class LaunchesKernels(Protocol):
    def launch_count(self) -> int: ...

    def launch_cost(self) -> float | None:
        """Returns the seconds that an empty launch takes in a batch."""

    def includes_launch_overhead(self) -> bool:
        """Says whether its last times include the host's cost of launching, which its backend usually keeps out."""


class LaunchMeter(Meter):
    class Readings(NamedTuple):
        launch_count: Annotated[int | None, Column("How many kernels one run of the op launches.")] = None
        round_launch_us: Annotated[float | None, Column(_COST, spaced, TEXT)] = None
        unheld: Annotated[bool, Advice(_ADVICE)] = False

    _cost: float | None = None

    def before(self, program: object, alive: Callable[[], None]) -> None:
        self._program = program if isinstance(program, LaunchesKernels) else None
        if self._program and not self._cost:  # a context keeps its cost for as long as it lives
            self._cost = self._program.launch_cost()

    def after(self) -> Readings:
        if not (program := self._program):
            return self.Readings()
        cost = self._cost and float(f"{self._cost * 1e6:.4g}")
        return self.Readings(program.launch_count(), cost, program.includes_launch_overhead())
