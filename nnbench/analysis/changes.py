"""Before and after: a verdict for each row of two runs, and for each workload's total."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nnbench.analysis import conditions, labels
from nnbench.analysis.load import CASE, DEVICE, TARGET, Source, load, unfinished
from nnbench.analysis.matching import match
from nnbench.analysis.pairs import took_turns
from nnbench.analysis.ratios import judge_times
from nnbench.analysis.settings import settings_of
from nnbench.analysis.totals import coverage_of, is_layer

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
    differences: dict[str, list[str]]
    """Each condition that differs within some pair, with its distinct values before and after."""
    unfinished: list[str]
    """A sentence for each of the two runs that was cut short."""
    paired: bool
    """Whether the runs took turns."""


def changes(first: Source, second: Source, threshold: float, drift: float | None) -> Changes:
    return between(load(first, "round_medians_us"), load(second, "round_medians_us"), threshold, drift)


def between(before: pd.DataFrame, after: pd.DataFrame, threshold: float, drift: float | None) -> Changes:
    """Of rows as `load` returns them."""
    after, paired = labels.labelled(after), took_turns(before, after)
    partners = match(before, after, paired)
    matched = partners >= 0
    old, new = before.iloc[partners[matched]].set_axis(after.index[matched]), after[matched]
    named = labels.labelled(before) if len(new) < len(before) else before.assign(point="", target="")  # it is slow
    added, removed = after[~matched], named.drop(partners[matched])
    cases, totals = _pairs(old, new, threshold, drift, paired)
    cases["differences"], differences = conditions.differences(old, new)
    present = pd.concat([cases, _alone(added, "added", "after")]).sort_index()
    rows = pd.concat([present, _alone(removed, "removed", "before")]).assign(scope="case")
    rows = pd.concat([rows, *totals], ignore_index=True).reindex(columns=_COLUMNS)
    rows = rows.astype(dict.fromkeys(_TEXTS, object) | {"count": "Int64"}).fillna(dict.fromkeys(_TEXTS, ""))
    return Changes(rows, len(new), threshold, differences, unfinished(before) + unfinished(after), paired)


def _pairs(
    old: pd.DataFrame, new: pd.DataFrame, threshold: float, drift: float | None, paired: bool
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
    tests, verdicts, notes = zip(*outcomes, strict=True)
    cases = new[_NAMES].assign(
        before_status=old["status"],
        after_status=new["status"],
        before_us=old["median_us"],
        after_us=new["median_us"],
        verdict=np.select(tests, verdicts, "same"),
        note=np.select(tests, notes, "checked, not timed"),
    )
    if not timed.any():
        return cases, []
    totals = list(_totals(new, timed))
    old, new, place = old[timed], new[timed], (timed.cumsum() - 1).to_dict()
    devices = new.groupby(DEVICE, sort=False).ngroup().to_numpy().astype(np.intp)
    summed = [np.array([place[row] for row in rows], np.intp) for _, rows in totals]
    pairs, sums = judge_times(old, new, devices, summed, threshold, drift, paired)
    judged = pd.concat([cases[timed].drop(columns=pairs.columns, errors="ignore"), pairs.set_axis(new.index)], axis=1)
    named = [pd.DataFrame([names for names, _ in totals]).join(sums)] if totals else []
    return pd.concat([judged, cases[~timed]]).sort_index(), named


def _totals(rows: pd.DataFrame, timed: "pd.Series[bool]") -> Iterator[tuple[dict[Any, Any], "pd.Index[int]"]]:
    """Each with the timed rows that it sums. One row alone has no total."""
    layers = rows[is_layer(rows)].assign(host=rows["hosts"], timed=timed)
    for _, workload in layers.groupby("workload", sort=False):
        for setting, own in (settings_of(workload) or {"": np.ones(len(workload), bool)}).items():
            for _, part in workload[own].groupby("target", sort=False):
                if len(summed := part.index[part["timed"]]) > 1:
                    scope = f"{len(summed):,} of " * (len(summed) < len(part)) + f"{len(part):,} cases"
                    names = part.loc[summed[0], ["workload", "target", *TARGET]].to_dict()
                    point = f"{scope} with {setting}" if setting else scope
                    yield (
                        names | {"scope": "total", "point": point, "coverage": coverage_of(part, part["timed"])},
                        summed,
                    )


def _reasons(rows: pd.DataFrame) -> "pd.Series[str]":
    return (rows["status"] + ": " + rows["message"]).str.removesuffix(": ")


def _alone(rows: pd.DataFrame, verdict: str, side: str) -> pd.DataFrame:
    outcome = {f"{side}_status": rows["status"], f"{side}_us": rows["median_us"]}
    return rows[_NAMES].assign(**outcome, verdict=verdict, note=_reasons(rows).where(rows["status"] != "ok", ""))
