"""Whether a comparison passes, and whether it was sharp enough for that to mean anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnbench.analysis.changes import Changes
from nnbench.analysis.compare import per_cent
from nnbench.analysis.verdicts import REGRESSIONS, VERDICTS
from nnbench.support.errors import InputError, shown, suggest


@dataclass(frozen=True)
class Gate:
    failing: tuple[str, ...] = ()
    """Verdicts."""
    sensitivity: float | None = None
    """In per cent: the slowdown that no row may be able to hide."""

    @classmethod
    def parse(cls, lists: Sequence[str], regression: bool, sensitivity: str | None) -> "Gate":
        named = [word for each in lists for word in each.lower().replace(",", " ").split() or [""]]
        for word in named:
            if word not in VERDICTS:
                raise InputError(f"--fail-on: unknown verdict {shown(word)}; {suggest(word, VERDICTS)}")
        failing = tuple(each for each in VERDICTS if each in named or (regression and each in REGRESSIONS))
        return cls(failing, None if sensitivity is None else per_cent("require-sensitivity", sensitivity))

    def __bool__(self) -> bool:
        return bool(self.failing) or self.sensitivity is not None

    def too_coarse(self, rows: pd.DataFrame) -> "pd.Series[bool]":
        """A slowdown of that size would not have been called `slower`, and the verdict does not rule one out."""
        if self.sensitivity is None:
            return pd.Series(False, rows.index)
        most = 1 + self.sensitivity / 100
        settled = (rows["verdict"] == "slower") | ((rows["verdict"] != "unsure") & (rows["ratio_high"] <= most))
        return _ran_twice(rows) & ~settled & ~(rows["detectable"] <= most)

    def undecided(self, changes: Changes) -> list[bool]:
        """For each row of the later run, whether more rounds could settle it."""
        rows = changes.rows[changes.rows["after_status"] != ""]
        return ((rows["verdict"] == "unsure") | self.too_coarse(rows)).tolist()

    def fault(self, changes: Changes) -> str:
        """Why it fails, or nothing if it passes."""
        if not self:
            return ""
        if changes.unfinished:
            return f"the gate fails: {changes.unfinished[0]}"
        if not changes.matched:
            return "the gate fails, since nothing matched; run the same cases on the same backends"
        counts = changes.rows["verdict"].value_counts()
        tripped = [f"{counts[verdict]:,} {verdict}" for verdict in self.failing if verdict in counts]
        if coarse := self.too_coarse(changes.rows).sum():
            tripped.append(f"a slowdown of {self.sensitivity:g}% could hide in {coarse:,} of the rows and totals")
        return f"the gate fails: {', '.join(tripped)}" if tripped else ""


def blind(changes: Changes) -> pd.DataFrame:
    """The pairs and totals that are too noisy for their threshold: they would be unsure even had nothing changed."""
    rows = changes.rows
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = np.log(rows["ratio_high"].astype(float) / rows["ratio_low"].astype(float)) / 2
    sharp: pd.Series[bool] = reach <= np.log1p(changes.threshold / 100)
    return rows[(rows["verdict"] == "unsure") & ~sharp]


def _ran_twice(rows: pd.DataFrame) -> "pd.Series[bool]":
    return (rows["scope"] == "total") | ((rows["before_status"] == "ok") & (rows["after_status"] == "ok"))
