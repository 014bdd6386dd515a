"""The one place that knows the files of earlier releases. Each is brought up to date as it is read.

Format 1 was written by nnbench 0.1, and format 2 from 0.2 on.
"""

import hashlib
import json
import statistics
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from nnbench.problems.arithmetic import STRICT
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from nnbench.kernels.user.file import UserKernel

FORMAT = 2

UNCHECKED_WARNINGS = {
    "vacuous": "An output of zeros would have passed this tolerance. Run the case again.",
    "impossible": "The time is shorter than the stored peaks allowed. Run the case again.",
}
"""Format 1 left a row `ok` with one of these, although no check vouched for it. It is judged as `unchecked`."""

NO_HASH = ""
"""Format 1 kept no hash of a winner's kernels."""

_READINGS = ("clock_mhz", "throttled", "unheld", "contended", "temperature_c", "hot", "emulated")


def require_known(format_: object, path: object) -> None:
    if format_ not in (None, *range(1, FORMAT + 1)):
        raise InputError(f"{path} has format {format_}, and this nnbench reads formats up to {FORMAT}; upgrade nnbench")


class JournalUpgrade:
    """It upgrades one journal's lines in their order, given the first."""

    def __init__(self, start: dict[str, Any]) -> None:
        self._start, self._old = start, start.get("format", 1) == 1
        self._rounds = defaultdict[tuple[int, int], list[str]](list)

    def line(self, text: str) -> str:
        if not self._old:
            return text
        record = json.loads(text)
        if samples := record.get("samples"):
            samples["readings"] = {key: value for key in _READINGS if (value := samples.pop(key, None)) is not None}
        if record.get("type") == "round":
            self._rounds[record["case"], record["target"]].append(record.get("status", "ok"))
            times = samples and samples["device_us" if samples["timer_agrees"] else "wall_us"]
            if times and (least := record.get("least_us")) and statistics.median(times) < least:
                doubt = {"impossible": f"the stored peaks allow no less than {least:.3g} us"}
                record["warnings"] = record.get("warnings", {}) | doubt
        return json.dumps(record)

    def last_lines(self) -> list[str]:
        """The earliest journals have no line that marks the end, so their rounds must show that they are whole."""
        start = self._start
        if not self._old or start.get("marks_end") or start.get("command", "run") != "run":
            return []
        planned = 1 if start["settings"]["check_only"] else start["settings"]["rounds"]
        begun = {case for case, _ in self._rounds}
        short = any(len(each) < planned and each[-1] == "ok" for each in self._rounds.values())
        return ['{"type": "end"}'] * (len(begun) == len(start["cases"]) and not short)


def upgrade_rows(rows: "pd.DataFrame") -> None:
    """Upgrades a table that has every column, with its absent text empty."""
    rows["math"] = rows["math"].replace("", STRICT)
    doubted = [cell for cell in rows["warnings"].unique() if UNCHECKED_WARNINGS.keys() & cell.split()]
    rows.loc[(rows["status"] == "ok") & rows["warnings"].isin(doubted), "status"] = "unchecked"
    rows.loc[rows["work_unknown"] == 1, ["coverage", "work_share"]] = float("nan")  # format 1 held guesses there


def truncated(rows: "pd.DataFrame") -> list[str]:
    """Returns the files of finished runs that lack whole cases, or whose last case lacks rows.

    Format 1 does not say how many rows its run had. But every device has a row for each layer, and every kernel has
    one for each case of its op.
    """

    def number(*keys: str) -> "pd.Series[int]":
        return rows.groupby(list(keys), sort=False).ngroup()

    runs, cases = number("source", "run_id"), number("workload", "case", "case_id")
    short = cases.groupby(runs).nunique() < rows["run_cases"].groupby(runs).max()
    last, ops = cases == cases.groupby(runs).transform("last"), rows["op"].groupby(runs).transform("last")
    device = "backend", "device", "device_index"
    for targets, due in ((number(*device), ops != "model"), (number(*device, "implementation"), rows["op"] == ops)):
        short |= targets.where(last).groupby(runs).nunique() < targets.where(due).groupby(runs).nunique()
    return list(rows["source"][runs.isin(short.index[short])].unique())


def stored_line(record: dict[str, Any], path: object) -> dict[str, Any]:
    """Upgrades a line of a tuning cache or of the peaks."""
    require_known(record.get("format"), path)
    if isinstance(key := record.pop("question", None), dict):
        record = {"kernel_hash": NO_HASH, "candidates": []} | record | {"key": key, "format": FORMAT}
    return record


def earlier_source(kernel: "UserKernel | None") -> str:
    """Returns the `source` under which format 1 kept this kernel's winners, unless that left some of it out.

    nnbench's own kernels have changed since, so their winners no longer hold.
    """
    if not kernel:
        return ""
    header, function = kernel.header, kernel.function
    keys = ("name", "description", "backend", "op", "when", "dtypes", "tune", "constraints", "scratch")
    if header.input_limit or (function and any(each.path for each in function.dependencies)):
        return ""
    if function:
        code = hashlib.sha256(function.code.source + function.pickled).hexdigest()
        rest = ", ".join(map(repr, (header.math, function.entry, function.prepare, code)))
        text = f"({_spelt('FunctionHeader', header, keys)}, {rest})"
    else:
        steps = ("source", "entry", "items", "local", "buffers", "options")
        groups = kernel.prepare, kernel.launches
        listed = (", ".join(f"({_spelt('Step', x.step, steps)}, {x.code!r})" for x in each) for each in groups)
        text = "({}, [[{}], [{}]])".format(_spelt("Header", header, keys), *listed) + header.math.removeprefix("strict")
        text += "".join(launch.step.shared_bytes for each in groups for launch in each)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _spelt(kind: str, value: object, keys: tuple[str, ...]) -> str:
    return f"{kind}({', '.join(f'{key}={getattr(value, key)!r}' for key in keys)})"
