"""Reads the rounds of two runs for the statistics, without the luck of what a launch cost in each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnbench.analysis.load import refuse
from nnbench.stats.noise import Floats, Indices, RoundLogs
from nnbench.stats.ratios import judge_rounds

_JITTER = 0.1
"""A context's cost of a launch lies within this share of the usual one. What lies beyond is a change in the driver."""
_VISIBLE = 0.8
"""So much of a difference in that cost shows in a row's time, on an H100 and on an H200."""


def took_turns(before: pd.DataFrame, after: pd.DataFrame) -> bool:
    sides = (before, after), (after, before)
    return all(set(one["paired_with"]) == set(other["run_id"]) != {""} for one, other in sides)


def judge_times(
    before: pd.DataFrame,
    after: pd.DataFrame,
    devices: Indices,
    totals: Sequence[Indices],
    threshold: float,
    drift: float | None,
    paired: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a row for each pair and one for each total. `devices` numbers the pairs' groups."""
    old, new = _RoundTimes(before), _RoundTimes(after)
    usual = (old.mean_cost + new.mean_cost) / 2
    counts = np.array([before["count"], after["count"]], float)
    luck = _JITTER * old.launching_share(usual)
    return judge_rounds(old.at(usual), new.at(usual), counts, devices, totals, threshold, drift, paired, luck)


class _RoundTimes:
    def __init__(self, rows: pd.DataFrame) -> None:
        cells = [text.replace(",", ".").split() or ["1"] for text in rows["round_medians_us"]]
        self._medians, self._count = rows["median_us"].to_numpy(), np.array(list(map(len, cells)), np.intp)
        self._row, self._times = np.repeat(np.arange(len(rows)), self._count), _numbers(cells)
        unusable = np.bincount(self._row, ~(np.isfinite(self._times) & (self._times > 0)), len(rows)) > 0
        refuse(rows, pd.Series(unusable, rows.index), "round_medians_us", "it must be times, separated by spaces")

        launches = rows.reindex(columns=["launch_count", "round_launch_us"])
        costs = (text.replace(",", ".").split() for text in launches["round_launch_us"].astype("string").fillna(""))
        self._costs = _numbers([x if len(x) == n else [""] * n for x, n in zip(costs, self._count, strict=True)])
        self._launches = launches["launch_count"].to_numpy(float)
        self.mean_cost = np.bincount(self._row, self._costs, len(rows)) / self._count

    def launching_share(self, cost: Floats) -> Floats:
        """Returns how much of each row's time its launches take. Where its buffers lie sways that too."""
        return np.asarray(np.clip(np.nan_to_num(self._launches * cost / self._medians), 0, 1))

    def at(self, cost: Floats) -> RoundLogs:
        """Returns the rounds as they would be, had each row's launches cost that. NaN leaves a row as it is."""
        excess = np.clip(self._costs - cost[self._row], -_JITTER * cost[self._row], _JITTER * cost[self._row])
        share = np.clip(
            np.nan_to_num(_VISIBLE * self._launches[self._row] * excess / self._times),
            -_JITTER,
            _JITTER,
        )
        return RoundLogs.of(self._medians, self._count, np.log(self._times), np.log1p(-share))


def _numbers(cells: list[list[str]]) -> Floats:
    return np.asarray(pd.to_numeric([cell for each in cells for cell in each], errors="coerce"), float)
