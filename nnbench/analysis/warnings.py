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


def noise_note(table: pd.DataFrame) -> str:
    """Says how many timed rows are `noisy` and what that does to the verdict. It is empty if none is."""
    timed = table.reindex(columns=["warnings"])["warnings"][table["median_us"].notna()]
    if not (noisy := sum("noisy" in str(warnings).split() for warnings in timed)):
        return ""
    rows = f"{noisy:,} of {len(timed):,} timed rows" if len(timed) > 1 else "The one timed row"
    return (
        f"{rows} {'is' if noisy == 1 else 'are'} noisy, which widens the intervals. A lead counts as clear only beyond "
        "them, so a clear lead allows for the noise, but a small one can be missed and the ratios are rough."
    )
