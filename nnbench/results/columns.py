"""The CSV's columns, and the type that each is read back as."""

import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from nnbench.problems.ops import BUILT_IN

TEXT, WHOLE, REAL, FLAG = "string", "Int64", "float64", "boolean"

BEFORE_PARAMETERS = {
    "format": WHOLE,
    "nnbench_version": TEXT,
    "run_id": TEXT,
    "started": TEXT,
    "config": TEXT,
    "threads": WHOLE,
    "seed": WHOLE,
    "workload": TEXT,
    "case": TEXT,
    "case_id": TEXT,
    "op": TEXT,
    "count": WHOLE,
    "tensors": TEXT,
}
AFTER_PARAMETERS = {
    "host": TEXT,
    "backend": TEXT,
    "device": TEXT,
    "device_index": WHOLE,
    "device_kind": TEXT,
    "driver": TEXT,
    "implementation": TEXT,
    "variant": TEXT,
    "settings": TEXT,
    "tuned": FLAG,
    "kernel_hash": TEXT,
    "status": TEXT,
    "message": TEXT,
    "max_abs_err": REAL,
    "err_ratio": REAL,
    "tolerance": TEXT,
    "median_us": REAL,
    "ci_low_us": REAL,
    "ci_high_us": REAL,
    "min_us": REAL,
    "samples": WHOLE,
    "rounds": WHOLE,
    "round_medians_us": TEXT,
    "timer": TEXT,
    "cache": TEXT,
    "wall_us": REAL,
    "compile_ms": REAL,
    "first_run_us": REAL,
    "upload_us": REAL,
    "download_us": REAL,
    "gflops": REAL,
    "gb_per_s": REAL,
    "peak_gflops": REAL,
    "peak_gb_per_s": REAL,
    "launch_floor_us": REAL,
    "roofline_share": REAL,
    "bound": TEXT,
    "clock_mhz": REAL,
    "warnings": TEXT,
    "run_cases": WHOLE,
    "run_finished": FLAG,
    "registers": WHOLE,
    "shared_bytes": WHOLE,
    "spill_bytes": WHOLE,
    "coverage": REAL,
    "work_share": REAL,
    "left_out": TEXT,
    "work_unknown": FLAG,
    "temperature_c": REAL,
    "label": TEXT,
    "paired_with": TEXT,
    "input_limit": REAL,
}


def column_type(annotation: Any) -> str:
    kind = annotation
    while get_origin(kind) in (UnionType, Union, Annotated):
        kind = get_args(kind)[0]
    return {bool: FLAG, int: WHOLE, float: REAL}.get(kind, TEXT)


PARAMETER_COLUMNS = {
    key: column_type(next(op.model_fields[key].annotation for op in BUILT_IN if key in op.model_fields))
    for key in dict.fromkeys(key for op in BUILT_IN for key in op.model_fields)
    if not key.endswith("_range")  # a range is recorded as the scale and zero point that it sets
}
COLUMNS = BEFORE_PARAMETERS | PARAMETER_COLUMNS | AFTER_PARAMETERS


def own_parameters(names: Iterable[str], ops: Iterable[str]) -> list[str]:
    """In a table that has ops of the user's, the unknown columns between nnbench's parameters and `host`."""
    if set(ops) <= {op.name for op in BUILT_IN}:
        return []
    following = dropwhile(lambda name: name not in PARAMETER_COLUMNS, names)
    between = takewhile(lambda name: name not in AFTER_PARAMETERS, following)
    return [name for name in between if name not in COLUMNS and re.fullmatch(r"[a-z]\w*", str(name))]
