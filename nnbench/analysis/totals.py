"""The one rule for totals: what counts as a target, what it is called, and which cases its total covers."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.analysis.load import CASE, DEVICE, TARGET
from nnbench.backends.registry import BACKENDS, registered
from nnbench.problems.arithmetic import MATHS
from nnbench.problems.coverage import ENOUGH
from nnbench.problems.models.model import Model

TIMES = ["median_us", "ci_low_us", "ci_high_us"]


def with_targets(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `hosts` and `target`. Equal hosts that split a run's cases between them stand as one, such as `a+b`."""
    hosts = rows["host"].copy()
    for _, run in rows.groupby("source", sort=False) if hosts.nunique() > 1 else ():
        for group in _sharing_hosts(run):
            name = "+".join(group) if len(group) < 3 else f"{group[0]}+{len(group) - 1}"
            hosts[run.index[run["host"].isin(group)]] = name
    return rows.assign(hosts=hosts, target=target_names(rows.assign(host=hosts)))


def _sharing_hosts(run: pd.DataFrame) -> list[list[str]]:
    """Groups of hosts that have the same devices, and no case in common."""
    groups: list[tuple[Hashable, set[Hashable], list[str]]] = []
    for host, rows in run.groupby("host"):
        threads = rows["threads"][rows["device_kind"] != "gpu"].dropna()
        devices = frozenset(rows[[*DEVICE[1:], "driver"]].itertuples(index=False)), frozenset(threads)
        cases: set[Hashable] = set(rows[CASE].itertuples(index=False))
        for others, taken, members in groups:
            if others == devices and taken.isdisjoint(cases):
                taken.update(cases)
                members.append(str(host))
                break
        else:
            groups.append((devices, cases, [str(host)]))
    return [members for _, _, members in groups]


def target_names(rows: pd.DataFrame) -> list[str]:
    """Such as `opencl`, `opencl:1 winograd`, `opencl @node2` or `opencl mine math=float16 input_limit=80`."""
    keys = list(zip(*(rows[key].tolist() for key in TARGET), strict=True))
    devices: dict[tuple[str, str], set[tuple[str, int]]] = {}
    for host, backend, device, index, _ in set(keys):
        devices.setdefault((host, backend), set()).add((device, index))
    hosts = {host for host, _ in devices}

    def name(host: str, backend: str, device: str, index: int, implementation: str) -> str:
        siblings = devices[host, backend]
        several = len({index for _, index in siblings}) > 1
        shared = sum(other == index for _, other in siblings) > 1
        own = _named_by_user(backend, device) and sum(other == device for other, _ in siblings) == 1
        parts = [
            device if own else f"{backend}:{index}" if several else backend,
            f"({device})" if shared and not own else "",
            "" if implementation == "builtin" else implementation,
            f"@{host}" if len(hosts) > 1 else "",
        ]
        return " ".join(filter(None, parts))

    names = {key: name(*key) for key in set(keys)}
    looser = np.flatnonzero(rows["math"] != case_maths(rows))
    names |= {keys[at]: f"{name(*keys[at])} math={rows['math'].iloc[at]}" for at in looser}
    limits = {keys[at]: rows["input_limit"].iloc[at] for at in np.flatnonzero(rows["input_limit"].notna())}
    names |= {key: f"{names[key]} input_limit={limit:g}" for key, limit in limits.items()}
    return [names[key] for key in keys]


def _named_by_user(backend: str, device: str) -> bool:
    """As a program is. Its name heads its column, unless that would pass for another backend's."""
    listed = backend in BACKENDS and bool(BACKENDS[backend].devices_option)
    return listed and re.split("[: ]", device.lower())[0] not in registered()


def case_maths(rows: pd.DataFrame) -> "pd.Series[str]":
    """For each row, the strictest arithmetic that any target was held to on its case."""
    if rows["math"].nunique() < 2:
        return rows["math"]
    return rows["math"].map(MATHS.index).groupby(rows["case_id"]).transform("min").map(MATHS.__getitem__)


def is_layer(rows: pd.DataFrame) -> "pd.Series[bool]":
    """A whole model's row is never part of a total."""
    return rows["op"] != Model.name


def coverage_unknown(rows: pd.DataFrame) -> bool:
    """Whether the rows stand for a share of a model that nobody knows. A written workload has no model."""
    return bool((rows["work_unknown"] == 1).any())


def coverage_of(rows: pd.DataFrame, summed: "pd.Series[bool] | NDArray[np.bool_]") -> float:
    """Returns the coverage of a total of the `summed` rows. A layer's sweep counts only if all of it is summed."""
    if rows["coverage"].isna().all() or coverage_unknown(rows):
        return np.nan
    layers = rows.assign(summed=summed).groupby("case").agg({"summed": "all", "work_share": "max"})
    return round(float(layers["work_share"][layers["summed"]].sum()), 4)


def model_changed(layers: pd.DataFrame) -> bool:
    """Whether the runs of one imported workload, which the index names `run`, are of models with other layers.

    Runs that select other cases of one model differ in their coverage, and agree on each layer's share of the work.
    """
    if layers["coverage"].isna().all() and not coverage_unknown(layers):
        return False
    cases = layers.groupby(["coverage", "run"], dropna=False)["case_id"].agg(frozenset)
    other_cases = cases.groupby(level="coverage", dropna=False).nunique().max() > 1
    return bool(other_cases or layers.groupby(["case", "case_id"])["work_share"].nunique(dropna=False).max() > 1)


def totals_of(rows: pd.DataFrame, baseline: str) -> tuple[pd.DataFrame, NDArray[np.bool_], dict[str, float], float]:
    """Returns each target's `TIMES` summed by count, which cases those cover, and a Ranking's `best` and `coverage`.

    `rows` are one workload's, and `number` tells their cases apart, from 0 up.

    Every total covers the same cases: those that all the totalled targets timed. A target that timed few would leave
    few, so it has no total unless it is the baseline. Nor has one that would leave too little of a model.
    """
    rows = rows.assign(**{key: rows[key].where(is_layer(rows)) for key in TIMES})
    timed = rows.pivot(index="number", columns="target", values="median_us").notna()

    def share(cases: NDArray[np.bool_]) -> float:
        return coverage_of(rows, cases[rows["number"]])

    counts, totalled, covered = timed.sum(), list[str](), np.ones(len(timed), bool)
    for target in sorted(timed.columns, key=lambda target: (target != baseline, -counts[target])):
        shared = covered & timed[target].to_numpy()
        sinks = totalled and share(shared) < ENOUGH <= share(covered)
        if shared.any() and (target == baseline or (2 * counts[target] > counts.max() and not sinks)):
            totalled.append(target)
            covered = shared
    covered = covered & bool(totalled)

    # Files that share a workload may disagree on a count, and every target must be weighed alike.
    weighted = rows[TIMES].mul(rows.groupby("number")["count"].transform("first"), axis=0)[covered[rows["number"]]]
    times = weighted[rows["target"][weighted.index].isin(totalled)].groupby(rows["target"]).sum(min_count=1)
    least = weighted["median_us"].where(rows["correct"]).groupby([rows["hosts"], rows["number"]]).min().dropna()
    best = {str(hosts): part.sum() for hosts, part in least.groupby(level=0) if len(part) == covered.sum()}
    return times.sort_values("median_us"), covered, best, share(covered)
