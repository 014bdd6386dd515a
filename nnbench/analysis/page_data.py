"""What a report's scripts draw, in the plain types of JSON."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from nnbench.analysis import labels
from nnbench.analysis.changes import Changes
from nnbench.analysis.history import History
from nnbench.analysis.history.runs import TOTAL
from nnbench.analysis.load import is_timed
from nnbench.analysis.ranking import Ranking
from nnbench.analysis.shapes import shapes_of
from nnbench.analysis.totals import is_layer
from nnbench.analysis.verdicts import VERDICTS, states
from nnbench.analysis.warnings import shown_warnings
from nnbench.measure import meters
from nnbench.results.records import COMPLETED
from nnbench.support import schema
from nnbench.support.columns import REAL, columns_of

PHASES = {
    "compile": "compile_us",
    "first run": "first_run_us",
    "upload": "upload_us",
    "download": "download_us",
    "launch and wait": "wall_us",
    "run": "median_us",
}
_CHARTED = [
    *("number", "target", "status", "message", "variant", "warnings", "median_us", "ci_low_us", "ci_high_us"),
    *("speedup", "err_ratio", "gflops", "gb_per_s", "peak_gflops", "peak_gb_per_s", "launch_floor_us"),
    *("roofline_share", "bound", "correct"),
]
_DESCRIBED = ["op", "dtype", "layout", "batch", "count"]
_JUDGED = ["workload", "case", "op", "shape", "dtype", "target", "verdict", "before_us", "after_us", "ratio"]
_JUDGED += ["ratio_low", "ratio_high", "note", "before_status", "after_status"]
_DATED = ["series", "run", "verdict", "stands", "before_us", "after_us", "ratio", "differences", "note"]
_FOLLOWED = ["workload", "op", "target", "noise", "status", "run", "latest_us", "untimed"]
_NOT_TIMED = "not timed"
_RUN = ["source", "run_id", "started", "nnbench_version", "config", "cache", "threads", "seed", "label"]


def chart_data(ranking: Ranking) -> dict[str, Any]:
    rows, cases = ranking.rows.assign(warnings=shown_warnings(ranking.rows)), ranking.cases
    timed = rows.assign(compile_us=rows["compile_ms"] * 1e3)[is_timed(rows)]
    phases = timed.groupby("target", sort=False)[list(PHASES.values())].median()
    leader = ranking.leader
    return {
        "name": ranking.workload,
        "baseline": ranking.baseline,
        "cases": {"case": labels.case_labels(cases), "shape": shapes_of(cases)} | _columns(cases, _DESCRIBED),
        "rows": _columns(rows, _CHARTED) | {"command": _replay_commands(rows)},
        "settings": [
            {
                "name": part.setting,
                "numbers": rows["number"][part.cases.index].tolist(),
                "winner": next(iter(part.costliest["target"]), None),
            }
            for part in sorted(ranking.parts, key=lambda part: part.setting != leader.setting)
        ],
        "phases": [(target, json_values(times)) for target, times in phases.iterrows()],
        "sweeps": _sweeps(cases),
    }


def _replay_commands(rows: pd.DataFrame) -> list[str]:
    named = zip(rows.get("path", rows["source"]), rows["case"], rows["backend"], strict=True)
    quoted = cache(shlex.quote)
    return [f"nnbench replay {quoted(path)} -k {quoted(case)} -b {quoted(backend)}" for path, case, backend in named]


def winner_first(ranking: Ranking) -> list[str]:
    """Returns the targets in the order of a table's columns, of which a phone shows only the first few."""
    winner = ranking.leader.winner
    return sorted(ranking.rows["target"].unique(), key=lambda target: target != winner)


def why_no_total(ranking: Ranking, target: str) -> str:
    """Returns what became of the layers that the target did not time, such as `unsupported` or `2 wrong, 1 not run`."""
    rows, layers = ranking.rows, len(ranking.layers)
    own = rows[(rows["target"] == target) & is_layer(rows)]
    counts = Counter(own["status"][own["median_us"].isna()].replace("ok", _NOT_TIMED))
    counts += Counter({"not run": layers - len(own)})
    return ", ".join(word if count == layers else f"{count:,} {word}" for word, count in counts.most_common())


def verdict_data(changes: Changes, rows: pd.DataFrame, names: Sequence[str]) -> dict[str, list[Any]]:
    """The most pressing come first, and new rows last, since they have nothing to compare.

    `rows` are those of both runs, and `names` has one for each of the changes.
    """
    cases = rows.drop_duplicates("case_id")
    described = cases.assign(shape=shapes_of(cases)).set_index("case_id").filter(["op", "shape", "dtype"])
    table = changes.rows.assign(case=names).join(described, on="case_id")
    order = sorted(VERDICTS, key=lambda verdict: verdict == "added")
    table = table.assign(rank=table["verdict"].map(order.index), size=-np.abs(np.log(table["ratio"].astype(float))))
    return _columns(table.sort_values(["rank", "size"]), _JUDGED)


def timeline_data(found: History) -> dict[str, Any]:
    rows, series = found.runs.rows, found.series
    grid = rows.pivot(index="series", columns="run", values="median_us")
    runs = rows.drop_duplicates("run")
    return {
        "runs": _columns(runs, ["source", "started", "label"]),
        "series": _columns(_with_latest(series), _FOLLOWED)
        | {"case": labels.case_labels(series), "times": [json_values(times) for _, times in grid.iterrows()]},
        "changes": _columns(found.changes, _DATED),
        "failures": _columns(_failures(rows), ["series", "run", "runs", "status", "message"]),
    }


def _with_latest(series: pd.DataFrame) -> pd.DataFrame:
    """Adds `latest_us`, the time as the row stands now, or else `untimed`, the word for why it has none."""
    state, ended = states(series), series["ended"]
    timed = state.isin(COMPLETED) & series["median_us"].notna() & ~ended
    word = state.replace("ok", _NOT_TIMED).mask(ended, "removed").mask(ended & (series["case_id"] == TOTAL), "no total")
    return series.assign(latest_us=series["median_us"].where(timed), untimed=word.mask(timed, ""))


def _failures(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each stretch of `runs` in which a series failed in one way, however short it is.

    `unsupported` is a failure once the series has run.
    """
    state, series = states(rows), rows["series"]
    stretch = (state != state.groupby(series).shift()).groupby(series).cumsum()
    has_run = rows["status"].isin(COMPLETED).groupby(series).cummax()
    failed = rows.assign(status=state, stretch=stretch)[(state != "ok") & ((state != "unsupported") | has_run)]
    stretches = failed.groupby(["series", "stretch"])
    first = stretches[["run", "status", "message"]].first()
    return first.assign(runs=stretches["run"].agg(list)).reset_index()


def _columns(rows: pd.DataFrame, keys: Sequence[str]) -> dict[str, list[Any]]:
    return {key: json_values(rows[key]) for key in keys if key in rows}


def json_values(column: pd.Series) -> list[Any]:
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


def readings(rows: pd.DataFrame) -> list[str]:
    """Returns the meters' columns that have a figure for some row."""
    columns = columns_of(*meters.reading_types())
    return [name for name, each in columns.items() if each.type == REAL and rows[name].notna().any()]


def provenance(every: pd.DataFrame, rows: pd.DataFrame) -> tuple[list[dict[Any, Any]], list[dict[Any, Any]]]:
    """Returns the runs among `every` row, and the targets of the ranked `rows` with their median readings."""
    runs = every.groupby(_RUN, sort=False, dropna=False)["rounds"].agg(["size", "min", "max"]).reset_index()
    groups = rows.groupby(["target", "host", "device", "device_kind", "driver"], sort=False)
    timers = groups["timer"].agg(lambda own: ", ".join(filter(None, own.unique())))
    targets = groups[readings(rows)].median().assign(timer=timers)
    return runs.to_dict("records"), targets.reset_index().to_dict("records")
