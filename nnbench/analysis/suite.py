"""Scores the candidates for a suite of problems, as KernelBench does."""

import numpy as np
import pandas as pd

from nnbench.kernels.variants import COMPILED
from nnbench.problems.pytorch.problem import REFERENCE, TorchProblem

SPEED_UPS = (1, 2)
"""These are the values of p for `fast_p`."""


def attempts(results: pd.DataFrame) -> pd.DataFrame:
    """Returns each candidate's row, with `correct`, `reference_us`, its `speedup` over that and its `least_speedup`."""
    rows = results[results["op"] == TorchProblem.name]
    place = ["workload", "case_id", "host", "device_index", "threads"]
    own = rows[rows["implementation"] == REFERENCE]
    times = own[place].assign(reference_us=own["median_us"], reference_low_us=own["ci_low_us"])
    tried = rows[~rows["implementation"].isin((REFERENCE, COMPILED))].merge(times, how="left", on=place)
    doubtful = tried["warnings"].fillna("").str.contains("fragile|biased")
    correct = ((tried["status"] == "ok") & ~doubtful).astype(bool)
    speedup, least = tried["reference_us"] / tried["median_us"], tried["reference_low_us"] / tried["ci_high_us"]
    return tried.assign(correct=correct, speedup=speedup.where(correct), least_speedup=least.where(correct))


def scores(tried: pd.DataFrame) -> dict[str, float]:
    """A problem counts by its best candidate, which must be right in all of its cases.

    `fast_p` is the share solved rightly at over p times the speed, as a geometric mean of the cases. That must hold at
    the ends of both intervals, or a copy of the reference would be faster half of the time.
    """
    if tried.empty:
        return {}
    logs = tried.assign(log=np.log(tried["least_speedup"].astype(float))).fillna({"log": -np.inf})
    candidates = logs.groupby(["workload", "implementation"]).agg(correct=("correct", "all"), log=("log", "mean"))
    best = candidates.groupby("workload").max()
    timed = tried["reference_us"].notna().any()
    shares = {f"fast_{p}": float((best["log"] > np.log(p)).mean()) for p in SPEED_UPS if timed}
    return {"problems": len(best), "correct": float(best["correct"].mean())} | shares
