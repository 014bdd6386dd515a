import pandas as pd

from nnbench.results.migrations import UNCHECKED_WARNINGS

RESULT_ADVICE = {
    "fragile": "The result is right on ordinary inputs, but wrong on hard ones. Without --no-strict, the row fails.",
    "biased": "The rounding errs in one direction, which adds up over a network. Without --no-strict, the row fails.",
    "wrong_candidate": "Some of the kernel's tuning values give wrong results. Without --no-strict, the row fails.",
    **UNCHECKED_WARNINGS,
}
"""These warnings cast doubt on a result. A row's `message` has the details."""


def shown_warnings(rows: pd.DataFrame) -> "pd.Series[str]":
    """`launch_bound` is about a launch on its own. Beside another limit of the roofline it would read as a denial."""
    bound = rows["bound"].isin(("compute", "memory"))
    return rows["warnings"].mask(bound, rows["warnings"].str.replace(r" ?launch_bound", "", regex=True).str.strip())
