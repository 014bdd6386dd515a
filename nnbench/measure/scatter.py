"""How far a target's rows move from one round to the next, which no amount of sampling within a round can narrow."""

import bisect
import math

_FEWEST_MOVES = 5
_MEDIAN_MOVE = 0.954
"""The median distance between two draws from a normal distribution, in standard deviations."""


class Scatter:
    def __init__(self) -> None:
        self._latest: dict[int, float] = {}
        self._moves: list[float] = []

    def add(self, case: int, median: float) -> None:
        level = math.log(max(median, 1e-9))
        if case in self._latest:
            bisect.insort(self._moves, abs(level - self._latest[case]))
        self._latest[case] = level

    @property
    def share(self) -> float:
        """The typical row's standard deviation between rounds, over its time. It is zero until that is known.

        A round whose median has a 95% interval this far to either side widens the row's interval by 15% at most.
        """
        return self._moves[len(self._moves) // 2] / _MEDIAN_MOVE if len(self._moves) >= _FEWEST_MOVES else 0.0
