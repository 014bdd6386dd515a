"""Decides what a report is of: backends side by side, a run before and one after, or a history."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from nnbench.analysis import labels
from nnbench.analysis.changes import Changes, between
from nnbench.analysis.history import History, history
from nnbench.analysis.load import CASE, TARGET, load, load_many
from nnbench.analysis.order import distinct, in_order, names_of
from nnbench.analysis.verdicts import THRESHOLD_PERCENT

_ROW = [*CASE, *TARGET]
_IDENTITY = {*_ROW, "format", "started", "device_kind", "count", "status", "median_us", "run_id", "paired_with"}


class Report(NamedTuple):
    """It has `changes` if rows were run twice, and a `history` if they were run more often."""

    rows: pd.DataFrame
    """The latest of each row, labelled."""
    changes: Changes | None = None
    sides: Sequence[pd.DataFrame] = ()
    """The rows before and after, which `changes` compares."""
    history: History | None = None
    notes: Sequence[str] = ()


def gather(paths: Sequence[str]) -> Report:
    if len(paths := distinct(paths)) == 1:
        return Report(_latest(_loaded(paths)))
    identities = load_many(paths, _IDENTITY)
    paths, notes = in_order(identities, paths)
    before, after, most = _repeats(identities.sort_values("source", key=lambda own: own.map(paths.index)))
    if most > 2 or set(before) & set(after):
        runs = [path for path in paths if path in (*before, *after)]
        return of_history(history(runs), [path for path in paths if path not in runs])
    rows = _loaded(paths)
    if not before:
        return Report(_latest(rows))
    old, new = (rows[rows["path"].isin(side)].reset_index(drop=True) for side in (before, after))
    return Report(_latest(rows), between(old, new, THRESHOLD_PERCENT, None), (old, new), notes=notes)


def of_history(found: History, others: Sequence[str] = ()) -> Report:
    """Only some runs are read again: the last of each row, and the last that had the most cases of each workload."""
    sizes = found.runs.rows.groupby(["workload", "run"])["case_id"].nunique().sort_values(kind="stable")
    runs = {*found.series["run"], *sizes.reset_index().drop_duplicates("workload", keep="last")["run"]}
    paths = [path for run, path in enumerate(found.runs.paths.values()) if run in runs]
    return Report(_latest(_loaded([*paths, *others])), history=found)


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


def _latest(rows: pd.DataFrame) -> pd.DataFrame:
    """Each row as it last ran, labelled. The files are in order.

    Runs of one workload at two batch sizes have two totals, each named after its first file.
    """
    parts = []
    for workload, part in rows.assign(repeated=rows.duplicated(_ROW, keep="last")).groupby("workload", sort=False):
        groups = [part[part["source"].isin(sources)].drop_duplicates(_ROW, keep="last") for sources in _alike(part)]
        groups = [own for own in groups if not own["repeated"].all()]
        for own in groups:
            first = own["source"].iloc[0].removesuffix(".csv")
            parts.append(own.assign(workload=f"{workload} ({first})") if len(groups) > 1 else own)
    return labels.labelled(pd.concat(parts).sort_index().reset_index(drop=True))


def _alike(rows: pd.DataFrame) -> list[list[str]]:
    """Groups of one workload's files. The first of each has all the cases of the others, and is of the same model."""
    cases = {
        str(source): set(zip(own["case_id"], own["work_share"].fillna(0), strict=True))
        for source, own in rows.groupby("source", sort=False)
    }
    groups: list[list[str]] = []
    for source in sorted(cases, key=lambda source: len(cases[source]))[::-1]:
        if wider := [group for group in groups if cases[source] <= cases[group[0]]]:
            wider[0].append(source)
        else:
            groups.append([source])
    return groups
