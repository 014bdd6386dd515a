"""What a run tells whoever is watching. The default tells no one."""

from collections.abc import Iterable, Mapping, Sequence

from nnbench.problems.case import Case
from nnbench.results.journal import Journal
from nnbench.results.tuning_cache import Winner
from nnbench.runner.targets import Target
from nnbench.support.device import Device
from nnbench.tensors.tensor import Array


class Observer:
    def note(self, text: str) -> None:
        """Something the user should know, such as a device that does not work."""

    def absent(self, reasons: Mapping[str, str]) -> None:
        """The backends that a run of all of them found no device for."""
        for backend, reason in reasons.items():
            self.note(f"{backend} is not available: {reason}")

    def begin(self, targets: Sequence[Target], steps: int, done: int) -> None:
        """A step is one round of one case on one target. `done` were finished by an earlier run."""

    def start(self, devices: Iterable[Device], headline: str, steps: int, done: int) -> None:
        """It takes the place of `begin` in a command that has no cases or targets."""

    def doing(self, heading: str) -> None: ...

    def working(self, case: Case, target: Target, round_: int) -> None: ...

    def tuned(self, case: Case, target: Target, winner: Winner) -> None: ...

    def provisional(self, journal: Journal, steps_left: int) -> None:
        """Every row has had its first round, and some will have more."""

    def adding_rounds(self, pairs: int, seconds_left: float) -> None:
        """An A/B test begins a round beyond those that were planned."""

    def advance(self, steps: int) -> None: ...

    def printed(self, text: str) -> None:
        """A compiler's log, or what a driver or kernel wrote."""

    def tensor(self, name: str, values: Array) -> None: ...
