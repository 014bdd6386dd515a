"""Many runs in order: each row's timeline, and its lasting changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nnbench.analysis import conditions
from nnbench.analysis.changes import Changes
from nnbench.analysis.history.runs import TOTAL, Runs, read_runs
from nnbench.analysis.history.standing import RECENT, standing
from nnbench.analysis.load import CASE, DEVICE, TARGET
from nnbench.analysis.verdicts import REGRESSIONS, absent, states, status_verdicts
from nnbench.stats.noise import members
from nnbench.stats.steps import ChangePoint, find_steps

THRESHOLD_PERCENT = 2.0

NAMES = [*CASE, "point", "target", *TARGET]
COLUMNS = [*NAMES, "first_run", "started", "verdict", "ratio", "before_us", "after_us", "stands", "noise"]
COLUMNS += ["differences", "note"]


@dataclass(frozen=True)
class History:
    runs: Runs
    series: pd.DataFrame
    """The latest row of each series, with the figures of its `Timeline` as ratios, and its `level_us`."""
    changes: pd.DataFrame
    """`COLUMNS`, with the numbers of the `series` and the `run`, in order of time."""
    standing: Changes
    """By series: its latest row against the earlier ones."""
    passing_failures: int
    """Rows that failed in one run, and not in those on either side."""
    threshold: float

    @property
    def regressions(self) -> pd.DataFrame:
        return self.changes[self.changes["verdict"].isin(REGRESSIONS) & self.changes["stands"]]


def history(paths: Sequence[str], threshold: float = THRESHOLD_PERCENT) -> History:
    return history_of(read_runs(paths), threshold)


def history_of(runs: Runs, threshold: float = THRESHOLD_PERCENT) -> History:
    rows, latest = runs.rows, runs.latest
    logs = np.log(rows["median_us"].where(rows["status"] == "ok").to_numpy())
    timed = [each[~np.isnan(logs[each])] for each in members(rows["series"].to_numpy())]
    devices = latest.groupby(DEVICE, sort=False).ngroup().to_numpy().astype(np.intp)
    timelines = find_steps([logs[each] for each in timed], devices, threshold)
    steps = pd.DataFrame(
        _slowdown(step) | {"last": times[step.at - 1], "first": times[step.at]}
        for times, timeline in zip(timed, timelines, strict=True)
        for step in timeline.steps
    )
    series = latest.assign(
        noise=[np.expm1(each.noise) for each in timelines],
        detectable=[np.exp(each.detectable) for each in timelines],
        margin=[np.exp(each.margin) for each in timelines],
        visible=[np.exp(each.visible) for each in timelines],
        level_us=[np.exp(each.level) for each in timelines],
    )
    failures, passing = _status_changes(rows)
    changes = _table([steps, failures, _removals(rows, series)], rows, series)
    return History(runs, series, changes, standing(runs, series, changes, threshold), passing, threshold)


def _slowdown(step: ChangePoint) -> dict[str, Any]:
    verdict = "unsure" if not step.lasting else "slower" if step.after > step.before else "faster"
    logs = {"before_us": step.before, "after_us": step.after, "ratio": step.after - step.before}
    times = {key: np.exp(log) for key, log in logs.items()}
    return times | {"verdict": verdict, "stands": step.stands, "note": "" if step.lasting else RECENT}


def _status_changes(rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Where rows broke or were fixed, and how many failures are passed over since they lasted for one run only."""
    state = states(rows)
    before, after = (state.groupby(rows["series"]).shift(step) for step in (1, -1))
    passing = (state != "ok") & (before == after) & (state != before)
    kept = rows[~passing]
    at = kept.index.to_series()
    last = at.groupby(kept["series"]).shift().fillna(-1).astype(int)
    # Until some row runs again, the first night is not over, and no row is new.
    new = (last < 0) & (kept["run"] >= rows["run"][before.notna()].min())
    moved = new | (last >= 0)
    found = pd.DataFrame({"series": kept["series"], "last": last, "first": at})[moved]
    found = found.join(_verdicts(rows, found["last"], found["first"]))
    found = found[found["verdict"].isin(("broken", "fixed"))]
    latest = found["series"].map(at.groupby(kept["series"]).max())
    opposed = found["verdict"].groupby(found["series"]).transform(_followed_by_another)
    holds = _verdicts(rows, found["last"], latest)["verdict"] == found["verdict"]
    return found.assign(stands=holds & ~opposed.astype(bool)).drop(columns="series"), int(passing.sum())


def _followed_by_another(verdicts: "pd.Series[str]") -> "pd.Series[bool]":
    return (verdicts != verdicts.iloc[-1])[::-1].cummax()[::-1]


def _verdicts(rows: pd.DataFrame, earlier: "pd.Series[int]", later: "pd.Series[int]") -> pd.DataFrame:
    """Judges the rows at those places. An earlier place of -1 stands for an absent row."""
    old, new = (rows.iloc[each.to_numpy(int)].set_axis(each.index) for each in (earlier, later))
    return status_verdicts(pd.concat([old[earlier >= 0], absent(new[earlier < 0])]).sort_index(), new)


def _removals(rows: pd.DataFrame, series: pd.DataFrame) -> pd.DataFrame:
    """Each is dated by the run after its last."""
    last = rows.drop_duplicates("series", keep="last")
    last = last[last["series"].map(series["ended"]) & (last["case_id"] != TOTAL)]
    following = rows["run"].searchsorted(last["run"], "right")
    return pd.DataFrame({"last": last.index, "first": following, "verdict": "removed", "stands": True, "note": ""})


def _table(found: list[pd.DataFrame], rows: pd.DataFrame, series: pd.DataFrame) -> pd.DataFrame:
    keys = ["last", "first", "verdict", "ratio", "before_us", "after_us", "stands", "note"]
    changes = pd.DataFrame([each for part in found for each in part.to_dict("records")], columns=keys)
    last, first = changes["last"].where(changes["last"] >= 0, changes["first"]), changes["first"]
    old, new = (rows.iloc[each.to_numpy(int)].reset_index(drop=True) for each in (last, first))
    changes = changes.assign(
        series=old["series"],
        run=new["run"],
        first_run=new["source"],
        started=new["started"],
        differences=np.where(old["series"] == new["series"], conditions.described(old, new), ""),
    )
    changes = changes.join(series[[*NAMES, "noise"]], on="series").sort_values(["run", "series"], ignore_index=True)
    kinds = dict.fromkeys(("ratio", "before_us", "after_us"), "float64") | {"stands": "bool"}
    return changes[[*COLUMNS, "series", "run"]].astype(kinds)
