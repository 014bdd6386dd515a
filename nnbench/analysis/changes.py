"""Before and after: a verdict for each row of two runs, and for each workload's total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnbench.analysis import labels
from nnbench.analysis.load import CASE, DEVICE, TARGET, Source, load, unfinished
from nnbench.analysis.matching import match
from nnbench.analysis.ratios import judge_times
from nnbench.analysis.totals import coverage_of, is_layer

_CONDITIONS = (
    *("host", "device", "driver", "nnbench_version", "config", "threads", "seed", "cache", "timer", "tolerance"),
    *("count", "variant", "settings", "tuned", "kernel_hash", "math", "result_warnings"),
)
_TOTAL = ["workload", "target", "apart"]
_NAMES = [*CASE, "point", "count", "target", *TARGET]
_TEXTS = ["scope", "case", "case_id", "point", "before_status", "after_status", "verdict", "note", "differences"]
_COLUMNS = [
    *("scope", *_NAMES, "before_status", "after_status", "before_us", "after_us", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "note", "detectable", "drift", "drift_limit", "differences", "coverage"),
]


@dataclass(frozen=True)
class Changes:
    rows: pd.DataFrame
    matched: int
    threshold: float
    differences: dict[str, list[tuple[object, object]]]
    """Each condition that differs within some pair, with its distinct values before and after."""
    unfinished: list[str]
    """A sentence for each of the two runs that was cut short."""


def changes(first: Source, second: Source, threshold: float, drift: float | None) -> Changes:
    before, after = load(first, "round_medians_us"), labels.labelled(load(second, "round_medians_us"))
    partners = match(before, after)
    paired = partners >= 0
    old, new = before.iloc[partners[paired]].set_axis(after.index[paired]), after[paired]
    named = labels.labelled(before) if len(new) < len(before) else before.assign(point="", target="")  # it is slow
    added, removed = after[~paired], named.drop(partners[paired])
    cases, totals = _pairs(old, new, threshold, drift)
    cases["differences"], differences = _differences(old, new)
    present = pd.concat([cases, _alone(added, "added", "after")]).sort_index()
    rows = pd.concat([present, _alone(removed, "removed", "before")]).assign(scope="case")
    rows = pd.concat([rows, *totals], ignore_index=True).reindex(columns=_COLUMNS)
    rows = rows.astype(dict.fromkeys(_TEXTS, object) | {"count": "Int64"}).fillna(dict.fromkeys(_TEXTS, ""))
    return Changes(rows, len(new), threshold, differences, unfinished(before) + unfinished(after))


def _pairs(
    old: pd.DataFrame, new: pd.DataFrame, threshold: float, drift: float | None
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    was, now = old["status"] == "ok", new["status"] == "ok"
    timed, once = (old["median_us"].notna() & new["median_us"].notna()), old["median_us"].fillna(new["median_us"])
    outcomes = [
        (was & ~now, "broken", _reasons(new)),
        (now & ~was, "fixed", "was " + old["status"]),
        (~now & (old["status"] == new["status"]), "same", "still " + new["status"]),
        (~now, "same", "was " + old["status"] + ", now " + new["status"]),
        (once.notna(), "unsure", "only one of the runs timed it; repeat the other without --check-only"),
    ]
    conditions, verdicts, notes = zip(*outcomes, strict=True)
    cases = new[_NAMES].assign(
        before_status=old["status"],
        after_status=new["status"],
        before_us=old["median_us"],
        after_us=new["median_us"],
        verdict=np.select(conditions, verdicts, "same"),
        note=np.select(conditions, notes, "checked, not timed"),
    )
    if not timed.any():
        return cases, []
    every = new.assign(apart=new["case_id"].mask(is_layer(new), ""))  # a model is a group of one, which has no total
    totalled = every.groupby(_TOTAL, sort=False)
    old, new, sizes = old[timed], every[timed], totalled["case"].transform("size")[timed]
    devices = new.groupby(DEVICE, sort=False).ngroup().to_numpy().astype(np.intp)
    groups = new.groupby(_TOTAL, sort=False).ngroup().to_numpy().astype(np.intp)
    pairs, sums = judge_times(old, new, devices, groups, threshold, drift)
    judged = pd.concat([cases[timed].drop(columns=pairs.columns, errors="ignore"), pairs.set_axis(new.index)], axis=1)

    first = np.unique(groups, return_index=True)[1][sums.index]
    totals = new.assign(host=new["hosts"]).iloc[first][["workload", "target", *TARGET]].set_axis(sums.index).join(sums)
    covered = zip(np.bincount(groups)[sums.index], sizes.iloc[first], strict=True)
    scopes = [f"{some:,} cases" if some == every else f"{some:,} of {every:,} cases" for some, every in covered]
    parts = (totalled.get_group(key) for key in new[_TOTAL].iloc[first].itertuples(index=False, name=None))
    shares = [coverage_of(part, timed[part.index]) for part in parts]
    totals = totals.assign(scope="total", point=scopes, coverage=shares)
    return pd.concat([judged, cases[~timed]]).sort_index(), [totals]


def _reasons(rows: pd.DataFrame) -> "pd.Series[str]":
    return (rows["status"] + ": " + rows["message"]).str.removesuffix(": ")


def _alone(rows: pd.DataFrame, verdict: str, side: str) -> pd.DataFrame:
    outcome = {f"{side}_status": rows["status"], f"{side}_us": rows["median_us"]}
    return rows[_NAMES].assign(**outcome, verdict=verdict, note=_reasons(rows).where(rows["status"] != "ok", ""))


def _differences(old: pd.DataFrame, new: pd.DataFrame) -> tuple[list[str], dict[str, list[tuple[object, object]]]]:
    names, values = np.full(len(new), "", dtype=object), {}
    for key in _CONDITIONS:
        a, b = old[key].to_numpy(), new[key].to_numpy()
        if key == "result_warnings":
            a, b = (np.where((side[key] == "") & (side["status"] == "ok"), "none", side[key]) for side in (old, new))
        differs = np.flatnonzero(a != b)
        for side in (a, b):  # a failed row has no timer, and that is no news
            differs = differs[pd.notna(side[differs]) & (side[differs].astype(object) != "")]
        if len(differs):
            names[differs] += f" {key}"
            values[key] = list(dict.fromkeys(zip(a[differs].tolist(), b[differs].tolist(), strict=True)))
    return [each.strip() for each in names], values
