"""Pairs each row of one run with its counterpart in another."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.analysis.load import CASE, TARGET
from nnbench.analysis.totals import is_layer

MATCHED_BY = [*CASE, *TARGET, "device_kind", "op", "math"]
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
_CASES = (CASE, ["case", "case_id"], ["workload", "case_id"], ["case_id"], ["workload", "role"], ["role"])
"""A workload or a case may have been renamed."""
_CODE: tuple[list[str], ...] = (["backend", "implementation"], ["backend"], ["implementation"], [])


def roles(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's `case_id`, except that a whole model stays the same case when its file, and so its id, changes."""
    return rows["case_id"].where(is_layer(rows), rows["math"])


def match(before: pd.DataFrame, after: pd.DataFrame, paired: bool = False) -> NDArray[np.intp]:
    """For each row after, the position of its row before, or -1. A pair is made only where there is no choice.

    Runs that are `paired` were made to be compared, and may differ in their kernel's name or their backend.
    """
    both = pd.concat([before[MATCHED_BY], after[MATCHED_BY]], ignore_index=True)
    both["role"], keys = roles(both), [*MATCHED_BY, "role"]
    left = pd.DataFrame({key: pd.factorize(both[key])[0] for key in keys})
    partners, start = np.full(len(after), -1, np.intp), len(before)
    unshared = {key for key in keys if set(left[key][:start]).isdisjoint(left[key][start:])}
    for code, device, case in itertools.product(_CODE if paired else _CODE[:1], _DEVICES, _CASES):
        late = left.index >= start
        if late.all() or not late.any():
            break
        if unshared & {*code, *device, *case}:
            continue
        groups = left.groupby([*code, *device, *case], sort=False).ngroup()
        old, new = (side.drop_duplicates(keep=False) for side in (groups[~late], groups[late]))
        _, i, j = np.intersect1d(old, new, assume_unique=True, return_indices=True)
        partners[new.index[j] - start] = old.index[i]
        left = left.drop(old.index[i].append(new.index[j]))
    return partners
