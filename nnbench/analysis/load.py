"""Results made ready for analysis: checked, with every column present, and with text empty rather than missing."""

from collections.abc import Collection, Sequence
from os import PathLike
from typing import get_args

import numpy as np
import pandas as pd

from nnbench.analysis.warnings import RESULT_ADVICE
from nnbench.problems.arithmetic import MATHS
from nnbench.results import migrations
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS, COLUMNS, PARAMETER_COLUMNS, own_parameters
from nnbench.results.csv_file import read_by_line
from nnbench.results.records import COMPLETED, Status
from nnbench.support import schema
from nnbench.support.columns import REAL, TEXT
from nnbench.support.errors import InputError, shown

Source = str | PathLike[str] | pd.DataFrame

CASE = ["workload", "case", "case_id"]
DEVICE = ["host", "backend", "device", "device_index"]
TARGET = [*DEVICE, "implementation"]
OWN = "own "
"""Before the name of a parameter of the user's op, which may be one that the analysis uses too."""

_SOURCE = "read from"
_FRAME = "the DataFrame"
_NEEDED = ("case", "case_id", "count", "backend", "status", "median_us")
_COMPARED = {"median_us", "ci_low_us", "ci_high_us", "coverage", "work_share", "input_limit"}
_COMPARED |= {"p90_us", "p99_us", "tokens_per_s", "energy_j", "output_error"}
_DETAILS = {key for key, kind in AFTER_PARAMETERS.items() if kind == REAL} - _COMPARED
_KINDS = BEFORE_PARAMETERS | AFTER_PARAMETERS | {"dtype": TEXT, "math": TEXT, "seed": TEXT}
"""A seed is too long for a float."""


def load(source: Source, *needed: str, details: bool = False) -> pd.DataFrame:
    """Adds `result_warnings`, whether a row is `correct`, and for messages `source`, `line` and `unfinished`.

    Without `details`, the figures that only a report shows are left empty, which halves the time of reading.
    """
    if isinstance(source, pd.DataFrame):
        return _prepared(_named(source.reset_index(drop=True), _FRAME, needed))
    return _prepared(_named(read_by_line(source, () if details else _DETAILS), str(source), needed))


def load_many(paths: Sequence[str], only: Collection[str] = COLUMNS) -> pd.DataFrame:
    """Loads many small files far faster than `load` does. Columns outside `only` are left empty."""
    skipped = COLUMNS.keys() - only
    return _prepared(pd.concat([_named(read_by_line(path, skipped), path, ()) for path in paths]))


def _named(read: pd.DataFrame, name: str, needed: Sequence[str]) -> pd.DataFrame:
    if missing := [key for key in (*_NEEDED, *needed) if key not in read]:
        raise InputError(f"{name}: has no {missing[0]} column; restore it")
    if read.empty:
        raise InputError(f"{name}: has no rows; give the results of a run that got further")
    return read.assign(**{_SOURCE: name})


def _prepared(read: pd.DataFrame) -> pd.DataFrame:
    lines, read = read.index.to_numpy(), read.reset_index(drop=True)
    absent = pd.Series(np.nan, read.index)
    columns = {key: (_texts if kind == TEXT else _numbers)(read.get(key, absent)) for key, kind in _KINDS.items()}
    columns |= {key: read[key] for key in PARAMETER_COLUMNS.keys() - _KINDS if key in read}
    columns |= {OWN + key: read[key] for key in own_parameters(read.columns, columns["op"])}
    rows = pd.DataFrame(columns | {"source": _texts(read[_SOURCE]), "line": lines})
    for key in ("case_id", "backend", "status", "math"):
        rows[key] = rows[key].map({cell: cell.strip().lower() for cell in rows[key].unique()}).astype(object)
    rows["implementation"] = rows["implementation"].replace("", "builtin")
    _name_thread_sweeps(rows)
    migrations.upgrade_rows(rows)
    doubts = {
        cell: " ".join(word for word in cell.split() if word in RESULT_ADVICE) for cell in rows["warnings"].unique()
    }
    rows["result_warnings"] = rows["warnings"].map(doubts).astype(object)
    rows["device_index"] = rows["device_index"].fillna(0).astype(int)
    rows["correct"] = (rows["status"] == "ok") & ~has_warning(rows, "fragile")
    rows.loc[~rows["status"].isin(COMPLETED), ["median_us", "ci_low_us", "ci_high_us", "gflops", "gb_per_s"]] = np.nan
    rows["unfinished"] = _unfinished(rows)
    _check(rows)
    return rows.assign(count=rows["count"].astype(int))


def _name_thread_sweeps(rows: pd.DataFrame) -> None:
    """Where one run gave a device several numbers of threads, each is an implementation of its own."""
    if rows["threads"].nunique() > 1:
        swept = rows.groupby(["source", "run_id", *DEVICE[:-1]])["threads"].transform("nunique") > 1
        names = rows["implementation"] + rows["threads"].map(" threads={:.0f}".format)
        rows["implementation"] = names.str.removeprefix("builtin ").where(swept, rows["implementation"]).astype(object)


def is_timed(rows: pd.DataFrame) -> "pd.Series[bool]":
    """An `unchecked` row's time does not count."""
    return (rows["status"] == "ok") & rows["median_us"].notna()


def has_warning(rows: pd.DataFrame, name: str) -> "pd.Series[bool]":
    return rows["warnings"].isin([cell for cell in rows["warnings"].unique() if name in cell.split()])


def unfinished(rows: pd.DataFrame) -> list[str]:
    """A sentence for each run among the rows that was cut short."""
    return [each for each in rows["unfinished"].unique() if each]


def _unfinished(rows: pd.DataFrame) -> "pd.Series[str]":
    texts = pd.Series("", rows.index, dtype=object)
    for name, short in rows[rows["run_finished"] == 0].groupby("source"):
        begun, planned = len(short.drop_duplicates(CASE)), short["run_cases"].max()
        has = "some of its rows or rounds are missing"
        if begun < planned:
            has = f"it has only {begun:,} of {planned:,.0f} cases"
        texts[short.index] = f"{name} is from an unfinished run: {has}. To finish it, repeat its command with --resume"
    whole = rows[(rows["run_finished"] == 1) & rows["run_cases"].notna() & (rows["source"] != _FRAME)]
    for name in _truncated(whole):
        fix = "Restore it, or give the journal (.jsonl) of its run"
        texts[rows["source"] == name] = f"{name} was cut short: it lacks rows that its run had. {fix}"
    return texts


def _truncated(rows: pd.DataFrame) -> list[str]:
    """Returns the files that have fewer rows than their finished runs had."""
    short = rows.groupby(["source", "run_id"])["case"].transform("size") < rows["run_rows"]
    return [*rows["source"][short].unique(), *migrations.truncated(rows[rows["run_rows"].isna()])]


def refuse(rows: pd.DataFrame, bad: "pd.Series[bool]", key: str, fix: str) -> None:
    if bad.any():
        row = rows[bad].iloc[0]
        cell = "empty" if pd.isna(row[key]) or row[key] == "" else shown(schema.spell(row[key]))
        raise InputError(f"{row['source']}:{row['line']}: {key} is {cell}; {fix}")


def _texts(column: pd.Series) -> pd.Series:
    return pd.Series(column.astype("string").to_numpy(na_value=""), column.index, dtype=np.dtype(object))


def _numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce").astype(float)


def _check(rows: pd.DataFrame) -> None:
    statuses, times = get_args(Status), rows["median_us"]
    retyped = "it must be the c and hex digits that nnbench wrote; a spreadsheet must keep this column as text"
    refuse(rows, ~rows["case_id"].str.startswith("c"), "case_id", retyped)
    refuse(rows, ~rows["status"].isin(statuses), "status", f"it must be one of {', '.join(statuses)}")
    refuse(rows, ~rows["math"].isin(MATHS), "math", f"it must be one of {', '.join(MATHS)}")
    refuse(rows, rows["backend"] == "", "backend", "restore it")
    refuse(rows, ~(rows["count"] >= 1), "count", "it must be 1 or more")
    refuse(rows, (times <= 0) | np.isinf(times), "median_us", "it must be above 0; save it with all its digits")
    erased = rows["status"].isin(COMPLETED) & times.isna() & (rows["round_medians_us"] != "")
    refuse(rows, erased, "median_us", "the row was timed, so restore it")
    moved = pd.Series(list(map(_far_from_rounds, times.tolist(), rows["round_medians_us"].tolist())))
    refuse(rows, moved, "median_us", "that is far from its rounds; a spreadsheet may have misread the decimal point")
    fix = "an earlier row has the same case, device and implementation; keep each run in a file of its own"
    refuse(rows, rows.duplicated(["source", *CASE, *TARGET]), "case", fix)


def _far_from_rounds(median: float, rounds: str) -> bool:
    """Where the decimal mark is a comma, a spreadsheet reads 21.104 as 21104, and leaves the list of rounds as text."""
    try:
        if median / 100 < float(rounds.partition(" ")[0].replace(",", ".")) < 100 * median:
            return False
        times = list(map(float, rounds.replace(",", ".").split()))
    except ValueError:
        return False
    return len(times) > 1 and (median > 100 * max(times) or 100 * median < min(times))
