"""The warnings that are shown to people."""

import pandas as pd


def shown_warnings(rows: pd.DataFrame) -> "pd.Series[str]":
    """`launch_bound` is about a launch on its own. Beside another limit of the roofline it would read as a denial."""
    bound = rows["bound"].isin(("compute", "memory"))
    return rows["warnings"].mask(bound, rows["warnings"].str.replace(r" ?launch_bound", "", regex=True).str.strip())
