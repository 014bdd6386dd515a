"""How far a ratio of two times can be trusted, from the variation between rounds. All in logarithms."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import digamma, fdtri, polygamma

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_LEAST_VARIANCE = 0.001**2
"""Rounds that agree better than this show the timer's resolution rather than their own."""
_OUTLIER = 0.99
"""A row whose variance lies past this quantile of what its device leads one to expect keeps its own."""
_FEWEST_FOR_A_TREND = 8
_KNEES = np.linspace(0, 0.75, 7)
"""Quantiles of the rows' times. A quarter of the rows lie past the last, so that they show the other noise."""


@dataclass(frozen=True)
class RoundLogs:
    """The first five arrays have a member for each row, and the others one for each round."""

    reported_us: Floats
    median_us: Floats
    """It is the reported time, with the rounds' corrections."""
    count: Indices
    mean: Floats
    variance: Floats
    row: Indices
    number: Indices
    residual: Floats

    @classmethod
    def of(cls, medians_us: Floats, count: Indices, logs: Floats, corrections: Floats) -> Self:
        """The level of each row comes from its median, since a spreadsheet may retype a lone round."""
        row, starts = np.repeat(np.arange(len(count)), count), np.cumsum(count) - count

        def median(values: Floats) -> Floats:
            ordered = values[np.lexsort((values, row))]
            return np.asarray(ordered[starts + (count - 1) // 2] + ordered[starts + count // 2]) / 2

        logs = logs + (np.log(medians_us) - median(logs))[row]
        corrected = logs + corrections
        mean = np.bincount(row, corrected, len(count)) / count
        residual = corrected - mean[row]
        variance = np.bincount(row, residual**2, len(count)) / np.maximum(count - 1, 1)
        middle = medians_us * np.exp(median(corrected) - median(logs))
        return cls(medians_us, middle, count, mean, variance, row, np.arange(len(row)) - starts[row], residual)

    def logs(self) -> list[Floats]:
        """Returns each row's rounds."""
        return np.split(self.mean[self.row] + self.residual, np.cumsum(self.count)[:-1])

    def without_shared(self, exposure: Floats, devices: Indices) -> Self:
        """Takes out of the variances what moved all of a device's rows in a round, each by its `exposure` to that."""
        rounds = np.unique(np.stack([devices[self.row], self.number]), axis=1, return_inverse=True)[1].ravel()
        own = exposure[self.row]
        moved = np.bincount(rounds, own * self.residual) / np.maximum(np.bincount(rounds, own**2), 1e-9)
        rest = np.bincount(self.row, (self.residual - moved[rounds] * own) ** 2, len(self.count))
        return replace(self, variance=rest / np.maximum(self.count - 1, 1))

    def moves(self) -> csr_array:
        """Returns residuals by row and round, whose squares add up to the variance of the row's mean."""
        count = self.count[self.row]
        return csr_array((self.residual / np.sqrt(count * np.maximum(count - 1, 1)), (self.row, self.number)))


class Noise(NamedTuple):
    """Each array has a member for each pair, which is NaN where no row of its device has two rounds."""

    variance: Floats
    """It is that of the difference between the two means."""
    freedom: Floats
    spread: Floats
    """The standard deviation between rounds that is usual on its device."""


def pooled_noise(before: RoundLogs, after: RoundLogs, devices: Indices) -> Noise:
    m, n = before.count, after.count
    scale = 1 / m + 1 / n
    # Welch's variance, which holds if one run was noisier. A lone round is taken to be as noisy as the other run's.
    old, new = np.where(m > 1, before.variance, after.variance), np.where(n > 1, after.variance, before.variance)
    own = (old / m + new / n) / scale
    welch = scale**2 / (1 / (m**2 * np.maximum(m - 1, 1)) + 1 / (n**2 * np.maximum(n - 1, 1)))
    freedom = np.where((m > 1) & (n > 1), welch, m + n - 2)
    return pooled_by_device(own, freedom, scale, devices, (before.mean + after.mean) / 2)


def pooled_by_device(
    own: Floats, freedom: Floats, scale: Floats, devices: Indices, levels: Floats | None = None
) -> Noise:
    """`own` is each row's variance for one observation, and `scale` turns that into its estimate's.

    With the rows' times as `levels`, short rows may be expected to be noisier than long ones.
    """
    own, pooled = np.maximum(own, _LEAST_VARIANCE), np.full((3, len(own)), np.nan)
    for rows in members(devices):
        if freedom[rows].any():
            trend = np.ones(len(rows)) if levels is None else _trend(own[rows], freedom[rows], levels[rows])
            pooled[:, rows] = _moderated(own[rows] / trend, freedom[rows])
            pooled[0, rows] *= trend
    return Noise(pooled[0] * scale, pooled[1], np.sqrt(pooled[2]))


def members(groups: Indices) -> list[Indices]:
    """The positions of each group's rows. Groups are numbered from 0."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _unbiased_logs(own: Floats, freedom: Floats) -> Floats:
    """Returns the logarithms of the variances that have any freedom, without their bias."""
    half = freedom[freedom > 0] / 2
    return np.asarray(np.log(own[freedom > 0]) - digamma(half) + np.log(half))


def _trend(own: Floats, freedom: Floats, levels: Floats) -> Floats:
    """Each row's expected variance over the usual one, where the cost of a launch jitters by a fixed time.

    That outweighs the other noise in rows that are shorter than some knee. Without clear signs of a knee, all are 1.
    """
    logs, known = _unbiased_logs(own, freedom), freedom > 0
    if len(logs) < _FEWEST_FOR_A_TREND:
        return np.ones(len(own))
    shapes = np.logaddexp(0, 2 * (np.quantile(levels, _KNEES)[:, None] - levels))
    left = np.var(logs - shapes[:, known], axis=1)
    best, rest = left.argmin(), len(logs) - 2
    if (np.var(logs) - left[best]) * rest <= left[best] * fdtri(1, rest, _OUTLIER):
        return np.ones(len(own))
    return np.asarray(np.exp(shapes[best] - shapes[best, known].mean()))


def _moderated(own: Floats, freedom: Floats) -> tuple[Floats, Floats, Floats]:
    """Each variance drawn towards the usual one, the more so the more alike they are (Smyth's empirical Bayes).

    Returns the variances, their degrees of freedom, and the usual variance.
    """
    half, logs = freedom[freedom > 0] / 2, _unbiased_logs(own, freedom)
    unlike = np.var(logs, ddof=1) - np.mean(polygamma(1, half)) if len(logs) > 1 else 0.0
    weight = 1 + 2 / max(unlike, 1e-6)  # about twice the inverse of the trigamma function
    usual = np.exp(logs.mean() + digamma(weight / 2) - np.log(weight / 2))
    borrowed = np.minimum(weight, freedom.sum() - freedom)
    variance = (borrowed * usual + freedom * own) / (borrowed + freedom)
    outlier = own > usual * fdtri(np.maximum(freedom, 1), weight, _OUTLIER)
    return np.where(outlier & (freedom > 0), own, variance), borrowed + freedom, np.full(len(own), np.exp(logs.mean()))
