"""Reads many runs, puts them in order, and follows each row from one to the next."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nnbench.analysis import conditions
from nnbench.analysis.history.folder import is_latest, list_runs
from nnbench.analysis.labels import labelled
from nnbench.analysis.load import CASE, TARGET, is_timed, load_many, unfinished
from nnbench.analysis.matching import MATCHED_BY, match, roles
from nnbench.analysis.order import distinct, in_order, names_of, start_times
from nnbench.analysis.totals import is_layer, model_changed, with_targets
from nnbench.support.errors import InputError

TOTAL = "total"
"""The name, and the `case_id`, of a series that sums a workload's layers."""
_NEEDED = {*MATCHED_BY, *conditions.KEYS, "status", "message", "median_us", "warnings", "format", "run_id", "started"}
_NEEDED |= {"round_medians_us", "run_cases", "run_finished", "coverage", "work_share", "work_unknown"}
_NEEDED |= {"run_rows", "launch_count", "round_launch_us"}
_OVERDUE = 0.9
"""A row is overdue after this share of the usual time between its runs."""


class Runs(NamedTuple):
    rows: pd.DataFrame
    """In order of their `run`, which counts from 0. A `series` is one case on one target, through the runs."""
    latest: pd.DataFrame
    """By series, its last row, labelled, and whether it has `ended`."""
    paths: dict[str, str]
    """The runs' files are in order, under their names."""
    notes: list[str]
    unfinished: list[str]
    """A sentence for each of the latest runs that was cut short."""


def read_runs(paths: Sequence[str]) -> Runs:
    listing = list_runs(paths)
    if len(files := distinct(listing.results)) < 2:
        raise InputError("a history needs several runs; give their CSV files, or the folder that holds them")
    rows = load_many(files, _NEEDED)
    files, notes = in_order(rows, files)
    rows["run"] = rows["source"].map({file: number for number, file in enumerate(files)})
    rows = pd.concat([rows, *_totals(rows)]).sort_values("run", kind="stable", ignore_index=True)
    rows["series"] = _followed(rows)
    latest = _labelled(rows.drop_duplicates("series", keep="last").set_index("series").sort_index())
    latest["ended"] = _ended(rows, latest)
    faults, left_out = unfinished(latest[~latest["ended"]]), list(listing.others)
    for path, started in listing.aborted.items():
        if is_latest(path, started, files, rows["started"].iloc[-1]):
            faults.append(f"{path} is all that the latest run left. To finish it, repeat its command with --resume")
        else:
            left_out.append(path)
    notes += [f"{path} is left out, since it is not a CSV with results of `nnbench run`." for path in left_out]
    names = names_of(files)
    rows["source"] = rows["source"].map(names)
    return Runs(rows, latest, {name: file for file, name in names.items()}, notes, faults)


def _totals(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """A workload can slow down while none of its layers does, if it gains layers or their counts rise."""
    timed = is_timed(rows)
    ever = timed.groupby([rows[key] for key in (*CASE, "backend", "implementation")]).transform("any")
    for _, layers in rows[is_layer(rows) & ever & (rows["unfinished"] == "")].groupby("workload", sort=False):
        if not model_changed(layers.set_index("run")):
            if (layers.groupby(CASE)["count"].nunique() == 1).all():
                continue
            ends = (set(layers["case_id"][layers["run"] == run]) for run in layers["run"].agg(["min", "max"]))
            layers = layers[layers["case_id"].isin(set.intersection(*ends))]
        layers = with_targets(layers).assign(host=lambda own: own["hosts"]).drop(columns=["hosts", "target"])
        costs = (layers["median_us"] * layers["count"]).where(timed, np.inf)
        totals = layers.assign(median_us=costs.groupby([layers[key] for key in ("run", *TARGET)]).transform("sum"))
        totals = totals[np.isfinite(totals["median_us"])].drop_duplicates(["run", *TARGET])
        blank = dict.fromkeys(("op", "round_medians_us", "warnings", "variant", "settings", "kernel_hash"), "")
        yield totals.assign(case=TOTAL, case_id=TOTAL, count=1, **blank)


def _followed(rows: pd.DataFrame) -> "pd.Series[int]":
    """A row that appears goes on from one that has gone for good, if `compare` would pair them.

    A row that only stood in for another for a while, as a fallback driver does, belongs to that one's series.
    """
    names = rows[["workload", "case", *TARGET]].assign(role=roles(rows))
    kinds = names.groupby(list(names), sort=False).ngroup()
    keys = kinds.groupby([kinds, kinds.groupby([kinds, rows["run"]]).cumcount()], sort=False).ngroup()
    firsts = rows[[*MATCHED_BY, "run"]][~keys.duplicated()].reset_index(drop=True)
    ends, series = rows["run"].groupby(keys).max().to_numpy(), np.arange(len(firsts))
    open_ended, runs = np.ones(len(firsts), bool), rows["run"].to_numpy()
    for run, new in firsts.groupby("run"):
        if len(gone := firsts[open_ended & (ends < run)]):
            partners = match(gone, new)
            continued = gone.index[partners[partners >= 0]]
            series[new.index[partners >= 0]], open_ended[continued] = series[continued], False
    own = series[keys]
    spans = rows["run"].groupby(own).agg(["min", "max"])
    for (start, end), brief in spans[(spans["min"] > 0) & (spans["max"] < runs[-1])].groupby(["min", "max"]):
        away = np.intersect1d(own[runs < start], own[runs > end])
        if len(away := np.setdiff1d(away, own[(start <= runs) & (runs <= end)])):
            partners = match(firsts.loc[away], firsts.loc[brief.index])
            merged = dict(zip(brief.index[partners >= 0], away[partners[partners >= 0]], strict=True))
            own = pd.Series(own).replace(merged).to_numpy()
    return pd.Series(pd.factorize(own)[0], rows.index)


def _ended(rows: pd.DataFrame, latest: pd.DataFrame) -> "pd.Series[bool]":
    """A night may have a file for each workload or machine, so a row need not be in the last file of all.

    It has ended if a row from its last file has run again without it, or if it is overdue.
    """
    seen_until = rows["series"].map(latest["run"]).groupby(rows["run"]).max()
    starts = start_times(rows.drop_duplicates("run"))
    clock = (starts - starts.min()).dt.total_seconds().to_numpy()
    clock = clock if np.isfinite(clock).all() and clock[-1] > 0 else np.arange(len(clock), dtype=float)
    gaps = pd.Series(clock[rows["run"]]).groupby(rows["series"]).diff()
    usual = gaps.groupby(rows["series"]).median().fillna(gaps.mean())
    waited = clock[-1] - clock[latest["run"]]
    overdue: pd.Series[bool] = (_OVERDUE * usual <= waited) & (waited > 0)
    return overdue | (latest["run"].map(seen_until) > latest["run"])


def _labelled(latest: pd.DataFrame) -> pd.DataFrame:
    """Only the files that end a series are read for their parameters."""
    described = labelled(load_many(latest["source"].unique().tolist()).drop_duplicates(CASE))
    return with_targets(latest).join(described.set_index(CASE)["point"], on=CASE).fillna({"point": ""})
