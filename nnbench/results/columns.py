"""Gathers the CSV's columns from where they are declared, and declares those that are worked out from others."""

import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from typing import Annotated, NamedTuple

from nnbench.measure import meters
from nnbench.measure.percentiles import Percentiles
from nnbench.measure.resources import Resources
from nnbench.measure.summary import Summary
from nnbench.problems.coverage import Coverage
from nnbench.problems.models.language import LanguageStep
from nnbench.problems.ops import BUILT_IN, RESERVED_NAMES
from nnbench.results.records import CaseRecord, Ceiling, Round, Start, TargetRecord
from nnbench.support.columns import Column, column_type, columns_of


class RunColumns(NamedTuple):
    threads: Annotated[int, Column("The threads that CPU devices had.")]
    seed: Annotated[int, Column("The seed of the generated inputs.")]
    cache: Annotated[str, Column("`warm`, `weights`, `cold` or `rotate`.")]
    run_cases: Annotated[int, Column("How many cases the run was to have.")]
    run_finished: Annotated[bool, Column("Whether the run got to its end.")]
    run_rows: Annotated[int, Column("How many rows the file was written with.")]


class DeviceColumns(NamedTuple):
    backend: Annotated[str, Column("The backend's name.")]
    device: Annotated[str, Column("The device's name.")]
    device_index: Annotated[int, Column("Its number among the backend's devices.")]
    device_kind: Annotated[str, Column("`gpu`, `cpu` or `other`. A software GPU counts as `cpu`.")]
    driver: Annotated[str, Column("The driver or library, with its version.")]


class DerivedColumns(NamedTuple):
    warnings: Annotated[str, Column("Any warnings about the result or the time, separated by spaces.")]
    gflops: Annotated[float, Column("The op's arithmetic divided by its time.")]
    gb_per_s: Annotated[float, Column("The bytes of its inputs and outputs divided by its time.")]
    bound: Annotated[str, Column("`compute`, `memory` or `launch`, whichever limit allows the least speed.")]
    roofline_share: Annotated[float, Column("The time that this limit allows, divided by `median_us`.")]
    tokens_per_s: Annotated[float, Column("The new tokens of a language model's step, divided by its time.")]


_BEFORE = columns_of(Start, RunColumns, CaseRecord)
_AFTER = columns_of(TargetRecord, DeviceColumns, Round, Summary, DerivedColumns, Ceiling, Resources, Coverage)
_AFTER = _AFTER | columns_of(Percentiles, LanguageStep, *meters.reading_types())
MEANINGS = {name: each.meaning for name, each in (_BEFORE | _AFTER).items()}
BEFORE_PARAMETERS = {name: each.type for name, each in _BEFORE.items()}
AFTER_PARAMETERS = {name: each.type for name, each in _AFTER.items()}
PARAMETER_COLUMNS = {
    key: column_type(next(op.model_fields[key].annotation for op in BUILT_IN if key in op.model_fields))
    for key in dict.fromkeys(key for op in BUILT_IN for key in op.model_fields)
    if not key.endswith("_range")  # a range is recorded as the scale and zero point that it sets
}
COLUMNS = BEFORE_PARAMETERS | PARAMETER_COLUMNS | AFTER_PARAMETERS


def own_parameters(names: Iterable[str], ops: Iterable[str]) -> list[str]:
    """In a table that may have ops of the user's, the unknown columns between nnbench's parameters and `host`."""
    if set(ops) <= RESERVED_NAMES:
        return []
    following = dropwhile(lambda name: name not in PARAMETER_COLUMNS, names)
    between = takewhile(lambda name: name not in AFTER_PARAMETERS, following)
    return [name for name in between if name not in COLUMNS and re.fullmatch(r"[a-z]\w*", str(name))]
