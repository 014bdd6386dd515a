"""Derives the table of a conformance run from its journal: one row for each conversion, width and device."""

from collections import Counter
from typing import Any

import pandas as pd

from nnbench.measure.summary import summarise
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS
from nnbench.results.rows import rounded, target_columns, typed_frame
from nnbench.support.columns import FLAG, REAL, TEXT, WHOLE
from nnbench.tools.conform.cases import CONVERSIONS, Conversion
from nnbench.tools.conform.inputs import Depth
from nnbench.tools.conform.journal import ConformJournal, ConformRound
from nnbench.tools.conform.judge import ConversionTally
from nnbench.tools.conform.reference import MODES
from nnbench.tools.conform.service import TIMED_INPUTS

_NAMES = (
    *("case", "vector_width", "backend", "device", "status", "inputs", "mismatches", "first_bad_input", "expected"),
    *("actual", "message", "undefined", "exhaustive", "nan_inputs", "nan_mismatches", "first_bad_nan", "nan_actual"),
    *("rounding", "denormals", "throughput_gelem_per_s", "median_us", "ci_low_us", "ci_high_us", "timer", "cache"),
    *("warnings", "threads", "host", "device_index", "device_kind", "driver", "format", "nnbench_version", "run_id"),
    *("started", "seed", "ftz", "run_finished"),
)
_TYPES = dict.fromkeys(("vector_width", "inputs", "mismatches", "undefined", "nan_inputs", "nan_mismatches"), WHOLE)
_TYPES |= {"exhaustive": FLAG, "ftz": FLAG, "throughput_gelem_per_s": REAL} | BEFORE_PARAMETERS | AFTER_PARAMETERS
COLUMNS = {name: _TYPES.get(name, TEXT) for name in _NAMES}
_REMARKS = {
    "nan_mismatches": "NaNs with another result",
    "zero_signs": "zeros with the other sign",
    "infinities": "infinities with another result",
}


def table(journal: ConformJournal, finished: bool) -> pd.DataFrame:
    start, order, rows = journal.start, {name: index for index, name in enumerate(CONVERSIONS)}, []
    depth = Depth(*(start.settings[key] for key in ("samples", "exhaustive", "seed")))
    run = start.model_dump(include={"format", "nnbench_version", "run_id", "started"}) | {"run_finished": finished}
    run |= {key: start.settings.get(key) for key in ("seed", "ftz", "cache", "threads")}
    for row, target in sorted(journal.outcomes, key=lambda key: (key[1], order[key[0].case], key[0].width)):
        names = {"case": row.case, "vector_width": row.width} | target_columns(start.targets[target])
        rows.append(run | names | _outcome(row.conversion, depth, journal.outcomes[row, target]))
    return typed_frame(rows, COLUMNS)


def _outcome(conversion: Conversion, depth: Depth, outcomes: list[ConformRound]) -> dict[str, Any]:
    check, last = outcomes[0], outcomes[-1]
    row: dict[str, Any] = {"status": last.status}
    if check.tally:
        row |= findings(conversion, check.tally) | {"exhaustive": depth.covers(conversion.source)}
    if last.message:
        row["message"] = last.message
    if last.samples:
        summary = summarise([each.samples for each in outcomes if each.samples])
        row |= rounded(vars(summary) | {"throughput_gelem_per_s": TIMED_INPUTS / summary.median_us / 1e3})
        row["warnings"] = " ".join(summary.warnings) or None
    return row


def findings(conversion: Conversion, tally: ConversionTally) -> dict[str, Any]:
    counts, source, to = Counter(tally.counts), conversion.source, conversion.to
    row: dict[str, Any] = {key: counts[key] for key in ("inputs", "mismatches", "undefined")}
    remarks = [f"{text}: {counts[key]:,}" for key, text in _REMARKS.items() if counts[key]]
    if miss := tally.first:
        row |= {"first_bad_input": source.hex(miss.input), "expected": to.hex(miss.expected)}
        row["actual"] = to.hex(miss.actual)
        remarks.insert(0, f"{source.text(miss.input)} gave {to.text(miss.actual)}, not {to.text(miss.expected)}")
    if counts["nan_inputs"]:
        row |= {key: counts[key] for key in ("nan_inputs", "nan_mismatches")}
    if miss := tally.first_nan:
        row |= {"first_bad_nan": source.hex(miss.input), "nan_actual": to.hex(miss.actual)}
    if counts["rounded"]:
        row["rounding"] = next((mode for mode in MODES if counts[mode] == counts["rounded"]), "mixed")
    if seen := [key for key in ("kept", "flushed") if counts[key]]:
        row["denormals"] = seen[0] if len(seen) == 1 else "mixed"
    return row | {"message": "; ".join(remarks) or None}
