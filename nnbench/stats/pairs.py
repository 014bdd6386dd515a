"""Runs that took turns: each round has a partner from the same moment, so their ratio is free of drift."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from nnbench.stats.noise import Floats, Indices, Noise, RoundLogs, pooled_by_device

LOOKS = (4, 6, 10, 14, 20, 30, 46, 70, 100)
"""The numbers of rounds after which a row may stop for its verdict. They are even, so each side has led as often."""
MOST_ROUNDS = 150
CHANCES = len(LOOKS) + 1
"""A row is judged at each look and once at the end, and they share the chance of a false alarm."""
_TRIMMED = 0.2
"""This share of the ratios is cut at each end. A busy moment may double one round and spare its partner."""


class Differences(NamedTuple):
    change: Floats
    noise: Noise
    moves: csr_array
    """They are scaled as those of `RoundLogs.moves` are."""


def differences(before: RoundLogs, after: RoundLogs, devices: Indices) -> Differences:
    """The trimmed mean of each row's log ratios, with its variance from the winsorised ones (Tukey and McLaughlin)."""
    count = np.minimum(before.count, after.count)
    cut = (_TRIMMED * count).astype(np.intp)
    kept, change, moves = count - 2 * cut, np.empty(len(count)), np.zeros((len(count), count.max()))
    for row, (old, new) in enumerate(zip(before.logs(), after.logs(), strict=True)):
        ratios = new[: count[row]] - old[: count[row]]
        middle = np.sort(ratios)[cut[row] :][: kept[row]]
        clipped = np.clip(ratios, middle[0], middle[-1])
        change[row] = middle.mean()
        moves[row, : count[row]] = (clipped - clipped.mean()) / np.sqrt(kept[row] * max(kept[row] - 1, 1))
    own, levels = (moves**2).sum(axis=1) * count, (before.mean + after.mean) / 2
    noise = pooled_by_device(own, (kept - 1).astype(float), 1 / count, devices, levels)
    return Differences(change, noise, csr_array(moves))


def clearly_ahead(first_us: Sequence[float], second_us: Sequence[float]) -> bool:
    """Says whether the first is the faster, by the rounds that both have had, and allowing for every look."""
    if (count := min(len(first_us), len(second_us))) < 2:
        return False
    rounds = [np.array(each[:count]) for each in (first_us, second_us)]
    first, second = (RoundLogs.of(np.median(x)[None], np.array([count]), np.log(x), np.zeros(count)) for x in rounds)
    change, noise, _ = differences(first, second, np.zeros(1, np.intp))
    return bool(change[0] > stdtrit(noise.freedom[0], 1 - 0.025 / CHANCES) * np.sqrt(noise.variance[0]))


def is_look(rounds: int, planned: int) -> bool:
    """A plan of many rounds passes over the first look, and its end takes that look's place."""
    return rounds in LOOKS or rounds == planned > LOOKS[0]
