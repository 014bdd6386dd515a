"""Finds the steps in series of log times, with each series' noise learnt from the series itself."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri, stdtrit

from nnbench.stats.noise import Floats, Indices, members, pooled_by_device
from nnbench.stats.ratios import CONFIDENCE, Z_90

_LEAST_NOISE = 0.001
_NORMAL_MEDIAN_DEVIATION = 0.6745
_OUTLYING_DEVIATIONS = 3.5
_OUTLIER_COSTS = 3.0, 7.0
"""Minus the logarithm of the share of runs that are outliers is kept between these."""
_MOST_CORRELATION = 0.8
_CLEAR_STANDARD_ERRORS = 2.5
_LEVELS_IN_A_DEVIATION = 4


class ChangePoint(NamedTuple):
    at: int
    before: float
    after: float
    lasting: bool
    stands: bool
    """Whether the series has stayed away from `before` since."""


class Timeline(NamedTuple):
    steps: list[ChangePoint]
    level: float
    """It is that of the latest stretch. One run is never a stretch of its own."""
    noise: float
    """The standard deviation between runs. Like `detectable`, it is NaN if there are too few runs to tell."""
    detectable: float
    """A step of this size would be found once it had lasted for four runs."""
    margin: float
    """A single run's true level is unlikely to be further than this above its time."""
    visible: float
    """A slowdown of this size in a single run would stand out from the noise nine times in ten."""


def find_steps(series: list[Floats], devices: Indices, threshold: float) -> list[Timeline]:
    """The chance of a false step anywhere is shared between all the runs of all the series."""
    lengths = np.array([len(each) for each in series])
    moves = [_usual_moves(each) for each in series]
    kept = np.array([np.isfinite(each).sum() for each in moves])
    own = np.array([np.nansum(each**2) for each in moves]) / np.maximum(kept, 1)
    # Neighbouring differences share a run, so three of them tell as much as two independent ones.
    noise = pooled_by_device(own, kept * 2 / 3, np.ones(len(series)), devices)
    quantile = 1 - (1 - CONFIDENCE) / 2 / max(1, lengths.sum())
    critical, deviations = ndtri(quantile), np.sqrt(noise.variance)
    scales, caps = deviations * stdtrit(noise.freedom, quantile) / critical, np.empty(len(series))
    errors = deviations.copy()
    for rows in members(devices):
        correlation = _correlation([moves[row] for row in rows], np.sqrt(own[rows]))
        scales[rows] *= np.sqrt(1 + correlation) / (1 - correlation)  # from differences to the mean of a stretch
        errors[rows] /= np.sqrt(1 - correlation)  # and to a single run
        caps[rows] = _outlier_cost([series[row] for row in rows], deviations[rows])
    least, penalty = np.log1p(threshold / 100), critical**2 / 2
    margins = errors * stdtrit(noise.freedom, CONFIDENCE)
    figures = deviations, np.maximum(least, (critical + 1.3) * scales / 2), margins, margins + Z_90 * errors
    return [
        Timeline(*_steps(logs, scale, penalty, cap, least), *own)
        if len(logs) > 2 and np.isfinite(scale)
        else Timeline([], *[np.nan] * 5)
        for logs, scale, cap, *own in zip(series, scales, caps, *figures, strict=True)
    ]


def _usual_moves(logs: Floats) -> Floats:
    """The differences between neighbouring runs, scaled to one run's noise. Those of steps and outliers are NaN."""
    moves = np.diff(logs) / np.sqrt(2)
    typical = np.sort(np.abs(moves))[len(moves) // 2] if len(moves) else 0
    deviation = max(typical / _NORMAL_MEDIAN_DEVIATION, _LEAST_NOISE)
    return np.where(np.abs(moves) <= _OUTLYING_DEVIATIONS * deviation, moves, np.nan)


def _correlation(moves: list[Floats], deviations: Floats) -> float:
    """Between one run and the next, as when the weather lasts for days. It counts only if it is clearly there.

    Without it, a move up tends to be followed by one down: neighbouring moves have a correlation of -1/2.
    """
    scaled = [each / max(deviation, _LEAST_NOISE) for each, deviation in zip(moves, deviations, strict=True)]
    for each in scaled:  # a step that is too small to stand out must not pass for a slow spell
        each[np.abs(each) == np.nanmax(np.abs(each), initial=0)] = np.nan
    pairs = np.hstack([np.stack([each[1:], each[:-1]]) for each in scaled])
    later, earlier = pairs[:, np.isfinite(pairs).all(axis=0)]
    if not (power := later @ later + earlier @ earlier):
        return 0.0
    found, error = 1 + 4 * (later @ earlier) / power, np.sqrt(2 / len(later))
    return float(min(found - error / 2, _MOST_CORRELATION)) if found > _CLEAR_STANDARD_ERRORS * error else 0.0


def _outlier_cost(series: list[Floats], deviations: Floats) -> float:
    """The commoner bad nights are, the more of them in a row it takes to make a step."""
    outlying = [
        np.abs(logs - median_filter(logs, 5, mode="mirror")) > _OUTLYING_DEVIATIONS * deviation
        for logs, deviation in zip(series, deviations, strict=True)
        if len(logs) > 4
    ]
    share = np.concatenate([*outlying, [False]]).mean()
    return float(np.clip(-np.log(share + 1e-9), *_OUTLIER_COSTS))


def _steps(logs: Floats, scale: float, penalty: float, cap: float, least: float) -> tuple[list[ChangePoint], float]:
    """The steps and the latest level. Steps under the threshold add up, so that a slow creep is reported too."""
    starts = _partition(logs / scale, penalty, min(cap, 0.8 * penalty))  # one run is never a stretch of its own
    levels = np.array([np.median(each) for each in np.split(logs, starts[1:])])
    steps, before = [], levels[0]
    for number, level in enumerate(levels):
        if number and abs(level - before) >= least:
            stands = np.all((levels[number:] - before) * np.sign(level - before) >= least)
            steps.append(ChangePoint(starts[number], before, level, True, bool(stands)))
            before = level
    away = (logs[starts[-1] :] - levels[-1]) * np.sign(logs[-1] - levels[-1])
    if recent := int(np.argmin(away[::-1] > max(least, _OUTLYING_DEVIATIONS * scale))):
        level = np.median(logs[-recent:])
        if recent * ((level - levels[-1]) / scale) ** 2 / 2 > penalty:
            steps.append(ChangePoint(len(logs) - recent, levels[-1], level, False, True))
    return steps, levels[-1]


def _partition(values: Floats, penalty: float, cap: float) -> list[int]:
    """The starts of the level stretches with the least cost, where no value costs over `cap`, and a step `penalty`.

    This is Fearnhead and Rigaill's partitioning under the biweight loss, on a grid of levels.
    """
    levels = np.unique(np.round(values * _LEVELS_IN_A_DEVIATION)) / _LEVELS_IN_A_DEVIATION
    totals, began, starts = np.zeros(len(levels)), np.zeros(len(levels), np.intp), list[int]()
    for at, costs in enumerate(np.minimum((values[:, None] - levels) ** 2 / 2, cap)):
        stepping = totals.min() + penalty
        began[totals >= stepping] = at
        totals = np.minimum(totals, stepping) + costs
        starts.append(int(began[totals.argmin()]))
    found = [starts[-1]]
    while found[0]:
        found.insert(0, starts[found[0] - 1])
    return found
