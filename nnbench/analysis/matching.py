"""Pairs each row of one run with its counterpart in another."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.analysis.load import CASE, TARGET

_DEVICES: tuple[list[str], ...] = (
    ["host", "device", "device_index"],
    ["host", "device"],
    ["device", "device_index"],
    ["device"],
    ["host", "device_kind", "device_index"],
    ["device_kind", "device_index"],
    ["device_kind"],
    ["host"],
    [],
)
"""Ever looser ways to be the same device: a driver may rename or renumber one, and CI's hosts come and go."""
_CASES = (CASE, ["case", "case_id"], ["workload", "case_id"], ["case_id"])
"""A workload or a case may have been renamed."""


def match(before: pd.DataFrame, after: pd.DataFrame) -> NDArray[np.intp]:
    """For each row after, the position of its row before, or -1. A pair is made only where there is no choice."""
    keys = [*CASE, *TARGET, "device_kind"]
    both = pd.concat([before[keys], after[keys]], ignore_index=True)
    left = pd.DataFrame({key: pd.factorize(both[key])[0] for key in keys})
    partners, start = np.full(len(after), -1, np.intp), len(before)
    for device, case in itertools.product(_DEVICES, _CASES):
        late = left.index >= start
        if late.all() or not late.any():
            break
        groups = left.groupby(["backend", "implementation", *device, *case], sort=False).ngroup()
        old, new = (side.drop_duplicates(keep=False) for side in (groups[~late], groups[late]))
        _, i, j = np.intersect1d(old, new, assume_unique=True, return_indices=True)
        partners[new.index[j] - start] = old.index[i]
        left = left.drop(old.index[i].append(new.index[j]))
    return partners
