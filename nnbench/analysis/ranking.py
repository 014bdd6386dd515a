"""Targets side by side: who is fastest on each case of a workload, and in total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnbench.analysis.load import TARGET, unfinished
from nnbench.analysis.totals import totals_of
from nnbench.errors import InputError, shown, suggest
from nnbench.results.records import PASSING

_NAMES = ["workload", "case", "case_id", "point", "count", "target", *TARGET]
_COLUMNS = ["scope", *_NAMES, "status", "median_us", "ci_low_us", "ci_high_us", "baseline", "speedup", "fastest"]


@dataclass(frozen=True)
class Ranking:
    workload: str
    baseline: str
    rows: pd.DataFrame
    """The workload's results, with `number` for the case, `speedup`, `fastest`, and `counted` if it is in totals."""
    totals: pd.DataFrame
    """By target, fastest first: the times, `speedup`, `geomean`, and how many of its rows `failed`."""
    best: dict[str, float]
    """As in `Totals`."""
    winner: str | None
    """The fastest in total of the targets with no failed row. An unfinished run has none."""
    level: list[str]
    """The other such targets whose intervals reach the winner's."""

    @property
    def cases(self) -> pd.DataFrame:
        return self.rows.drop_duplicates("number").sort_values("number")

    @property
    def baseline_us(self) -> float:
        return float(self.totals["median_us"].get(self.baseline, np.nan))


def rankings(rows: pd.DataFrame, baseline: str | None) -> list[Ranking]:
    """`rows` are labelled. The baseline is by default the target that timed most of each workload."""
    candidates = rows["target"].unique().tolist() if baseline is None else _named(rows, baseline)
    return [_ranking(str(name), part, candidates) for name, part in rows.groupby("workload", sort=False)]


def _named(rows: pd.DataFrame, baseline: str) -> list[str]:
    targets, wanted = rows.drop_duplicates("target"), baseline.strip().lower()
    backend, _, device = wanted.partition(":")
    own = (targets["backend"] == backend) & (
        targets["device_index"] == int(device)
        if device.isdecimal()
        else targets["device"].str.lower().str.contains(device, regex=False)
    )
    for chosen in (
        targets["target"].str.lower() == wanted,
        own & (targets["implementation"] == "builtin"),
        own,
        targets["implementation"].str.lower() == wanted,
        targets["hosts"].str.lower() == wanted.removeprefix("@"),
        targets["target"].isin(rows["target"][rows["host"].str.lower() == wanted.removeprefix("@")]),
    ):
        if chosen.any():
            return targets["target"][chosen].tolist()
    raise InputError(f"--baseline {shown(baseline)} is not in the results; {suggest(wanted, targets['target'])}")


def _ranking(workload: str, rows: pd.DataFrame, candidates: list[str]) -> Ranking:
    rows = rows.assign(number=rows.groupby(["case", "case_id"], sort=False).ngroup())
    times = rows.pivot(index="number", columns="target", values="median_us")
    timed = times.count()
    baseline = max(candidates, key=lambda target: timed.get(target, -1))
    reference = times.reindex(columns=[baseline])[baseline].to_numpy()
    totals, covered, best = totals_of(rows, baseline)
    rows = rows.assign(
        speedup=reference[rows["number"]] / rows["median_us"],
        fastest=rows["median_us"] == times.min(axis=1).to_numpy()[rows["number"]],
        counted=covered[rows["number"]],
    )
    summed = rows["counted"] & rows["target"].isin(totals.index)
    totals = totals.assign(
        speedup=totals["median_us"].get(baseline, np.nan) / totals["median_us"],
        geomean=np.exp(rows["speedup"][summed].map(np.log).groupby(rows["target"]).mean()),
        failed=(~rows["status"].isin(PASSING)).groupby(rows["target"]).sum().reindex(totals.index),
    )

    correct = totals[totals["failed"] == 0]
    if correct.empty or unfinished(rows):
        return Ranking(workload, baseline, rows, totals, best, None, [])
    level = correct.index[1:][correct["ci_low_us"].iloc[1:] <= correct["ci_high_us"].iloc[0]]
    return Ranking(workload, baseline, rows, totals, best, correct.index[0], level.tolist())


def table(workloads: list[Ranking]) -> pd.DataFrame:
    parts = []
    for each in workloads:
        names = each.rows.assign(host=each.rows["hosts"]).drop_duplicates("target")[["workload", "target", *TARGET]]
        totals = names.join(each.totals, on="target", how="inner")
        best = pd.DataFrame({"workload": each.workload, "host": list(each.best), "median_us": list(each.best.values())})
        scopes = {
            "case": each.rows[[key for key in _COLUMNS if key in each.rows]].assign(in_total=each.rows["counted"]),
            "total": totals.assign(fastest=totals["target"] == each.winner),
            "geomean": totals[list(names)].assign(speedup=totals["geomean"]),
            "best": best.assign(speedup=each.baseline_us / best["median_us"]),
        }
        parts += [part.assign(scope=scope, baseline=each.baseline) for scope, part in scopes.items() if len(part)]
    kinds = {"count": "Int64", "device_index": "Int64", "fastest": "boolean", "in_total": "boolean"}
    return pd.concat(parts, ignore_index=True).reindex(columns=[*_COLUMNS, "in_total"]).astype(kinds)
