"""Derives the table of results from a journal: one row for each case on each target."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

import pandas as pd

from nnbench.measure import meters
from nnbench.measure.percentiles import percentiles
from nnbench.measure.summary import summarise
from nnbench.problems.arithmetic import STRICT, Math, loosest
from nnbench.problems.models.model import Model
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS, PARAMETER_COLUMNS, DeviceColumns, RunColumns
from nnbench.results.journal import Journal
from nnbench.results.records import COMPLETED, CaseRecord, Ceiling, Record, Round, TargetRecord
from nnbench.support.columns import TEXT, cells, column_type, columns_of


def table(journal: Journal) -> pd.DataFrame:
    cases = journal.start.cases
    rows = [
        _identity(journal, cases[case], journal.targets[target]) | _outcome(cases[case], journal.rounds[case, target])
        for case, target in sorted(journal.rounds)
    ]
    return typed_frame(rows, BEFORE_PARAMETERS | PARAMETER_COLUMNS | _own_columns(cases) | AFTER_PARAMETERS)


def identities(journal: Journal, rows: Sequence[tuple[int, int]]) -> pd.DataFrame:
    """The columns that name rows, by case and target, which need not have run yet."""
    return pd.DataFrame([_identity(journal, journal.start.cases[case], journal.targets[at]) for case, at in rows])


def _own_columns(cases: Sequence[CaseRecord]) -> dict[str, str]:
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


def target_columns(target: TargetRecord) -> dict[str, Any]:
    device = target.device
    return (
        _declared(target)
        | DeviceColumns(device.backend, device.name, device.index, device.kind, device.driver)._asdict()
    )


def _declared(record: Record) -> dict[str, Any]:
    return {name: value for name in columns_of(type(record)) if (value := getattr(record, name)) != ""}


def _identity(journal: Journal, case: CaseRecord, target: TargetRecord) -> dict[str, Any]:
    start, settings = journal.start, journal.start.settings
    threads = journal.hosts[target.host].threads if start.cluster else target.threads or settings["threads"]
    progress = len(start.cases), journal.finished, len(journal.rounds)
    return {
        **_declared(start),
        **RunColumns(threads, settings["seed"], settings["cache"], *progress)._asdict(),
        **_declared(case),
        **case.parameters,
        **(rounded(asdict(case.coverage)) if case.coverage else {}),
        **(asdict(case.step) if case.step else {}),
        "math": loosest(cast(Math, case.parameters.get("math", STRICT)), target.math),
        **target_columns(target),
    }


def _outcome(case: CaseRecord, rounds: list[Round]) -> dict[str, Any]:
    """A failure is always a row's last round, and takes away the times of those before it."""
    first, last = rounds[0], rounds[-1]
    doubts = {name: details for each in rounds for name, details in each.warnings.items()}
    row, warnings = cells(columns_of(Round), list(map(vars, rounds))) | first.resources, list(doubts)
    details = [first.message, first.note, *(f"{name}: {each}" for name, each in doubts.items())]
    if last.status not in COMPLETED:
        row["status"], details = last.status, [last.message] if last.message else details
    elif samples := [each.samples for each in rounds if each.samples]:
        summary = summarise(samples)
        row |= vars(summary) | cells(columns_of(*meters.reading_types()), [each.readings for each in samples])
        row |= {"gflops": case.flops / summary.median_us / 1e3, "gb_per_s": case.bytes / summary.median_us / 1e3}
        row |= _roofline(case, last.ceiling, summary.median_us) if last.ceiling else {}
        warnings += summary.warnings
        if case.op == Model.name:
            row |= percentiles([time for each in samples for time in each.times_us])._asdict()
            row |= {"tokens_per_s": case.step.tokens / summary.median_us * 1e6} if case.step else {}
    if cache := (first.samples and first.samples.cache) or first.cache:
        row["cache"] = cache
    row |= {"message": "; ".join(filter(None, details)) or None, "warnings": " ".join(warnings) or None}
    return rounded(row) | {"err_ratio": row.get("err_ratio")}  # rounding must not bring a ratio above 1 back to 1


def rounded(row: dict[str, Any]) -> dict[str, Any]:
    return row | {key: float(f"{value:.6g}") for key, value in row.items() if isinstance(value, float)}


def _roofline(case: CaseRecord, ceiling: Ceiling, median_us: float) -> dict[str, Any]:
    least_us = {
        "compute": case.flops / ceiling.peak_gflops / 1e3,
        "memory": case.bytes / ceiling.peak_gb_per_s / 1e3,
        "launch": ceiling.launch_floor_us or 0.0,
    }
    bound = max(least_us, key=least_us.__getitem__)
    return ceiling.model_dump() | {"bound": bound, "roofline_share": least_us[bound] / median_us}
