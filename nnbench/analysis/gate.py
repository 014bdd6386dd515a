"""The one rule by which `compare`, `ab` and `history` pass: there must be evidence that nothing got worse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnbench.analysis.changes import Changes
from nnbench.analysis.compare import per_cent
from nnbench.analysis.verdicts import REGRESSIONS, VERDICTS
from nnbench.support.errors import InputError, shown, suggest

SENSITIVITY_PERCENT = 25.0


@dataclass(frozen=True)
class Gate:
    failing: tuple[str, ...] = ()
    """A row fails if it has one of these verdicts."""
    required: float | None = None
    """The sensitivity that the user named."""

    @classmethod
    def parse(cls, lists: Sequence[str], regression: bool, sensitivity: str | None) -> "Gate":
        named = [word for each in lists for word in each.lower().replace(",", " ").split() or [""]]
        for word in named:
            if word not in VERDICTS:
                raise InputError(f"--fail-on: unknown verdict {shown(word)}; {suggest(word, VERDICTS)}")
        failing = tuple(dict.fromkeys([*REGRESSIONS * regression, *named]))
        return cls(failing, None if sensitivity is None else per_cent("require-sensitivity", sensitivity))

    def __bool__(self) -> bool:
        return bool(self.failing) or self.required is not None

    def sensitivity(self, changes: Changes) -> float:
        """In per cent: the slowdown that must be ruled out. By default, one below the threshold need not be."""
        return max(SENSITIVITY_PERCENT, changes.threshold) if self.required is None else self.required

    @property
    def judges_time(self) -> bool:
        return "slower" in self.failing or self.required is not None

    def faults(self, changes: Changes) -> list[str]:
        """Why the runs as a whole are no evidence."""
        if not changes.matched:
            return [*changes.unfinished, "nothing matched. Run the same cases on the same backends"]
        if self.failing and not (changes.rows["after_status"] == "ok").any():
            return [*changes.unfinished, "no row is ok in the later run. The `message` column of its CSV says why"]
        return changes.unfinished

    def reasons(self, changes: Changes) -> "pd.Series[str]":
        """For each row and total, a word for why it fails, or nothing."""
        rows, most = changes.rows, 1 + self.sensitivity(changes) / 100
        was, now, verdict = rows["before_status"], rows["after_status"], rows["verdict"]
        judged = ((rows["scope"] == "total") | ((was == "ok") & (now == "ok"))) & self.judges_time
        timed = rows["before_us"].notna(), rows["after_us"].notna()
        measured = judged & timed[0] & timed[1]
        # Where not one row of a backend could be decided, a narrow interval among them may be luck.
        unseen = ~(rows["detectable"] <= most) & _whole_target_too_noisy(changes)
        tests = {name: verdict == name for name in self.failing}
        tests["added"] = (rows["scope"] == "case") & (was == "") & ("added" in self.failing)
        tests["unchecked"] = (now == "unchecked") & (self.judges_time or "broken" in self.failing)
        tests["unchecked"] |= (was == "unchecked") & (now == "ok") & timed[0] & self.judges_time
        tests["incomparable"] = judged & (rows["incomparable"] != "")
        tests["untimed"] = judged & ~measured & (timed[0] | timed[1] | (self.required is not None))
        tests["suspect"] = measured & (rows["ratio"] > most)
        tests["noisy"] = measured & (~(rows["ruled_out"] <= most) | unseen)
        return pd.Series(np.select(list(tests.values()), list(tests), ""), rows.index, dtype=object)

    def undecided(self, changes: Changes) -> list[bool]:
        """For each row of the later run, whether more rounds could settle it."""
        rows = changes.rows
        coarse = self.reasons(changes).isin(("suspect", "noisy")) & (rows["verdict"] != "slower")
        wanted = ((rows["verdict"] == "unsure") & rows["ratio"].notna()) | coarse
        return wanted[rows["after_status"] != ""].tolist()


ON_REGRESSION = Gate.parse((), True, None)
"""What `--fail-on-regression` asks for. JUnit and the report go by it where no gate is asked for."""


def too_noisy(changes: Changes) -> "pd.Series[bool]":
    """The pairs and totals that are too noisy for their threshold: they would be unsure even had nothing changed."""
    rows = changes.rows
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = np.log(rows["ratio_high"].astype(float) / rows["ratio_low"].astype(float)) / 2
    sharp: pd.Series[bool] = reach <= np.log1p(changes.threshold / 100)
    return (rows["verdict"] == "unsure") & rows["ratio"].notna() & ~sharp


def _whole_target_too_noisy(changes: Changes) -> "pd.Series[bool]":
    rows = changes.rows
    seeing = (rows["scope"] == "case") & rows["ratio"].notna() & ~too_noisy(changes)
    return ~rows["target"].isin(rows["target"][seeing])
