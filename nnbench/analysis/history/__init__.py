"""Many runs in order: each row's timeline, and its lasting changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from nnbench.analysis import conditions
from nnbench.analysis.history.runs import Runs, read_runs
from nnbench.analysis.history.steps import Step, Timeline, find_steps
from nnbench.analysis.load import CASE, DEVICE, TARGET
from nnbench.analysis.noise import members
from nnbench.analysis.verdicts import REGRESSIONS

THRESHOLD = 2.0
"""Per cent."""
RECENT = "it is too recent to tell from a bad night; see whether it lasts"

NAMES = [*CASE, "point", "target", *TARGET]
COLUMNS = [*NAMES, "first_run", "started", "verdict", "ratio", "before_us", "after_us", "stands", "noise"]
COLUMNS += ["differences", "note"]


@dataclass(frozen=True)
class History:
    runs: Runs
    series: pd.DataFrame
    """The latest row of each series, with its `noise` and the ratio that is `detectable` in it."""
    timelines: list[Timeline]
    changes: pd.DataFrame
    """`COLUMNS`, with the numbers of the `series` and the `run`, in order of time."""
    passing_failures: int
    """Rows that failed in one run, and were ok in those on either side."""
    threshold: float

    @property
    def regressions(self) -> pd.DataFrame:
        return self.changes[self.changes["verdict"].isin(REGRESSIONS) & self.changes["stands"]]

    @property
    def fault(self) -> str:
        """Why a gate fails, or nothing if it passes."""
        counts = self.regressions["verdict"].value_counts()
        reasons = self.runs.unfinished or [f"{count:,} {verdict}" for verdict, count in counts.items()]
        return f"the gate fails: {', '.join(reasons)}" if reasons else ""


def history(paths: Sequence[str], threshold: float = THRESHOLD) -> History:
    return history_of(read_runs(paths), threshold)


def history_of(runs: Runs, threshold: float = THRESHOLD) -> History:
    rows, latest = runs.rows, runs.latest
    logs, ok = np.log(rows["median_us"].to_numpy()), (rows["status"] == "ok").to_numpy()
    every = members(rows["series"].to_numpy())
    timed = [each[~np.isnan(logs[each])] for each in every]
    devices = latest.groupby(DEVICE, sort=False).ngroup().to_numpy().astype(np.intp)
    timelines = find_steps([logs[each] for each in timed], devices, threshold)
    found, passing = list[dict[str, Any]](), 0
    for own, times, timeline in zip(every, timed, timelines, strict=True):
        found += [_slowdown(step) | {"last": times[step.at - 1], "first": times[step.at]} for step in timeline.steps]
        found += [change | {"last": own[at - 1], "first": own[at]} for at, change in _failures(ok[own])]
        passing += int((ok[own][:-2] & ~ok[own][1:-1] & ok[own][2:]).sum())
    series = latest.assign(
        noise=[np.expm1(each.noise) for each in timelines], detectable=[np.exp(each.detectable) for each in timelines]
    )
    return History(runs, series, timelines, _table(found, rows, series), passing, threshold)


def _slowdown(step: Step) -> dict[str, Any]:
    verdict = "unsure" if not step.lasting else "slower" if step.after > step.before else "faster"
    times = {
        "before_us": np.exp(step.before),
        "after_us": np.exp(step.after),
        "ratio": np.exp(step.after - step.before),
    }
    return times | {"verdict": verdict, "stands": step.stands, "note": "" if step.lasting else RECENT}


def _failures(ok: Sequence[bool] | np.ndarray[Any, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """A status lasts if two runs in a row have it, or the latest does. The first one is where the row starts."""
    starts, at = list[int](), 0
    for value, stretch in groupby(ok):
        length = len(list(stretch))
        if not starts or (value != ok[starts[-1]] and (length > 1 or at + length == len(ok))):
            starts.append(at)
        at += length
    for start in starts[1:]:
        yield start, {"verdict": "fixed" if ok[start] else "broken", "stands": start == starts[-1]}


def _table(found: list[dict[str, Any]], rows: pd.DataFrame, series: pd.DataFrame) -> pd.DataFrame:
    changes = pd.DataFrame(
        found, columns=["last", "first", "verdict", "ratio", "before_us", "after_us", "stands", "note"]
    )
    old, new = (rows.iloc[changes[key].to_numpy(int)].reset_index(drop=True) for key in ("last", "first"))
    failure = (new["status"] + ": " + new["message"]).str.removesuffix(": ").where(new["status"] != "ok")
    changes = changes.assign(
        series=new["series"],
        run=new["run"],
        first_run=new["source"],
        started=new["started"],
        differences=conditions.described(old, new),
        note=changes["note"].where(changes["note"].notna(), failure.where(failure.notna(), "was " + old["status"])),
    )
    changes = changes.join(series[[*NAMES, "noise"]], on="series").sort_values(["run", "series"], ignore_index=True)
    kinds = dict.fromkeys(("ratio", "before_us", "after_us"), "float64") | {"stands": "bool"}
    return changes[[*COLUMNS, "series", "run"]].astype(kinds)
