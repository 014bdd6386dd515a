"""The public functions."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pandas as pd

from nnbench import schema
from nnbench.analysis.compare import compare
from nnbench.cluster.members import survey_hosts
from nnbench.errors import suggest
from nnbench.importers import import_workload
from nnbench.job.job import prepare
from nnbench.job.observer import Observer
from nnbench.options import declared
from nnbench.results.csv_file import read_results
from nnbench.session import execute
from nnbench.workers import discovery

__all__ = ["compare", "devices", "import_workload", "read_results", "run"]

File = str | os.PathLike[str]

_KEYWORDS = [key for key, option in declared().items() if option.api]


class _Logged(Observer):
    def note(self, text: str) -> None:
        logging.getLogger("nnbench").warning(text)


def run(
    workload: File | Sequence[File] = (),
    *,
    set: Mapping[str, object] | None = None,
    environ: Mapping[str, str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run workloads as `nnbench run` does, and return the rows. Files are written only if `output` is given.

    Each flag is a keyword, as in `check_only=True` or `backend=["numpy", "opencl"]`.
    In `set`, a list or an array is a sweep, and a tuple is a pair: `{"batch": [1, 8], "conv.kernel": (3, 1)}`.
    Overrides are read from `environ`, which is `os.environ` by default.
    A failed row is a row; bad input raises InputError.
    """
    if unknown := [key for key in options if key not in _KEYWORDS]:
        raise TypeError(f"run() got an unexpected keyword argument {unknown[0]!r}; {suggest(unknown[0], _KEYWORDS)}")
    assignments = [f"{key}={','.join(map(schema.spell, _sweep(value)))}" for key, value in (set or {}).items()]
    sources = [str(source) for source in schema.listed(workload)]
    job = prepare(sources, assignments, options, os.environ if environ is None else environ)
    observer = _Logged()
    for line in job.left_out:
        observer.note(line)
    return execute(job, observer, save=False).frame


def _sweep(value: object) -> list[object]:
    """Any collection but a tuple is one, such as an array or a column. The rows of a matrix are pairs."""
    if isinstance(value, str | tuple) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return [value]
    return [tuple(each) if isinstance(each, np.ndarray) else each for each in value]


*_named, _ = signature(run).parameters.values()
run.__signature__ = signature(run).replace(  # type: ignore[attr-defined]
    parameters=[*_named, *(Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in _KEYWORDS)]
)


def devices(*, cluster: str | None = None, host: str | Sequence[str] = ()) -> pd.DataFrame:
    """One row for each device, and one for each backend that has none, as `nnbench devices --json` has."""
    if cluster:
        hosts = survey_hosts(cluster, list(map(str, schema.listed(host))), _Logged().note)
        rows = [{"host": name} | asdict(each) for name, found in hosts.items() for each in found]
    else:
        rows = list(map(asdict, discovery.survey(_Logged().note)))
    return pd.DataFrame(rows).astype({"device_index": "Int64"})
