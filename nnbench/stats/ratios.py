"""The ratio of each pair of times and of each total, with its interval and its verdict."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtrit

from nnbench.stats.noise import Floats, Indices, RoundLogs, members, pooled_noise
from nnbench.stats.pairs import CHANCES, differences

CONFIDENCE = 0.95
"""That no interval of a comparison starts too high; and likewise that none ends too low."""
_RULING_OUT = 0.99
"""A gate passes only if every row rules a slowdown out, so the number of rows adds nothing to that risk."""
_DRIFT_SPREADS = 2.5
"""Runs are minutes or days apart, so all of one may be off by as much as an unusual round is."""
_MOST_DRIFT = 1.4
"""However noisy the rounds, a doubling must not be explained away."""
_SWAYED, _FEWEST_SWAYED = 0.04, 8
"""It takes so many rows that luck may move by over so much, to tell what the luck was."""
_Z_75, Z_90 = 0.674, 1.28

ONE_ROUND = "one round cannot show the noise; run both with --rounds 3"
DRIFTED = "its device's rows moved together, as in drift; repeat the run, or lower --drift if the machine is steady"
NOISY = "too noisy, or too near the threshold; stop other work, add --rounds, or use `nnbench ab`"
OUT_OF_TIME = "too noisy, or too near the threshold, to decide in the time; stop other work, or raise --budget"


class _Estimates(NamedTuple):
    before_us: Floats
    after_us: Floats
    ratio: Floats
    change: Floats
    """It is the change in the rounds' mean. This and the fields after it are in logarithms."""
    variance: Floats
    freedom: Floats
    drift: Floats
    drift_limit: Floats


def judge_rounds(
    old: RoundLogs,
    new: RoundLogs,
    counts: Floats,
    devices: Indices,
    totals: Sequence[Indices],
    threshold: float,
    drift: float | None,
    paired: bool,
    luck: Floats,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`counts` has each side's weights for the `totals`, which list the pairs that they sum.

    `luck` is the most by which a process's luck in the cost of a launch may move each row. Rows share it, as they
    do drift, so it is no part of a row's own noise where there are enough of them to tell.
    """
    luck = np.where(np.bincount(devices, luck > _SWAYED)[devices] >= _FEWEST_SWAYED, luck, 0) * (not paired)
    if paired:
        change, noise, moved = differences(old, new, devices)
        moves, usual, ratio = [moved], np.zeros(len(change)), np.exp(change)
    else:
        change, moves = new.mean - old.mean, [old.moves(), new.moves()]
        noise = pooled_noise(old.without_shared(luck, devices), new.without_shared(luck, devices), devices)
        usual, ratio = np.minimum(_DRIFT_SPREADS * noise.spread, np.log(_MOST_DRIFT)), new.median_us / old.median_us
    limit = usual if drift is None else np.full(len(change), np.log1p(drift / 100))
    lucky = _shared_luck(change, luck, devices)
    shared = lucky + np.clip(_shared(change - lucky, noise.variance, devices), -limit, limit)
    pairs = _Estimates(old.reported_us, new.reported_us, ratio, change, noise.variance, noise.freedom, shared, limit)

    sums = [_total(pairs, rows, counts[:, rows], np.exp(old.mean[rows]), moves) for rows in totals]
    summed = _Estimates(*np.reshape(sums, (-1, len(_Estimates._fields))).T)
    tests = (len(change) + len(totals)) * (CHANCES if paired else 1)
    noisy = OUT_OF_TIME if paired else NOISY
    return _judged(pairs, tests, threshold, noisy), _judged(summed, tests, threshold, noisy)


def _total(pairs: _Estimates, rows: Indices, counts: Floats, means: Floats, moves: list[csr_array]) -> list[Any]:
    """Its variance allows for how it moved between rounds, since a busy moment slows many rows at once."""
    own = _Estimates(*(each[rows] for each in pairs))
    old, new = counts[0] * means, counts[1] * means * np.exp(own.change)
    shares = np.array([old / old.sum(), new / new.sum()])
    weights = shares if len(moves) > 1 else shares.mean(axis=0, keepdims=True)
    together = sum(((weight @ each[rows]) ** 2).sum() for weight, each in zip(weights, moves, strict=True))
    variance = np.maximum((shares**2).mean(axis=0) @ own.variance, together)
    before_us, change = counts[0] @ own.before_us, np.log(new.sum() / old.sum())
    averages = (each.mean() for each in (own.freedom, own.drift * shares[0] * len(rows), own.drift_limit))
    return [
        before_us,
        counts[1] @ own.after_us,
        counts[1] @ (own.before_us * own.ratio) / before_us,
        change,
        variance,
        *averages,
    ]


def _shared(change: Floats, variance: Floats, devices: Indices) -> Floats:
    """The change that a device's rows have in common: their median, unless a quarter of them show less.

    One kernel may serve most rows, and its slowdown would pass for drift in the median alone.
    """
    shared = np.empty(len(change))
    for rows in members(devices):
        low, median, high = np.quantile(change[rows], (0.25, 0.5, 0.75))
        slack = _Z_75 * np.sqrt(np.median(variance[rows]))
        shared[rows] = np.clip(median, np.minimum(high - slack, 0), np.maximum(low + slack, 0))
    return shared


def _shared_luck(change: Floats, luck: Floats, devices: Indices) -> Floats:
    """Returns each row's part of the change that its device's shortest rows have in common."""
    shared = np.zeros(len(change))
    for rows in members(devices):
        if (swayed := rows[luck[rows] > _SWAYED]).size:
            shared[rows] = np.clip(np.median(change[swayed] / luck[swayed]), -1, 1) * luck[rows]
    return shared


def _judged(rows: _Estimates, tests: int, threshold: float, noisy: str) -> pd.DataFrame:
    error, least = np.sqrt(rows.variance), np.log1p(threshold / 100)
    reach = error * stdtrit(rows.freedom, 1 - (1 - CONFIDENCE) / tests)  # Bonferroni
    ratio, up, down = rows.ratio, np.maximum(rows.drift, 0), np.minimum(rows.drift, 0)
    # A verdict must hold for the medians too, and whether or not what the device's rows share is drift.
    measured = np.minimum(rows.change - reach, np.log(ratio)), np.maximum(rows.change + reach, np.log(ratio))
    low, high = measured[0] - up, measured[1] - down
    margin = np.minimum(reach, error * stdtrit(rows.freedom, _RULING_OUT))
    clear = [low > least, high < -least, (low >= -least) & (high <= least)]
    verdict = np.select(clear, ["slower", "faster", "same"], "unsure")
    drifted = (measured[0] > least) | (measured[1] < -least) | (np.abs(rows.drift) > reach)
    with np.errstate(over="ignore"):  # two rounds of a lone row leave the interval all but endless
        return pd.DataFrame(
            {
                "before_us": rows.before_us,
                "after_us": rows.after_us,
                "ratio": ratio,
                "ratio_low": np.exp(low),
                "ratio_high": np.exp(high),
                "verdict": verdict,
                "note": np.select([verdict != "unsure", np.isnan(reach), drifted], ["", ONE_ROUND, DRIFTED], noisy),
                "detectable": np.exp(least + reach + Z_90 * error + up),
                "ruled_out": np.exp(np.maximum(rows.change + margin, np.log(ratio)) - down),
                "drift": np.exp(rows.drift),
                "drift_limit": np.exp(rows.drift_limit),
            }
        )
