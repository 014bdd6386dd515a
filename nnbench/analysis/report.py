"""What a report shows, gathered from one or more results files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nnbench import schema
from nnbench.analysis import labels
from nnbench.analysis.load import CASE, TARGET, load
from nnbench.analysis.ranking import Ranking

PHASES = {
    "compile": "compile_us",
    "first run": "first_run_us",
    "upload": "upload_us",
    "download": "download_us",
    "launch and wait": "wall_us",
    "run": "median_us",
}
_CHARTED = [
    *("number", "target", "status", "message", "variant", "dtype", "warnings", "median_us", "ci_low_us", "ci_high_us"),
    *("speedup", "err_ratio", "gflops", "gb_per_s", "peak_gflops", "peak_gb_per_s", "launch_floor_us"),
    *("roofline_share", "bound"),
]
_RUN = ["source", "run_id", "started", "nnbench_version", "config", "cache", "threads", "seed"]


def gather(paths: Sequence[str]) -> pd.DataFrame:
    """The files' rows, labelled. A file's name is added wherever two files would otherwise be confused."""
    paths = list({Path(path).resolve(): path for path in paths}.values())
    stems = [Path(path).stem for path in paths]
    names = dict(zip(paths, stems if len(set(stems)) == len(paths) else paths, strict=True))
    rows = pd.concat([load(path, details=True) for path in paths], ignore_index=True)
    rows["source"] = rows["source"].map(names)
    for workload, part in rows.groupby("workload"):
        # Runs of one workload at two batch sizes have two totals.
        groups: list[tuple[set[str], list[str]]] = []
        for source, own in part.groupby("source", sort=False):
            ids = set(own["case_id"])
            if alike := [sources for cases, sources in groups if ids <= cases or cases <= ids]:
                alike[0].append(str(source))
            else:
                groups.append((ids, [str(source)]))
        for _, sources in groups if len(groups) > 1 else ():
            rows.loc[part.index[part["source"].isin(sources)], "workload"] = f"{workload} ({sources[0]})"
    rows = labels.labelled(rows)
    repeated = rows["target"].isin(rows["target"][rows.duplicated(CASE + TARGET)])
    return rows.assign(target=rows["target"].mask(repeated, rows["target"] + " (" + rows["source"] + ")"))


def chart_data(ranking: Ranking) -> dict[str, Any]:
    rows, cases = ranking.rows, ranking.cases
    timed = rows[rows["median_us"].notna()].assign(compile_us=rows["compile_ms"] * 1e3)
    phases = timed.groupby("target", sort=False)[list(PHASES.values())].median()
    return {
        "name": ranking.workload,
        "baseline": ranking.baseline,
        "cases": labels.case_labels(cases),
        "counts": cases["count"].tolist(),
        "rows": {key: _plain(rows[key]) for key in _CHARTED},
        "phases": [(target, _plain(times)) for target, times in phases.iterrows()],
        "sweeps": _sweeps(cases),
    }


def _plain(column: pd.Series) -> list[Any]:
    """JSON has no NaN and no infinity."""
    if pd.api.types.is_float_dtype(column):
        return [float(f"{value:.6g}") if math.isfinite(value) else None for value in column.tolist()]
    return column.astype(object).where(column.notna(), None).tolist()


def _sweeps(cases: pd.DataFrame) -> list[dict[str, Any]]:
    """Each is drawn along its longest axis, with a curve for each setting of the axes that move on their own."""
    numbers = dict(zip(zip(cases["case"], cases["case_id"], strict=True), cases["number"].tolist(), strict=True))
    found = []
    for (_, name), sweep in labels.sweeps(cases):
        points = list(sweep.values())
        if not (keys := list(dict.fromkeys(key for point in points for key in point))):
            continue

        def settings(*keys: str, points: list[labels.Point] = points) -> int:
            return len({tuple(point.get(key) for key in keys) for point in points})

        numeric = {key: all(type(point.get(key)) in (int, float) for point in points) for key in keys}
        axis = max(keys, key=lambda key: (numeric[key], settings(key)))
        free = [key for key in keys if settings(axis, key) > settings(axis)]
        curves: dict[str, list[tuple[Any, int]]] = {}
        for case_id, point in sweep.items():
            curve = " ".join(f"{key}={schema.spell(point[key])}" for key in free if key in point)
            place = point[axis] if numeric[axis] else schema.spell(point.get(axis, ""))
            curves.setdefault(curve, []).append((place, numbers[name, case_id]))
        found.append(
            {
                "name": name,
                "axis": axis,
                "along": [key for key in keys if key != axis and key not in free],
                "numeric": numeric[axis],
                "curves": [(curve, sorted(each) if numeric[axis] else each) for curve, each in curves.items()],
            }
        )
    return found


def provenance(rows: pd.DataFrame) -> tuple[list[dict[Any, Any]], list[dict[Any, Any]]]:
    """The runs, and the targets."""
    runs = rows.groupby(_RUN, sort=False, dropna=False)["rounds"].agg(["size", "min", "max"]).reset_index()
    targets = rows.groupby(["target", "host", "device", "device_kind", "driver"], sort=False).agg(
        timer=("timer", lambda timers: ", ".join(filter(None, timers.unique()))), clock_mhz=("clock_mhz", "median")
    )
    return runs.to_dict("records"), targets.reset_index().to_dict("records")
