"""The CSV's columns, and the type that each is read back as."""

from types import UnionType
from typing import Annotated, Union, get_args, get_origin

from nnbench.ops import OPS, PARAMETERS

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
}


def _parameter_type(key: str) -> str:
    annotation = next(op.model_fields[key].annotation for op in OPS.values() if key in op.model_fields)
    kind = annotation
    while get_origin(kind) in (UnionType, Union, Annotated):
        kind = get_args(kind)[0]
    return {bool: FLAG, int: WHOLE, float: REAL}.get(kind, TEXT)  # type: ignore[arg-type]


# A range is recorded as the scale and zero point that it sets.
PARAMETER_COLUMNS = {key: _parameter_type(key) for key in PARAMETERS if not key.endswith("_range")}
COLUMNS = BEFORE_PARAMETERS | PARAMETER_COLUMNS | AFTER_PARAMETERS
