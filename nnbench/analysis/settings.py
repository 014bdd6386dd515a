"""The settings of a sweep over type, layout or arithmetic. Each is another way to run a network, with its own total."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnbench.analysis.totals import case_maths

KEYS = ("dtype", "w_dtype", "y_dtype", "layout", "math")
_Point = frozenset[tuple[str, str]]


def settings_of(rows: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
    """For each setting of one workload's rows, those that belong to it. It is empty if there is no such sweep.

    A layer that is not swept over a parameter, as a matmul has no layout, belongs to every value of it.
    """
    cells = rows.assign(math=case_maths(rows)).filter(KEYS).astype("string").fillna("")
    varied = cells.groupby(rows["case"]).transform("nunique") > 1
    if not varied.any(axis=None):
        return {}
    codes, distinct = pd.MultiIndex.from_frame(cells.where(varied, "-")).factorize()
    points = [
        frozenset(pair for pair in zip(map(str, cells), each, strict=True) if pair[1] != "-") for each in distinct
    ]
    return {
        _name(setting): np.array([point <= setting for point in points])[codes] for setting in _combinations(points)
    }


def _combinations(points: list[_Point]) -> list[_Point]:
    """One layer may be swept over type and another over layout."""
    alike: dict[frozenset[str], list[_Point]] = {}
    for point in sorted(points, key=len, reverse=True):
        alike.setdefault(frozenset(dict(point)), []).append(point)
    settings: list[_Point] = [frozenset()]
    for group in alike.values():
        joined = [old | new for old in settings for new in group if len(dict(old | new)) == len(old | new)]
        settings = joined + [each for each in (*settings, *group) if not any(each <= other for other in joined)]
    return list(dict.fromkeys(settings))


def _name(setting: _Point) -> str:
    values = dict(setting)
    return " ".join(f"{key}={values[key] or 'default'}" for key in KEYS if key in values)
