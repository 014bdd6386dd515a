"""Targets side by side: who is fastest on each case of a workload, and in total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnbench.analysis.load import TARGET
from nnbench.errors import InputError, shown, suggest
from nnbench.results.records import PASSING

_NAMES = ["workload", "case", "case_id", "point", "count", "target", *TARGET]
_COLUMNS = ["scope", *_NAMES, "status", "median_us", "ci_low_us", "ci_high_us", "baseline", "speedup", "fastest"]
_TIMES = ["median_us", "ci_low_us", "ci_high_us"]


@dataclass(frozen=True)
class Standing:
    workload: str
    baseline: str
    rows: pd.DataFrame
    """The workload's results, with `number` for the case, `speedup`, `fastest`, and `counted` if it is in totals."""
    totals: pd.DataFrame
    """By target, fastest first: the times, `speedup`, `geomean`, and how many of its rows `failed`."""
    best: dict[str, float]
    """By host: the total if each case took the fastest target there."""
    winner: str | None
    """The fastest in total of the targets with no failed row."""
    level: list[str]
    """The other such targets whose intervals reach the winner's."""

    @property
    def cases(self) -> pd.DataFrame:
        return self.rows.drop_duplicates("number").sort_values("number")

    @property
    def baseline_us(self) -> float:
        return float(self.totals["median_us"].get(self.baseline, np.nan))


def standings(rows: pd.DataFrame, baseline: str | None) -> list[Standing]:
    """`rows` are labelled. The baseline is by default the target that timed most of each workload."""
    candidates = rows["target"].unique().tolist() if baseline is None else _named(rows, baseline)
    return [_standing(str(name), part, candidates) for name, part in rows.groupby("workload", sort=False)]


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
        targets["host"].str.lower() == wanted.removeprefix("@"),
    ):
        if chosen.any():
            return targets["target"][chosen].tolist()
    raise InputError(f"--baseline {shown(baseline)} is not in the results; {suggest(wanted, targets['target'])}")


def _standing(workload: str, rows: pd.DataFrame, candidates: list[str]) -> Standing:
    rows = rows.assign(number=rows.groupby(["case", "case_id"], sort=False).ngroup())
    times = rows.pivot(index="number", columns="target", values="median_us")
    timed = times.count()
    baseline = max(candidates, key=lambda target: timed.get(target, -1))
    reference = times.reindex(columns=[baseline])[baseline].to_numpy()
    totalled = _totalled(times, baseline)
    counted = times[totalled].notna().all(axis=1).to_numpy() & bool(totalled)
    rows = rows.assign(
        speedup=reference[rows["number"]] / rows["median_us"],
        fastest=rows["median_us"] == times.min(axis=1).to_numpy()[rows["number"]],
        counted=counted[rows["number"]],
    )

    # Files that share a workload may disagree on a count, and every target must be weighed alike.
    weighted = rows[_TIMES].mul(rows.groupby("number")["count"].transform("first"), axis=0)
    summed = rows["counted"] & rows["target"].isin(totalled)
    totals = weighted[summed].groupby(rows["target"]).sum(min_count=1).sort_values("median_us")
    totals = totals.assign(
        speedup=totals["median_us"].get(baseline, np.nan) / totals["median_us"],
        geomean=np.exp(rows["speedup"][summed].map(np.log).groupby(rows["target"]).mean()),
        failed=(~rows["status"].isin(PASSING)).groupby(rows["target"]).sum().reindex(totals.index),
    )
    least = weighted["median_us"][rows["counted"]].groupby([rows["host"], rows["number"]]).min().dropna()
    best = {str(host): part.sum() for host, part in least.groupby(level=0) if len(part) == counted.sum()}

    correct = totals[totals["failed"] == 0]
    if correct.empty:
        return Standing(workload, baseline, rows, totals, best, None, [])
    level = correct.index[1:][correct["ci_low_us"].iloc[1:] <= correct["ci_high_us"].iloc[0]]
    return Standing(workload, baseline, rows, totals, best, correct.index[0], level.tolist())


def _totalled(times: pd.DataFrame, baseline: str) -> list[str]:
    """Totals cover the cases that all of these timed, so a target that timed few stays out, the baseline aside."""
    timed = times.count()
    order = sorted(timed.index, key=lambda target: (target != baseline, -timed[target]))
    chosen: list[str] = []
    common = np.ones(len(times), bool)
    for target in order:
        shared = common & times[target].notna().to_numpy()
        if shared.any() and (target == baseline or 2 * timed[target] > timed.max()):
            chosen, common = [*chosen, target], shared
    return chosen


def table(workloads: list[Standing]) -> pd.DataFrame:
    parts = []
    for each in workloads:
        names = each.rows.drop_duplicates("target")[["workload", "target", *TARGET]]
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
