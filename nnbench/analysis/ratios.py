"""The ratio of each pair of times and of each total, with its interval and its verdict."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nnbench.analysis.noise import Floats, Indices, members, pooled_noise, read_rounds, total_variance

CONFIDENCE = 0.95
"""That no interval of a comparison starts too high; and likewise that none ends too low."""
_DRIFT_SPREADS = 2.5
"""Runs are minutes or days apart, so all of one may be off by as much as an unusual round is."""
_MOST_DRIFT = 1.4
"""However noisy the rounds, a doubling must not be explained away."""
_QUARTILE, _NINE_IN_TEN = 0.674, 1.28
"""In standard errors."""

ONE_ROUND = "one round cannot show the noise; run both with --rounds 3"
DRIFTED = "its device's rows moved together, as in drift; repeat the run, or lower --drift if the machine is steady"
NOISY = "too noisy, or too near the threshold; stop other work, add --rounds, or use -c thorough"


class _Estimates(NamedTuple):
    before_us: Floats
    after_us: Floats
    change: Floats
    """Of the rounds' mean. This and the rest are in logarithms."""
    variance: Floats
    freedom: Floats
    drift: Floats
    drift_limit: Floats


def judge_times(
    before: pd.DataFrame, after: pd.DataFrame, devices: Indices, totals: Indices, threshold: float, drift: float | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each pair, and one for each total of several pairs. `devices` and `totals` number the pairs' groups."""
    old, new = read_rounds(before), read_rounds(after)
    variance, freedom, spread = pooled_noise(old, new, devices)
    change = new.mean - old.mean
    usual = np.minimum(_DRIFT_SPREADS * spread, np.log(_MOST_DRIFT))
    limit = usual if drift is None else np.full(len(change), np.log1p(drift / 100))
    shared = np.clip(_shared(change, variance, devices), -limit, limit)
    times = before["median_us"].to_numpy(), after["median_us"].to_numpy()
    pairs = _Estimates(*times, change, variance, freedom, shared, limit)

    count = after["count"].to_numpy()  # for both runs, so that a changed count is no slowdown
    sizes, means = np.bincount(totals), (np.exp(old.mean), np.exp(new.mean))
    before_us, after_us, old_sum, new_sum = (
        np.bincount(totals, count * each).astype(float) for each in (*times, *means)
    )
    share = count * (means[0] / old_sum[totals] + means[1] / new_sum[totals]) / 2
    apart = np.bincount(totals, share**2 * variance)
    together = total_variance(old, share, totals) + total_variance(new, share, totals)
    averages = (np.bincount(totals, each) / sizes for each in (freedom, shared, limit))
    sums = _Estimates(before_us, after_us, np.log(new_sum / old_sum), np.maximum(apart, together), *averages)
    tests = len(change) + int((sizes > 1).sum())
    return _judged(pairs, tests, threshold), _judged(sums, tests, threshold)[sizes > 1]


def _shared(change: Floats, variance: Floats, devices: Indices) -> Floats:
    """The change that a device's rows have in common: their median, unless a quarter of them show less.

    One kernel may serve most rows, and its slowdown would pass for drift in the median alone.
    """
    shared = np.empty(len(change))
    for rows in members(devices):
        low, median, high = np.quantile(change[rows], (0.25, 0.5, 0.75))
        slack = _QUARTILE * np.sqrt(np.median(variance[rows]))
        shared[rows] = np.clip(median, np.minimum(high - slack, 0), np.maximum(low + slack, 0))
    return shared


def _judged(rows: _Estimates, tests: int, threshold: float) -> pd.DataFrame:
    error, least = np.sqrt(rows.variance), np.log1p(threshold / 100)
    reach = error * stdtrit(rows.freedom, 1 - (1 - CONFIDENCE) / tests)  # Bonferroni
    ratio, up, down = rows.after_us / rows.before_us, np.maximum(rows.drift, 0), np.minimum(rows.drift, 0)
    # A verdict must hold for the medians too, and whether or not what the device's rows share is drift.
    measured = np.minimum(rows.change - reach, np.log(ratio)), np.maximum(rows.change + reach, np.log(ratio))
    low, high = measured[0] - up, measured[1] - down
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
                "note": np.select([verdict != "unsure", np.isnan(reach), drifted], ["", ONE_ROUND, DRIFTED], NOISY),
                "detectable": np.exp(least + reach + _NINE_IN_TEN * error + up),
                "drift": np.exp(rows.drift),
                "drift_limit": np.exp(rows.drift_limit),
            }
        )
