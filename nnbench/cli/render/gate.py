"""Says why a gate fails, and what to do about it."""

import numpy as np
import pandas as pd

from nnbench.analysis.changes import Changes
from nnbench.analysis.gate import Gate
from nnbench.analysis.verdicts import VERDICTS
from nnbench.cli.render.changes import NOISE_ADVICE, row_name
from nnbench.cli.render.output import listing
from nnbench.cli.render.text import counted

_MOST_NAMED = 3
_COARSEST = 900
"""Per cent. A gate that is less sensitive than this is not worth offering."""


def gate_lines(changes: Changes, gate: Gate) -> list[str]:
    """A sentence or more for each kind of failure. A gate that passes has none."""
    reasons, lines = gate.reasons(changes), [f"{fault}." for fault in gate.faults(changes)]
    failed = changes.rows[reasons != ""].sort_values("verdict", key=lambda own: own.map(VERDICTS.index), kind="stable")
    for reason, rows in failed.groupby(reasons, sort=False):
        names = [f"{row_name(row)} on {row['target']}" for row in rows[:_MOST_NAMED].to_dict("records")]
        which = listing(names + [""] * (len(rows) - len(names)), _MOST_NAMED)
        counts = (rows["scope"] == "case").sum(), (rows["scope"] == "total").sum()
        number = " and ".join(counted(n, noun) for n, noun in zip(counts, ("row", "total"), strict=True) if n)
        why = cause(str(reason), " ".join(rows["incomparable"]), gate.sensitivity(changes))
        lines.append(f"{why} in {number} ({which}). {_remedy(str(reason), rows, changes, gate)}")
    return [f"The gate fails: {line}" for line in lines]


def cause(reason: str, incomparable: str, sensitivity: float) -> str:
    differing = " and ".join(dict.fromkeys(incomparable.split()))
    return {
        "unchecked": "no check could tell a right result from a wrong one",
        "incomparable": f"the runs differ in {differing}, so there is no evidence",
        "untimed": "a run has no time",
        "suspect": f"the time rose by over {sensitivity:g}%",
        "noisy": f"a slowdown of {sensitivity:g}% could hide",
    }.get(reason, f"the verdict is {reason}")


def _remedy(reason: str, rows: pd.DataFrame, changes: Changes, gate: Gate) -> str:
    def without(verdict: str) -> str:
        return f"--fail-on {','.join(each for each in gate.failing if each != verdict) or 'broken'}"

    history, sharper = changes.method == "history", NOISE_ADVICE[changes.method]
    accept = "leave out the runs before the change" if history else "make the later run your baseline"
    untimed = f"To gate on the results alone, give only {without('slower')}."
    enough = 100 * (np.max(rows[["ruled_out", "detectable"]].to_numpy(float)) - 1)
    coarser = (
        f"To accept a coarser one, give --require-sensitivity {enough + 1:.0f}." if enough < _COARSEST else untimed
    )
    return {
        "slower": f"If that is meant, {accept}.",
        "broken": "The `message` column of the later run says why.",
        "removed": "See that its driver loads and its case still runs. "
        f"If that is meant, {accept}, or give only {without('removed')}.",
        "unchecked": "The `message` column says why. Mend that, and repeat the run.",
        "incomparable": f"Repeat the run under the same conditions, or {accept}.",
        "untimed": f"Repeat that run without --check-only. {untimed}",
        "suspect": f"If that may be noise, {'run it again' if history else sharper}. If it is meant, {accept}.",
        "noisy": f"For a sharper comparison, {sharper}. {coarser}",
    }.get(reason, f"To allow that, leave {reason} out of --fail-on.")
