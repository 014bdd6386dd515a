"""Before and after: a verdict for each row of two runs, and for each workload's total."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from nnbench.analysis import conditions, labels
from nnbench.analysis.load import CASE, DEVICE, TARGET, Source, is_timed, load, unfinished
from nnbench.analysis.matching import match
from nnbench.analysis.rounds import judge_times, took_turns
from nnbench.analysis.settings import settings_of
from nnbench.analysis.totals import coverage_of, is_layer, model_changed
from nnbench.analysis.verdicts import absent, status_verdicts

_NAMES = [*CASE, "point", "count", "target", *TARGET]
_TEXTS = ["scope", "case", "case_id", "point", "before_status", "after_status", "verdict", "note", "differences"]
_TEXTS += ["incomparable"]
_COLUMNS = [
    *("scope", *_NAMES, "before_status", "after_status", "before_us", "after_us", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "note", "detectable", "drift", "drift_limit", "differences", "coverage"),
    *("work_unknown", "ruled_out", "incomparable"),
]


@dataclass(frozen=True)
class Changes:
    rows: pd.DataFrame
    threshold: float
    differences: dict[str, list[str]]
    """Each condition that differs within some pair, with its distinct values before and after."""
    unfinished: list[str]
    """It has a sentence for each run that was cut short."""
    method: Literal["compare", "ab", "history"]
    """With `ab`, the runs took turns."""

    @property
    def matched(self) -> int:
        return int(((self.rows["before_status"] != "") & (self.rows["after_status"] != "")).sum())


class Total(NamedTuple):
    names: dict[Any, Any]
    rows: "pd.Index[int]"
    """These are the rows that it sums. A row that is in one run only counts on that side."""


def changes(first: Source, second: Source, threshold: float, drift: float | None) -> Changes:
    return between(load(first, "round_medians_us"), load(second, "round_medians_us"), threshold, drift)


def between(before: pd.DataFrame, after: pd.DataFrame, threshold: float, drift: float | None) -> Changes:
    """Compares rows as `load` returns them."""
    after, paired = labels.labelled(after), took_turns(before, after)
    partners = match(before, after, paired)
    matched = partners >= 0
    old = before.iloc[partners[matched]].set_axis(after.index[matched])
    differing, differences = conditions.differences(old, after[matched])
    if not matched.all():
        old = pd.concat([old, absent(after[~matched])]).sort_index()
    new = after
    if len(gone := np.setdiff1d(before.index, partners)):
        named = labels.labelled(before)  # it is slow
        # A workload or a target may go by another name in the later run.
        for key in ("workload", "target"):
            renamed = dict(zip(named[key].iloc[partners[matched]], after[key][matched], strict=True))
            named[key] = named[key].replace(renamed)
        old, new = (
            pd.concat(sides, ignore_index=True) for sides in ((old, named.loc[gone]), (new, absent(named.loc[gone])))
        )
    rows = judge(old, new, threshold, drift, paired, list(_totals(old, new)))
    rows.loc[after.index[matched], "differences"] = differing
    return Changes(rows, threshold, differences, unfinished(before) + unfinished(after), "ab" if paired else "compare")


def judge(
    old: pd.DataFrame,
    new: pd.DataFrame,
    threshold: float,
    drift: float | None = None,
    paired: bool = False,
    totals: Sequence[Total] = (),
) -> pd.DataFrame:
    """A row for each pair, then one for each total. `new` is labelled, and either side of a pair may be `absent`."""
    timed, once = is_timed(old) & is_timed(new), is_timed(old) ^ is_timed(new)
    cases, sums = new[_NAMES].assign(scope="case", verdict=np.where(once, "unsure", "same")), list[pd.DataFrame]()
    cases["note"] = np.where(once, "only one of the runs timed it", "checked, not timed")
    if (measured := timed | new.index.isin(np.concatenate([[], *(total.rows for total in totals)]))).any():
        # A row of one run stands in for its own partner, with no weight on that side.
        first, second = (
            one[measured] if measured.equals(timed) else _with_weightless_stand_ins(one[measured], other[measured])
            for one, other in ((old, new), (new, old))
        )
        devices = second.groupby(DEVICE, sort=False).ngroup().to_numpy().astype(np.intp)
        summed = [second.index.get_indexer(total.rows) for total in totals]
        pairs, summary = judge_times(first, second, devices, summed, threshold, drift, paired)
        pairs = pairs.set_axis(second.index)[timed[measured]]
        cases = pd.concat([cases[timed].drop(columns=["verdict", "note"]).join(pairs), cases[~timed]]).sort_index()
        sums = [pd.DataFrame([total.names for total in totals]).join(summary)] * bool(totals)
    decided = status_verdicts(old, new).query("verdict != ''")
    cases.loc[decided.index, ["verdict", "note"]] = decided
    cases = cases.assign(before_status=old["status"], after_status=new["status"], before_us=old["median_us"])
    cases = cases.assign(after_us=new["median_us"], incomparable=conditions.incomparable(old, new))
    rows = pd.concat([cases, *sums], ignore_index=True).reindex(columns=_COLUMNS)
    kinds = dict.fromkeys(_TEXTS, object) | {"count": "Int64", "work_unknown": "boolean"}
    return rows.astype(kinds).fillna(dict.fromkeys(_TEXTS, ""))


def _with_weightless_stand_ins(side: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([side[is_timed(side)], other[~is_timed(side)].assign(count=0)]).sort_index()


def _totals(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[Total]:
    """Each covers the layers that both runs timed, and those that a model has gained or lost.

    One row alone has no total, unless its count changed.
    """
    was, now = is_timed(old), is_timed(new)
    layers = new[is_layer(new)].assign(host=new["hosts"])
    for _, workload in layers.groupby("workload", sort=False):
        sides = [side[side["status"] != ""] for side in (old.loc[workload.index], workload)]
        before, after = (
            {name: side.index[own] for name, own in settings_of(side).items()} or {"": side.index} for side in sides
        )
        changed = before.keys() == after.keys() and model_changed(pd.concat(sides, keys=(0, 1), names=["run"]))
        for setting, own in after.items():
            own = own.union(before[setting]) if changed else own
            for _, part in workload.loc[own].groupby("target", sort=False):
                lost, gained = part["status"] == "", old["status"][part.index] == ""
                timed = (was[part.index] | (gained & changed)) & (now[part.index] | (lost & changed))
                recounted = (old["count"][part.index] != part["count"])[timed].any()
                if (timed & ~lost).any() and (timed & ~gained).any() and (timed.sum() > 1 or recounted):
                    yield Total(_total_names(part[~lost], timed[~lost], setting), part.index[timed])


def _total_names(rows: pd.DataFrame, summed: "pd.Series[bool]", setting: str) -> dict[Any, Any]:
    scope = f"{summed.sum():,} of " * (not summed.all()) + f"{len(rows):,} case" + "s" * (len(rows) > 1)
    return rows[["workload", "target", *TARGET]][summed].iloc[0].to_dict() | {
        "scope": "total",
        "point": f"{scope} with {setting}" if setting else scope,
        "coverage": coverage_of(rows, summed),
        "work_unknown": rows["work_unknown"].max(),
    }
