"""Derives the table of results from a journal: one row for each case on each target."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

import pandas as pd

from nnbench.measure.summary import summarise
from nnbench.problems.ops.arithmetic import STRICT, Math, loosest
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS, PARAMETER_COLUMNS, TEXT, column_type
from nnbench.results.journal import Journal
from nnbench.results.records import COMPLETED, CaseRecord, Ceiling, Round, TargetRecord


def table(journal: Journal) -> pd.DataFrame:
    start = journal.start
    run: dict[str, Any] = {"run_cases": len(start.cases), "run_finished": journal.finished}
    run |= {"label": start.label or None, "paired_with": start.paired_with or None}
    rows = [
        _identity(journal, start.cases[case], journal.targets[target])
        | _outcome(start.cases[case], journal.rounds[case, target])
        | run
        for case, target in sorted(journal.rounds)
    ]
    return typed_frame(rows, BEFORE_PARAMETERS | PARAMETER_COLUMNS | _own_columns(start.cases) | AFTER_PARAMETERS)


def identities(journal: Journal, rows: Sequence[tuple[int, int]]) -> pd.DataFrame:
    """The columns that name rows, by case and target, which need not have run yet."""
    return pd.DataFrame([_identity(journal, journal.start.cases[case], journal.targets[at]) for case, at in rows])


def _own_columns(cases: Sequence[CaseRecord]) -> dict[str, str]:
    """For the parameters that only the user's ops have."""
    kinds: dict[str, set[type]] = {}
    for case in cases:
        for key in (key for key in case.parameters if key not in PARAMETER_COLUMNS):
            kinds.setdefault(key, set()).add(type(case.parameters[key]))
    return {key: column_type(*each) if len(each) == 1 else TEXT for key, each in kinds.items()}


def typed_frame(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """Column by column, since pandas would take a whole number with gaps through a float."""
    return pd.DataFrame(
        {name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in columns.items()}
    )


def device_columns(target: TargetRecord) -> dict[str, Any]:
    device = target.device
    return {
        "host": target.host,
        "backend": device.backend,
        "device": device.name,
        "device_index": device.index,
        "device_kind": device.kind,
        "driver": device.driver,
    }


def _identity(journal: Journal, case: CaseRecord, target: TargetRecord) -> dict[str, Any]:
    start = journal.start
    return {
        **start.model_dump(include={"format", "nnbench_version", "run_id", "started", "config"}),
        **{key: start.settings[key] for key in ("seed", "cache")},
        "threads": journal.hosts[target.host].threads if start.cluster else start.settings["threads"],
        **case.model_dump(include={"workload", "case", "case_id", "op", "count"}),
        **case.parameters,
        **(_rounded(asdict(case.coverage)) if case.coverage else {}),
        "math": loosest(cast(Math, case.parameters.get("math", STRICT)), target.math),
        "tensors": case.tensors or None,
        **device_columns(target),
        "implementation": target.implementation,
        "input_limit": target.input_limit,
    }


def _outcome(case: CaseRecord, rounds: list[Round]) -> dict[str, Any]:
    """A failure is always a row's last round, and takes away the times of those before it."""
    first, last = rounds[0], rounds[-1]

    def given(key: str) -> list[Any]:
        return [value for each in rounds if (value := getattr(each, key)) not in (None, "")]

    row: dict[str, Any] = {"status": first.status if last.status == "ok" else last.status, "tuned": first.tuned}
    doubts, warnings = dict(first.warnings), []
    # A library may choose another algorithm in each process.
    row |= {
        key: "; ".join(dict.fromkeys(given(key))) or None for key in ("variant", "settings", "kernel_hash", "tolerance")
    }
    row |= {key: max(given(key), default=None) for key in ("max_abs_err", "err_ratio")}
    row |= first.resources
    # Later rounds find the compiler's cache warm.
    row |= {"compile_ms": first.compile_ms, "first_run_us": first.first_run_us}
    row |= {key: statistics.median(given(key)) for key in ("upload_us", "download_us") if given(key)}
    if last.status in COMPLETED and last.samples:
        summary = summarise(given("samples"))
        row |= asdict(summary) | {
            "rounds": len(rounds),
            "round_medians_us": " ".join(f"{median:.6g}" for median in summary.round_medians_us),
            "gflops": case.flops / summary.median_us / 1e3,
            "gb_per_s": case.bytes / summary.median_us / 1e3,
        }
        if last.ceiling:
            row |= _roofline(case, last.ceiling, summary.median_us)
        if last.least_us and summary.median_us < last.least_us:
            doubts["impossible"] = f"the stored peaks allow no less than {last.least_us:.3g} us"
        warnings = summary.warnings
    details = [first.note, *(f"{name}: {each}" for name, each in doubts.items())]
    failure = "" if last.status in COMPLETED else last.message
    row["message"] = failure or "; ".join(filter(None, [first.message, *details])) or None
    row["warnings"] = " ".join([*doubts, *warnings]) or None
    return _rounded(row) | {"err_ratio": row["err_ratio"]}  # rounding must not bring a ratio above 1 back to 1


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return row | {key: float(f"{value:.6g}") for key, value in row.items() if isinstance(value, float)}


def _roofline(case: CaseRecord, ceiling: Ceiling, median_us: float) -> dict[str, Any]:
    least_us = {
        "compute": case.flops / ceiling.peak_gflops / 1e3,
        "memory": case.bytes / ceiling.peak_gb_per_s / 1e3,
        "launch": ceiling.launch_floor_us or 0.0,
    }
    bound = max(least_us, key=least_us.__getitem__)
    return ceiling.model_dump() | {"bound": bound, "roofline_share": least_us[bound] / median_us}
