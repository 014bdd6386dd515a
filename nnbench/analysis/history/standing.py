"""Sets the latest row of each series against those before it, in the form that the gate judges."""

import numpy as np
import pandas as pd

from nnbench.analysis import conditions
from nnbench.analysis.changes import Changes, judge
from nnbench.analysis.history.runs import TOTAL, Runs
from nnbench.analysis.load import is_timed
from nnbench.analysis.verdicts import THRESHOLD_PERCENT, VERDICTS, absent

RECENT = "it is too recent to tell from a bad night; see whether it lasts"
_FEWEST_RUNS = 5
"""With fewer, the rounds within two runs say more about a row's noise than the runs do."""


def standing(runs: Runs, series: pd.DataFrame, changes: pd.DataFrame, threshold: float) -> Changes:
    """A row for each series, with the verdict of its most pressing change that still stands."""
    earlier = runs.rows[runs.rows["series"].duplicated(keep="last")]
    timed = earlier[is_timed(earlier)]
    times = timed.groupby("series")["median_us"]
    middle = timed[times.rank(method="first") == (times.transform("size") + 1) // 2]
    ended, threshold = series["ended"], max(threshold, THRESHOLD_PERCENT)
    old = _first_of(series[ended].reset_index(), middle, earlier[::-1], absent(series).reset_index())
    new = pd.concat([series[~ended], absent(series[ended])]).sort_index()
    first = _first_of(timed, old.reset_index())

    rows = judge(old, new, threshold).assign(incomparable=conditions.incomparable(first, new))
    long = (times.size().reindex(series.index) + 1 >= _FEWEST_RUNS) | rows["detectable"].isna()
    by_runs = _by_runs(series, first["median_us"])
    by_runs = by_runs[long & rows["ratio"].notna() & (rows["verdict"] != "broken") & series["detectable"].notna()]
    rows.loc[by_runs.index, by_runs.columns] = by_runs
    rows.loc[rows["verdict"].isin(("slower", "faster")), ["verdict", "note"]] = "unsure", RECENT

    stands = changes["stands"] & ~changes["series"].isin(series.index[ended])
    found = pd.concat([changes[stands], rows.reset_index(names="series")])
    found = found.sort_values("verdict", key=lambda verdicts: verdicts.map(VERDICTS.index), kind="stable")
    rows[["verdict", "note"]] = _first_of(found)[["verdict", "note"]]
    # The layers of a total answer for it when they fail or end.
    return Changes(rows[~(ended & (series["case_id"] == TOTAL))], threshold, {}, runs.unfinished, "history")


def _by_runs(series: pd.DataFrame, first_us: "pd.Series[float]") -> pd.DataFrame:
    """Each latest time against its row's level, by the noise between runs.

    A first run that is far below the level is no bad night, although it is too short a stretch to make a step.
    """
    visible = series["visible"]
    level = series["level_us"].where(series["level_us"] <= first_us * visible, first_us)
    ratio = series["median_us"] / level
    figures = {"before_us": level, "ratio": ratio, "ratio_low": np.nan, "ratio_high": np.nan}
    figures |= {"verdict": np.where(ratio > visible, "slower", "same"), "note": ""}
    ruled_out = np.minimum(ratio * series["margin"], np.maximum(ratio, visible))
    return pd.DataFrame(figures | {"detectable": visible, "ruled_out": ruled_out})


def _first_of(*choices: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([each for each in choices if len(each)]).drop_duplicates("series").set_index("series").sort_index()
