"""The order of an A/B test: each row beside its partner, in fresh workers, until its verdict is clear."""

import time
from collections.abc import Callable, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

import pandas as pd

from nnbench.analysis.matching import match
from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.checking.output_diff import worst_output
from nnbench.results.records import End
from nnbench.results.rows import identities, table
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds
from nnbench.runner.trial import Trial
from nnbench.stats.pairs import MOST_ROUNDS, is_look
from nnbench.tensors.array_api import all_on_host

Undecided = Callable[[pd.DataFrame, pd.DataFrame], Sequence[bool]]
"""Given the results so far, before and after, it says for each row after whether more rounds are wanted."""


class Turn(NamedTuple):
    case: int
    targets: dict[int, int]
    """The keys are the sides. A row that has no partner has only one."""


class Turns:
    def __init__(self, sides: Sequence[Rounds], observer: Observer) -> None:
        self._sides, self._observer, self._job = sides, observer, sides[0].job
        self._oracles: dict[tuple[object, ...], Oracle] = {}
        old, new = (side.rows() for side in sides)
        partners = match(identities(sides[0].journal, old), identities(sides[1].journal, new), paired=True).tolist()
        turns = [
            Turn(case, {0: old[at][1], 1: own} if at >= 0 else {1: own})
            for (case, own), at in zip(new, partners, strict=True)
        ]
        turns += [Turn(old[at][0], {0: old[at][1]}) for at in sorted(set(range(len(old))) - set(partners))]
        self._turns = sorted(turns, key=lambda turn: turn.case)

    def run(self, undecided: Undecided, deadline: float, after_record: Callable[[], None]) -> None:
        steps = sum(len(turn.targets) for turn in self._turns) * self._job.rounds
        left = sum(self._left(turn, side) for turn in self._turns for side in turn.targets)
        self._observer.begin([target for side in self._sides for target in side.targets], steps, steps - left)
        for group in self._groups(self._turns):
            for side in self._sides:
                side.prepare(sorted({turn.case for turn in group}), {})
            while due := [(turn, sides) for turn in group if (sides := self._planned(turn))]:
                self._round(due, inf, after_record)
        groups = self._groups(self._undecided(self._turns, undecided))
        for number, group in enumerate(groups):
            end = time.monotonic() + (deadline - time.monotonic()) / (len(groups) - number)
            while time.monotonic() < end and (turns := self._undecided(group, undecided)):
                self._observer.adding_rounds(len(turns), deadline - time.monotonic())
                self._round([(turn, self._behind(turn, list(turn.targets))) for turn in turns], end, after_record)
        for side in self._sides:
            side.journal.add(End())

    def _groups(self, turns: Sequence[Turn]) -> list[list[Turn]]:
        groups = map(set, self._sides[0].groups(list(dict.fromkeys(turn.case for turn in turns)), again=True))
        return [own for cases in groups if (own := [turn for turn in turns if turn.case in cases])]

    def _count(self, turn: Turn, side: int) -> int:
        return self._sides[side].journal.rounds.count((turn.case, turn.targets[side]))

    def _left(self, turn: Turn, side: int) -> int:
        return self._sides[side].rounds_left(turn.case, turn.targets[side])

    def _planned(self, turn: Turn) -> list[int]:
        return self._behind(turn, [side for side in turn.targets if self._left(turn, side)])

    def _behind(self, turn: Turn, sides: list[int]) -> list[int]:
        """An interruption may have left one side a round ahead."""
        return [side for side in sides if self._count(turn, side) == min(self._count(turn, each) for each in sides)]

    def _undecided(self, turns: Sequence[Turn], undecided: Undecided) -> list[Turn]:
        """A pair stops only at a look, so that peeking at it raises no more false alarms than its interval allows."""
        turns = [turn for turn in turns if self._can_go_on(turn)]
        looked = [
            self._count(turn, 0) == (n := self._count(turn, 1)) and is_look(n, self._job.rounds) for turn in turns
        ]
        if not any(looked):
            return turns
        wanted = undecided(*(table(side.journal) for side in self._sides))
        rows = {row for row, more in zip(sorted(self._sides[1].journal.rounds), wanted, strict=True) if more}
        return [
            turn for turn, look in zip(turns, looked, strict=True) if not look or (turn.case, turn.targets[1]) in rows
        ]

    def _can_go_on(self, turn: Turn) -> bool:
        rows = [self._sides[side].journal.rounds[turn.case, target] for side, target in turn.targets.items()]
        return len(rows) == 2 and all(each[-1].samples for each in rows) and min(map(len, rows)) < MOST_ROUNDS

    def _round(self, due: list[tuple[Turn, list[int]]], deadline: float, after_record: Callable[[], None]) -> None:
        cases = {turn.case for turn, _ in due}
        self._oracles = {key: oracle for key, oracle in self._oracles.items() if key[0] in cases}
        try:
            wanted = [{turn.targets[side] for turn, sides in due if side in sides} for side in range(len(self._sides))]
            for wait in (False, True):  # both sides load at once
                for side, targets in enumerate(wanted):
                    self._sides[side].open(targets, wait)
            for case, own in groupby(due, lambda each: each[0].case):
                if time.monotonic() >= deadline:
                    break
                for turn, sides in own:
                    # Who goes first changes with each round, so that going second favours neither.
                    order = sorted(sides, reverse=bool((case + self._count(turn, sides[0])) % 2))
                    trials = {x: self._sides[x].attempt(self._oracle(case, x), case, turn.targets[x]) for x in order}
                    _compare_outputs([trials[side] for side in sorted(trials)])
                    for side, trial in trials.items():
                        self._sides[side].keep(trial)
                    after_record()
                for side in range(len(self._sides)):
                    self._oracle(case, side).keep_only(passes(self._job.cases[case])[-1:])
        finally:
            for each in self._sides:
                each.end_workers()

    def _oracle(self, case: int, side: int) -> Oracle:
        job = self._sides[side].job
        key = case, job.options.seed, job.tolerance
        return self._oracles.setdefault(key, job.oracle(job.cases[case], shared=True))


def _compare_outputs(trials: Sequence[Trial]) -> None:
    """Records on both sides how far the outputs after are from those before, on the inputs that are timed."""
    if len(trials) == 2 and trials[0].record.round == 0 and len({each.oracle.seed for each in trials}) == 1:
        before, after = (x.checker and x.checker.outputs.get(passes(x.case)[-1]) for x in trials)
        if before and after:
            error = (
                0.0
                if before.digest == after.digest
                else worst_output(*(all_on_host(x.values) for x in (after, before)))[0]
            )
            trials[0].record.output_error = trials[1].record.output_error = error
