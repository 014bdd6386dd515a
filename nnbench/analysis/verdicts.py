"""What a comparison of two runs can say of a row, and what the statuses alone decide."""

import numpy as np
import pandas as pd

from nnbench.analysis.load import has_warning
from nnbench.results.records import COMPLETED, PASSING

VERDICTS = ("broken", "slower", "removed", "fixed", "faster", "added", "unsure", "same")
"""The most pressing come first."""
REGRESSIONS = ("slower", "broken", "removed")
THRESHOLD_PERCENT = 5.0


def states(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's status, or the warning for which an `ok` row would be `wrong` in a strict run."""
    found = rows["status"]
    for warning in ("biased", "fragile"):
        found = found.mask((rows["status"] == "ok") & has_warning(rows, warning), warning)
    return found


def absent(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the missing side of rows that are in one run only."""
    return rows.assign(status="", warnings="", median_us=np.nan)


def status_verdicts(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The `verdict` and `note` of each pair. Both are empty where it is for the times to decide."""
    was, now, before, after = old["status"], new["status"], states(old), states(new)
    doubted, renamed = after != now, old["implementation"] != new["implementation"]
    reason, change = _reasons(new), "was " + before + ", now " + after
    outcomes = [
        (now == "", "removed", _reasons(old)),
        (was.isin(COMPLETED) & ~now.isin(COMPLETED), "broken", reason),
        (was.isin(("", *PASSING)) & ~now.isin(PASSING), "broken", reason),
        ((now == "wrong") & ((was != "wrong") | renamed), "broken", reason),
        (doubted & was.isin(("", *PASSING)) & (before != after) & (before != "fragile"), "broken", "now " + after),
        (was == "", "added", reason),
        (now == "unchecked", "unsure", reason),
        ((was == "unchecked") & old["median_us"].notna(), "unsure", "the earlier time is unchecked; run that again"),
        ((was != "ok") & (after == "ok"), "fixed", "was " + was),
        ((now != "ok") & (was == now), "same", "still " + now),
        ((was != "ok") | (now != "ok"), "same", change),
    ]
    tests, verdicts, notes = zip(*outcomes, strict=True)
    return pd.DataFrame({"verdict": np.select(tests, verdicts, ""), "note": np.select(tests, notes, "")}, new.index)


def _reasons(rows: pd.DataFrame) -> "pd.Series[str]":
    return (rows["status"] + ": " + rows["message"]).str.removesuffix(": ").where(rows["status"] != "ok", "")
