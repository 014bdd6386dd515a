"""Targets side by side: who is fastest on each case of a workload, and in total."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.analysis.load import TARGET, unfinished
from nnbench.analysis.settings import settings_of
from nnbench.analysis.totals import TIMES, coverage_unknown, is_layer, totals_of
from nnbench.stats.pairs import clearly_ahead
from nnbench.support.errors import InputError, shown, suggest

_NAMES = ["workload", "case", "case_id", "point", "count", "target", *TARGET]
_COLUMNS = ["scope", *_NAMES, "status", "median_us", "ci_low_us", "ci_high_us", "baseline", "speedup", "fastest"]
_COLUMNS += ["in_total", "coverage", "clearly_fastest", "work_unknown"]
_TURNS = ["op", "run_id", "case_id", "round_medians_us"]
_MODEL = [""]
"""The scope of a whole model's time. No layer has that name."""
_UNSEEN_NOISE = 0.1
"""One round's interval says nothing of the next process, so its time is taken to be this uncertain at least."""


@dataclass(frozen=True)
class Ranking:
    workload: str
    baseline: str
    rows: pd.DataFrame
    """The workload's results, with `number` for the case, `speedup`, `fastest`, `clearly_fastest` and `counted`."""
    totals: pd.DataFrame
    """By target, fastest first: the times, `speedup`, `geomean`, how many of its rows `failed`, and a `status`.

    A row that ran and is not correct counts as failed. The status is `unchecked` if such a time is part of the sum.
    """
    best: dict[str, float]
    """By `hosts`, it has the total if each case took the fastest correct target there."""
    coverage: float
    """The totals stand for this share of their model's work. It is NaN if unknown, or for a written workload."""
    models: pd.DataFrame
    """As `totals`, for the runs of the whole model."""
    winner: str | None = None
    """The fastest by `ranked_times` of the targets with no failed row. An unfinished run has none."""
    tied: list[str] = field(default_factory=list)
    """The other such targets that it is not clearly ahead of."""
    settings: list["Ranking"] = field(default_factory=list)
    """In a sweep over type or layout, one for each setting. They have the totals, and this has none."""
    setting: str = ""
    runner_up: tuple[str, float] | None = None
    """The name and the time of the fastest of the others that could have won."""
    baseline_chosen: bool = False
    """Whether the user named the baseline."""

    @property
    def parts(self) -> list["Ranking"]:
        return self.settings or [self]

    @property
    def comparable(self) -> list["Ranking"]:
        """The parts that have a winner and can be set against each other, since they cover the same layers."""
        decided = [part for part in self.parts if part.winner]
        widest = max((part.scope for part in decided), key=lambda scope: (scope == _MODEL, len(scope)), default=None)
        return [part for part in decided if part.scope == widest]

    @property
    def leader(self) -> "Ranking":
        """The part with the fastest winner, or else the first. Its `tied` and `runner_up` span the settings."""
        if not (self.settings and (comparable := self.comparable)):
            return self.parts[0]
        named = [part.correct.set_axis(part.correct.index + f" with {part.setting}") for part in comparable]
        best = min(comparable, key=lambda part: part.correct["median_us"].iloc[0])
        return _with_rivals(best, pd.concat(named).sort_values("median_us", kind="stable"))

    @property
    def scope(self) -> list[str]:
        return sorted(self.layers["case"][self.layers["counted"]]) if self.models.empty else _MODEL

    @property
    def correct(self) -> pd.DataFrame:
        return self.ranked_times[self.ranked_times["failed"] == 0]

    @property
    def leading_target(self) -> str:
        """The winner if it has a total, or else the target with the shortest. It is empty if none has one."""
        return str(self.winner if self.winner in self.totals.index else next(iter(self.totals.index), ""))

    @property
    def costliest(self) -> pd.DataFrame:
        """The rows in the leading target's total, with each one's `share` of it."""
        rows = self.rows[(self.rows["target"] == self.leading_target) & self.rows["counted"]]
        cost = rows["median_us"] * rows["count"]
        return rows.assign(share=cost / cost.sum()).sort_values("share", ascending=False, kind="stable")

    @property
    def starred(self) -> str | None:
        """The winner of the totals, if it has a rival and is clearly ahead."""
        return self.total_winner if len(self.totals) > 1 and not self.tied else None

    @property
    def ranked_times(self) -> pd.DataFrame:
        """A model's real latency outranks the sum of its layers."""
        return self.totals if self.models.empty else self.models

    @property
    def only_estimated(self) -> bool:
        """Whether it is of a model that no runtime timed whole. A sum of layers names no winner for that."""
        of_a_model = self.coverage_unknown or self.rows["coverage"].notna().any() or not is_layer(self.rows).all()
        return bool(of_a_model and self.models.empty)

    @property
    def coverage_unknown(self) -> bool:
        return coverage_unknown(self.rows)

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
    found = (_swept(str(name), part, candidates) for name, part in rows.groupby("workload", sort=False))
    return [replace(each, baseline_chosen=baseline is not None) for each in found]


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


def _swept(workload: str, rows: pd.DataFrame, candidates: list[str]) -> Ranking:
    whole = _ranking(workload, rows, candidates)
    if not (settings := settings_of(rows)):
        return whole
    parts = [replace(_ranking(workload, rows[own], [whole.baseline]), setting=name) for name, own in settings.items()]
    counted = np.concatenate([part.rows.index[part.rows["counted"]] for part in parts])
    rows, none = whole.rows.assign(counted=rows.index.isin(counted)), whole.totals[:0]
    return Ranking(workload, whole.baseline, rows, none, {}, whole.coverage, none, settings=parts)


def _ranking(workload: str, rows: pd.DataFrame, candidates: list[str]) -> Ranking:
    rows = rows.assign(number=rows.groupby(["case", "case_id"], sort=False).ngroup())
    times = rows.pivot(index="number", columns="target", values="median_us")
    timed = times.count()
    baseline = max(candidates, key=lambda target: timed.get(target, -1))
    reference = times.reindex(columns=[baseline])[baseline].to_numpy()
    totals, covered, best, coverage = totals_of(rows, baseline)
    correct_us = rows["median_us"].where(rows["correct"])
    rows = rows.assign(
        speedup=reference[rows["number"]] / rows["median_us"],
        fastest=correct_us == correct_us.groupby(rows["number"]).transform("min"),
        counted=covered[rows["number"]],
    )
    rows["clearly_fastest"] = _clearly_fastest(rows)
    summed = rows["counted"] & rows["target"].isin(totals.index)
    failed = (~rows["correct"] & (rows["status"] != "unsupported")).groupby(rows["target"]).sum()
    unchecked = rows["target"][summed & (rows["status"] == "unchecked")]
    totals = totals.assign(status=pd.Series("unchecked", unchecked.unique(), dtype=object))
    geomean = np.exp(rows["speedup"][summed].map(np.log).groupby(rows["target"]).mean())
    whole = rows[~is_layer(rows) & rows["median_us"].notna()]
    first = whole[whole["number"] == whole["number"].min()]
    totals, models = (
        each.assign(
            speedup=each["median_us"].get(baseline, np.nan) / each["median_us"],
            geomean=geomean.reindex(each.index),
            failed=failed.reindex(each.index),
            rounds=rows.groupby("target")["rounds"].min().reindex(each.index),
        )
        for each in (totals, first.set_index("target")[[*TIMES, "status", *_TURNS]].sort_values("median_us"))
    )
    ranking = Ranking(workload, baseline, rows, totals, best, coverage, models)
    if ranking.correct.empty or unfinished(rows) or ranking.only_estimated:
        return ranking
    return _with_rivals(replace(ranking, winner=ranking.correct.index[0]), ranking.correct)


def _with_rivals(ranking: Ranking, times: pd.DataFrame) -> Ranking:
    """`times` are those of the winner and then of its rivals, fastest first."""
    others = times[1:]
    tied = others.index[~_clearly_ahead(times.iloc[[0] * len(others)], others)].tolist()
    runner_up = (others.index[0], others["median_us"].iloc[0]) if len(others) else None
    return replace(ranking, tied=tied, runner_up=runner_up)


def _clearly_fastest(rows: pd.DataFrame) -> "pd.Series[bool]":
    """A row with no correct rival is ahead of nothing."""
    timed = rows.loc[rows["median_us"].notna() & rows["correct"], ["number", "rounds", *TIMES, *_TURNS]].sort_values(
        "median_us"
    )
    behind = timed["number"].duplicated()
    firsts, others = timed[~behind], timed[behind]
    ahead = _clearly_ahead(firsts.set_index("number").loc[others["number"]], others)
    clear = pd.Series(ahead, others["number"]).groupby(level=0).all()
    return firsts["number"].isin(clear.index[clear]).reindex(rows.index, fill_value=False)


def _clearly_ahead(first: pd.DataFrame, second: pd.DataFrame) -> NDArray[np.bool_]:
    """Whether the 95% interval of each ratio leaves out 1. Runtimes that took turns at a model are paired by round."""

    def reach(times: pd.DataFrame, end: str) -> NDArray[np.float64]:
        with np.errstate(divide="ignore"):
            own = np.abs(np.log((times[end] / times["median_us"]).to_numpy(float)))
        return np.asarray(np.where((times["rounds"] == 1) | np.isnan(own), np.fmax(own, _UNSEEN_NOISE), own))

    lead = np.log(second["median_us"].to_numpy(float) / first["median_us"].to_numpy(float))
    ahead = np.asarray(lead > np.hypot(reach(first, "ci_high_us"), reach(second, "ci_low_us")))
    for at in np.flatnonzero(~is_layer(second)) if "op" in second else ():
        one, other = first.iloc[at], second.iloc[at]
        if (one["run_id"], one["case_id"]) == (other["run_id"], other["case_id"]):
            rounds = [list(map(float, x["round_medians_us"].replace(",", ".").split())) for x in (one, other)]
            ahead[at] = clearly_ahead(*rounds) if min(map(len, rounds)) > 2 else ahead[at]
    return ahead


def table(workloads: list[Ranking]) -> pd.DataFrame:
    parts = []
    for each in workloads:
        cases = each.rows[[key for key in _COLUMNS if key in each.rows]].assign(in_total=each.rows["counted"])
        scopes = [("case", cases), *(scope for part in each.parts for scope in _summed(part))]
        parts += [part.assign(scope=scope, baseline=each.baseline) for scope, part in scopes if len(part)]
    kinds = {"count": "Int64", "device_index": "Int64"}
    kinds |= dict.fromkeys(("fastest", "in_total", "clearly_fastest", "work_unknown"), "boolean")
    return pd.concat(parts, ignore_index=True).reindex(columns=_COLUMNS).astype(kinds)


def _summed(each: Ranking) -> list[tuple[str, pd.DataFrame]]:
    names = each.rows.assign(host=each.rows["hosts"]).drop_duplicates("target")[["workload", "target", *TARGET]]
    totals = names.join(each.totals, on="target", how="inner")
    won, starred = (totals["target"] == target for target in (each.total_winner, each.starred))
    best = pd.DataFrame({"workload": each.workload, "host": list(each.best), "median_us": list(each.best.values())})
    covers = {"coverage": each.coverage, "work_unknown": each.rows["work_unknown"].max()}
    scopes = {
        "total": totals.assign(fastest=won, clearly_fastest=starred, **covers),
        "geomean": totals[[*names, "status"]].assign(speedup=totals["geomean"]),
        "best": best.assign(speedup=each.baseline_us / best["median_us"], **covers),
    }
    return [(scope, part.assign(point=each.setting) if each.setting else part) for scope, part in scopes.items()]
