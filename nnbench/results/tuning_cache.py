"""The winners of earlier searches."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ConfigDict

from nnbench.results import store
from nnbench.results.records import CandidateRecord, Record
from nnbench.support.errors import StorageError


class TuningKey(Record):
    """All that a winner depends on."""

    model_config = ConfigDict(frozen=True)

    backend: str
    device: str
    driver: str
    implementation: str
    source: str
    """A digest of the user's kernel, or of the plan and the choices that nnbench's rules make for the case."""
    case_id: str
    conditions: str
    """Pinned settings, cache mode, a CPU's threads, the user's tolerance, and for the user's kernel `strict`."""


class Winner(store.Stored):
    key: TuningKey
    case: str
    wanted: dict[str, str]
    """What to ask the planner for."""
    variant: str
    settings: str
    kernel_hash: str
    """The winner holds only while planning it gives kernels with this hash."""
    speed_up: float | None
    """The search measured it over the rules' choice. It is None if that choice failed."""
    tried: int
    failed: int
    budget: float | None
    """The search's seconds, or None if it tried everything."""
    candidates: list[CandidateRecord]


class TuningCache:
    def __init__(self, file: str = "") -> None:
        self.path = Path(file) if file else store.in_cache_folder("tuning.jsonl")
        kept = store.read_all(self.path, Winner, "a tuning cache" if file else "")
        self.winners = {each.key: each for each in kept}

    def find(self, key: TuningKey, budget: float) -> Winner | None:
        """Unless a longer search than before is now allowed."""
        winner = self.winners.get(key)
        return winner if winner and (winner.budget is None or winner.budget >= budget) else None

    def add(self, *winners: Winner) -> None:
        self.winners |= {winner.key: winner for winner in winners}
        store.append(self.path, *winners)

    def keep(self, winner: Winner, note: Callable[[str], None]) -> None:
        """Adds a winner in the middle of a run, which a file that cannot be written must not stop."""
        try:
            self.add(winner)
        except StorageError as error:
            note(f"{error}; the winner serves this run only")
