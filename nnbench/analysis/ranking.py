"""Targets side by side: who is fastest on each case of a workload, and in total."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nnbench.analysis.load import TARGET, unfinished
from nnbench.analysis.totals import TIMES, is_layer, totals_of
from nnbench.errors import InputError, shown, suggest
from nnbench.ops.coverage import ENOUGH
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
    coverage: float
    """As in `Totals`."""
    models: pd.DataFrame
    """As `totals`, for the runs of the whole model."""
    winner: str | None = None
    """The fastest by `deciding` of the targets with no failed row. An unfinished run has none."""
    level: list[str] = field(default_factory=list)
    """The other such targets whose intervals reach the winner's."""

    @property
    def deciding(self) -> pd.DataFrame:
        """A model's real latency outranks the sum of its layers."""
        return self.totals if self.models.empty else self.models

    @property
    def too_partial(self) -> bool:
        """Whether the totals say too little of their model to name a winner by."""
        return self.coverage < ENOUGH or bool((self.rows["work_unknown"] == 1).any())

    @property
    def total_winner(self) -> str | None:
        return self.winner if self.models.empty else None

    @property
    def layers(self) -> pd.DataFrame:
        return self.cases[is_layer(self.cases)]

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
    totals, covered, best, coverage = totals_of(rows, baseline)
    rows = rows.assign(
        speedup=reference[rows["number"]] / rows["median_us"],
        fastest=rows["median_us"] == times.min(axis=1).to_numpy()[rows["number"]],
        counted=covered[rows["number"]],
    )
    summed = rows["counted"] & rows["target"].isin(totals.index)
    failed = (~rows["status"].isin(PASSING)).groupby(rows["target"]).sum()
    geomean = np.exp(rows["speedup"][summed].map(np.log).groupby(rows["target"]).mean())
    whole = rows[~is_layer(rows) & rows["median_us"].notna()]
    first = whole[whole["number"] == whole["number"].min()]  # of a sweep over `math`, the first
    totals, models = (
        each.assign(
            speedup=each["median_us"].get(baseline, np.nan) / each["median_us"],
            geomean=geomean.reindex(each.index),
            failed=failed.reindex(each.index),
        )
        for each in (totals, first.set_index("target")[TIMES].sort_values("median_us"))
    )
    ranking = Ranking(workload, baseline, rows, totals, best, coverage, models)
    correct = ranking.deciding[ranking.deciding["failed"] == 0]
    if correct.empty or unfinished(rows) or (ranking.too_partial and models.empty):
        return ranking
    level = correct.index[1:][correct["ci_low_us"].iloc[1:] <= correct["ci_high_us"].iloc[0]]
    return replace(ranking, winner=correct.index[0], level=level.tolist())


def table(workloads: list[Ranking]) -> pd.DataFrame:
    parts = []
    for each in workloads:
        names = each.rows.assign(host=each.rows["hosts"]).drop_duplicates("target")[["workload", "target", *TARGET]]
        totals = names.join(each.totals, on="target", how="inner")
        best = pd.DataFrame({"workload": each.workload, "host": list(each.best), "median_us": list(each.best.values())})
        scopes = {
            "case": each.rows[[key for key in _COLUMNS if key in each.rows]].assign(in_total=each.rows["counted"]),
            "total": totals.assign(fastest=totals["target"] == each.total_winner, coverage=each.coverage),
            "geomean": totals[list(names)].assign(speedup=totals["geomean"]),
            "best": best.assign(speedup=each.baseline_us / best["median_us"], coverage=each.coverage),
        }
        parts += [part.assign(scope=scope, baseline=each.baseline) for scope, part in scopes.items() if len(part)]
    kinds = {"count": "Int64", "device_index": "Int64", "fastest": "boolean", "in_total": "boolean"}
    return pd.concat(parts, ignore_index=True).reindex(columns=[*_COLUMNS, "in_total", "coverage"]).astype(kinds)
