"""The public functions."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Literal

import pandas as pd

from nnbench import schema
from nnbench.analysis.compare import compare
from nnbench.cluster.members import survey_hosts
from nnbench.importers import import_workload
from nnbench.job.job import prepare
from nnbench.job.observer import Observer
from nnbench.results.csv_file import read_results
from nnbench.session import execute
from nnbench.workers import discovery

__all__ = ["compare", "devices", "import_workload", "read_results", "run"]

File = str | os.PathLike[str]


class _Logged(Observer):
    def note(self, text: str) -> None:
        logging.getLogger("nnbench").warning(text)


def run(
    workload: File | Sequence[File] = (),
    *,
    backend: str | Sequence[str] | None = None,
    config: File | None = None,
    set: Mapping[str, object] | None = None,
    only: str | Sequence[str] | None = None,
    output: File | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    check_only: bool | None = None,
    rounds: int | None = None,
    timeout: float | None = None,
    cache: Literal["warm", "cold"] | None = None,
    threads: int | None = None,
    seed: int | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    kernel_file: File | Sequence[File] | None = None,
    save_tensors: File | None = None,
    dim: Mapping[str, int] | None = None,
    variant: str | Sequence[str] | None = None,
    settings: str | Mapping[str, object] | None = None,
    tune: bool | None = None,
    retune: bool | None = None,
    tune_time: float | None = None,
    tune_cache: File | None = None,
    cluster: str | None = None,
    split: bool | None = None,
    host: str | Sequence[str] | None = None,
    environ: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Run workloads as `nnbench run` does, and return the rows. Files are written only if `output` is given.

    In `set`, a list is a sweep and a tuple is a pair: `{"batch": [1, 8], "conv.kernel": (3, 1)}`.
    Overrides are read from `environ`, which is `os.environ` by default.
    A failed row is a row; bad input raises InputError.
    """
    flags = {
        "backend": backend,
        "config": config,
        "only": only,
        "output": output,
        "resume": resume,
        "force": force,
        "check_only": check_only,
        "rounds": rounds,
        "timeout": timeout,
        "cache": cache,
        "threads": threads,
        "seed": seed,
        "atol": atol,
        "rtol": rtol,
        "kernel_file": kernel_file,
        "save_tensors": save_tensors,
        "dim": [f"{name}={size}" for name, size in dim.items()] if dim else None,
        "variant": variant,
        "settings": settings,
        "tune": tune,
        "retune": retune,
        "tune_time": tune_time,
        "tune_cache": tune_cache,
        "cluster": cluster,
        "split": split,
        "host": host,
    }
    assignments = [
        f"{key}={','.join(map(schema.spell, value if isinstance(value, list | range) else [value]))}"
        for key, value in (set or {}).items()
    ]
    sources = [str(source) for source in schema.listed(workload)]
    job = prepare(sources, assignments, flags, os.environ if environ is None else environ)
    observer = _Logged()
    for line in job.left_out:
        observer.note(line)
    return execute(job, observer, save=False).frame


def devices(*, cluster: str | None = None, host: str | Sequence[str] = ()) -> pd.DataFrame:
    """One row for each device, and one for each backend that has none, as `nnbench devices --json` has."""
    if cluster:
        hosts = survey_hosts(cluster, list(map(str, schema.listed(host))), _Logged().note)
        rows = [{"host": name} | asdict(each) for name, found in hosts.items() for each in found]
    else:
        rows = list(map(asdict, discovery.survey()))
    return pd.DataFrame(rows).astype({"device_index": "Int64"})
