"""What a program may be able to do beyond running. It has a capability if it has the methods, with no base class."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.tensors.tensor import Arrays


@runtime_checkable
class ReadsInputs(Protocol):
    def read_inputs(self) -> Arrays:
        """Returns its own copies of its inputs as they now are, in logical order, as far as they can be read."""


@runtime_checkable
class Fillable(Protocol):
    def regions(self) -> list[Region]:
        """Lists the memory that no right result depends on."""

    def fill(self, fills: Mapping[Region, int]) -> None:
        """Fills each of its regions with a byte of its own."""


@runtime_checkable
class Guarded(Protocol):
    def guard_violation(self) -> str:
        """Describes a write outside a buffer, if there was one."""


@runtime_checkable
class CountsHostSteps(Protocol):
    def host_steps(self) -> int:
        """Runs once, and counts what the host did, or returns 0. Equal work gives equal counts."""


@runtime_checkable
class EvictsCaches(Protocol):
    def run_cold(self) -> Span:
        """Evicts the caches, and then runs once. The eviction is not in the span."""


@runtime_checkable
class Clones(Protocol):
    def clone(self, shared: Collection[str] = ()) -> Any:
        """Returns one more program like it, sooner than building it again would. The two share the tensors named."""


@runtime_checkable
class WarmsTensors(Protocol):
    def touch(self, names: Collection[str]) -> None:
        """Brings these tensors into the host's caches."""


@runtime_checkable
class RunsAfterTwins(Protocol):
    def run_after(self, twins: Sequence[Any], warm: Collection[str]) -> Span:
        """Evicts a remote processor's caches, brings back the tensors named, runs the twins untimed, and runs once."""


@runtime_checkable
class RunsInTurn(Protocol):
    def run_in_turn(self, others: Sequence[Any], cold: bool) -> Span:
        """Runs itself and then each of the others once, as one batch. With `cold`, the caches are evicted first."""


@runtime_checkable
class Precompiles(Protocol):
    def precompile(self, passes: Iterable[Arrays]) -> float:
        """Does the compiling that `build` leaves to an upload of each of `passes`, or to the first launch.

        It returns the seconds that the first launch is spared. Only `close` may follow.
        """
