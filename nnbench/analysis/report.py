"""Decides what a report is of: backends side by side, a run before and one after, or a history."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nnbench.analysis import labels
from nnbench.analysis.changes import Changes, between
from nnbench.analysis.history import History, history
from nnbench.analysis.history.runs import names_of
from nnbench.analysis.load import CASE, TARGET, load, load_many
from nnbench.analysis.verdicts import THRESHOLD

_IDENTITY = {*CASE, *TARGET, "format", "device_kind", "count", "status", "median_us", "run_id", "paired_with"}


class Report(NamedTuple):
    rows: pd.DataFrame
    """The latest of each row, labelled."""
    changes: Changes | None = None
    """If rows were run twice."""
    earlier: pd.DataFrame | None = None
    """The rows that `changes` starts from."""
    history: History | None = None
    """If they were run more often."""


def gather(paths: Sequence[str]) -> Report:
    paths = list({Path(path).resolve(): path for path in paths}.values())
    if len(paths) == 1:
        return Report(_side_by_side(_loaded(paths)))
    before, after, most = _repeats(load_many(paths, _IDENTITY))
    if most > 2 or set(before) & set(after):
        runs = [path for path in paths if path in (*before, *after)]
        return of_history(history(runs), [path for path in paths if path not in runs])
    rows = _loaded(paths)
    old, new = (rows[rows["path"].isin(side)].reset_index(drop=True) for side in (before, after))
    latest = _side_by_side(rows[~rows["path"].isin(before)].reset_index(drop=True))
    return Report(latest, between(old, new, THRESHOLD, None), old) if before else Report(latest)


def of_history(found: History, others: Sequence[str] = ()) -> Report:
    """Each workload is shown on each target as it last ran there."""
    series, keys = found.series, ["path", *CASE, *TARGET]
    last = series[series["run"] == series.groupby(["workload", "target"])["run"].transform("max")]
    rows = _loaded([*last["source"].unique(), *others])
    wanted = pd.MultiIndex.from_frame(rows[keys]).isin(last.assign(path=last["source"])[keys].to_numpy().tolist())
    return Report(_side_by_side(rows[wanted | rows["path"].isin(others)].reset_index(drop=True)), history=found)


def _repeats(rows: pd.DataFrame) -> tuple[list[str], list[str], int]:
    """The files with a row that a later one repeats, those that repeat one, and the most that have one row.

    Between two runs a driver may rename its device, or CI may change its host. If both differ, it is another machine.
    """
    rows, before, after, most = rows.assign(turns=rows[["run_id", "paired_with"]].max(axis=1)), [], [], 1
    code = [*CASE, "backend", "implementation"]
    for own, keys in (
        (rows, [*code, "device"]),
        (rows, [*code, "host", "device_kind"]),
        (rows[rows["paired_with"] != ""], ["turns"]),
    ):
        own = own.drop_duplicates(["source", *keys])
        before += own["source"][own.duplicated(keys, keep="last")].unique().tolist()
        after += own["source"][own.duplicated(keys)].unique().tolist()
        most = max(most, own.groupby(keys).size().to_numpy().max(initial=0))
    return before, after, most


def _loaded(paths: Sequence[str]) -> pd.DataFrame:
    rows = pd.concat([load(path, details=True) for path in paths], ignore_index=True)
    return rows.assign(path=rows["source"], source=rows["source"].map(names_of(paths)))


def _side_by_side(rows: pd.DataFrame) -> pd.DataFrame:
    """Runs of one workload at two batch sizes have two totals, each named after its first file."""
    rows = rows.copy()
    for workload, part in rows.groupby("workload"):
        groups: list[tuple[set[str], list[str]]] = []
        for source, own in part.groupby("source", sort=False):
            ids = set(own["case_id"])
            if alike := [sources for cases, sources in groups if ids <= cases or cases <= ids]:
                alike[0].append(str(source))
            else:
                groups.append((ids, [str(source)]))
        for _, sources in groups if len(groups) > 1 else ():
            name = f"{workload} ({sources[0].removesuffix('.csv')})"
            rows.loc[part.index[part["source"].isin(sources)], "workload"] = name
    return labels.labelled(rows)
