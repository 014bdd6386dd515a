"""The shortest names that tell a file's cases apart."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nnbench.analysis.load import CASE, OWN
from nnbench.analysis.totals import case_maths, with_targets
from nnbench.problems.case import with_math
from nnbench.results.columns import PARAMETER_COLUMNS
from nnbench.support import schema

Point = dict[str, Any]


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `point`, what sets a case apart in its sweep, and what `with_targets` adds."""
    points = {
        (*name, case_id): schema.spell_pairs(point) or case_id
        for name, sweep in sweeps(rows)
        for case_id, point in sweep.items()
    }
    cases = zip(*(rows[key].tolist() for key in CASE), strict=True)
    maths = case_maths(rows).tolist()
    return with_targets(rows).assign(point=list(map(with_math, (points.get(case, "") for case in cases), maths)))


def case_labels(rows: pd.DataFrame) -> list[str]:
    return [f"{name} {point}" if point else name for name, point in zip(rows["case"], rows["point"], strict=True)]


def sweeps(rows: pd.DataFrame) -> Iterator[tuple[tuple[str, str], dict[str, Point]]]:
    """For each workload and name that several cases share: the parameters that vary, by case_id."""
    cases = rows.drop_duplicates(CASE)
    cases = cases[cases.duplicated(["workload", "case"], keep=False)]
    used = cases.filter([*PARAMETER_COLUMNS, *(key for key in cases if str(key).startswith(OWN))])
    used = used.dropna(axis=1, how="all")
    columns = {
        str(key).removeprefix(OWN): used[key].astype(object).where(used[key].notna(), None).tolist() for key in used
    }
    ids, members = cases["case_id"].tolist(), dict[tuple[str, str], list[int]]()
    for index, name in enumerate(zip(cases["workload"], cases["case"], strict=True)):
        members.setdefault(name, []).append(index)
    for name, indices in members.items():
        varied = [key for key, cells in columns.items() if len({cells[index] for index in indices}) > 1]
        # Default scales follow the type and the sizes, and then add nothing to the name.
        plain = [key for key in varied if key == "logit_scale" or not key.endswith(("_scale", "_zero_point"))]
        if len({tuple(columns[key][index] for key in plain) for index in indices}) == len(indices):
            varied = plain
        yield name, {ids[i]: {key: columns[key][i] for key in varied if columns[key][i] is not None} for i in indices}
