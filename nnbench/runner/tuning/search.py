"""Which settings to try next.

A planner makes its choices one after another, so its plans form a tree: overrule one choice, and the rules make
the later ones afresh. The search goes through that tree best first, trying the branches of fast plans soonest.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, repeat
from typing import NamedTuple

from nnbench.kernels.launch import Plan, Settings
from nnbench.results.records import CandidateRecord
from nnbench.runner.workers.process import Failure
from nnbench.support.errors import InputError, Unsupported

_RANK_PENALTY = 0.04
"""How much slower each later option of a choice is expected to be than the one before it."""
_FAILED = 2.0
"""A failed plan's branches rank as if it had been this many times slower than the best."""


@dataclass(eq=False)
class Candidate:
    wanted: Settings
    """What to ask the planner for."""
    plan: Plan
    guess: float
    """Its time over the best, as expected before it was timed."""
    seconds: float = math.nan
    """It is infinite if the candidate failed."""
    checked: bool = False
    least: float | None = None
    """Its time, which a failure does not erase."""
    failure: Failure | None = None

    def record(self) -> CandidateRecord:
        failure, plan = self.failure, self.plan
        return CandidateRecord(
            variant=plan.variant,
            settings=plan.describe(),
            status=failure.status if failure else "ok" if self.checked else "unchecked",
            message=failure.line if failure else "",
            time_us=self.least and float(f"{self.least * 1e6:.6g}"),
        )

    def relative_to(self, best: float) -> float:
        if math.isnan(self.seconds):
            return self.guess
        return self.seconds / best if math.isfinite(self.seconds) else _FAILED


class _Branch(NamedTuple):
    parent: Candidate
    rank: int
    wanted: Settings

    def guess(self, best: float) -> float:
        return self.parent.relative_to(best) + _RANK_PENALTY * self.rank


class Search:
    def __init__(self, planner: Callable[[Settings], Plan], pinned: Settings) -> None:
        self._planner = planner
        self._branches: list[_Branch] = []
        self._digests: set[str] = set()
        self._waiting: list[Candidate] = []
        self.tried: list[Candidate] = []
        """The rules' own plan is the first."""
        self._add(pinned, 1.0)

    @property
    def exhausted(self) -> bool:
        return not self._branches

    def take(self, most: int) -> list[Candidate]:
        """Up to `most` plans not seen before. The caller sets their `seconds`."""
        best = min((each.seconds for each in self.tried), default=math.inf)
        while self._branches and len(self._waiting) < most:
            branch = min(self._branches, key=lambda branch: branch.guess(best))
            self._branches.remove(branch)
            with suppress(Unsupported, InputError):  # a value may make one of a kernel file's sizes zero
                self._add(branch.wanted, branch.guess(best) + _RANK_PENALTY)
        taken, self._waiting = self._waiting, []
        self.tried += taken
        return taken

    def _add(self, wanted: Settings, guess: float) -> None:
        """It branches only at the choices that the rules made, since its ancestors did at the others."""
        plan, before = self._planner(wanted), dict(wanted)
        if (digest := plan.digest()) in self._digests:
            return
        self._digests.add(digest)
        self._waiting.append(candidate := Candidate(wanted, plan, guess))
        for name, chosen in plan.settings.items():
            if name not in before:
                others = [option for option in plan.offered[name] if option != chosen]
                # Algorithms differ most, so each is tried before any setting is.
                ranks = repeat(0) if name == "variant" else count(1)
                self._branches += [_Branch(candidate, next(ranks), before | {name: each}) for each in others]
                before[name] = chosen
