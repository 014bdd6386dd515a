"""`nnbench.check`. It makes no table, so that a test need not wait for pandas."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from nnbench.kernels.user import planner
from nnbench.keywords import KEYWORDS, File, Function, Logged, job_of, wrapped
from nnbench.problems.case import Case
from nnbench.results.records import COMPLETED, Round
from nnbench.runner.files import make_folders
from nnbench.runner.job import Job
from nnbench.runner.rounds import Rounds
from nnbench.runner.workers import standby
from nnbench.runner.workers.discovery import Request
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.runner.workers.starting import Environment
from nnbench.support import schema

_FOR_RUN = (
    "output",
    "resume",
    "retry_failed",
    "force",
    "cluster",
    "split",
    "host",
    "kernel_file",
    "problem",
    "candidate",
)
_MOST_LISTED = 10
_FAULTLESS = ("ok", "unsupported")


def check(
    function: Function,
    workload: File | Sequence[File] = (),
    /,
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Any = None,
    grad: bool = False,
    input_limit: float | None = None,
    environ: Mapping[str, str] | None = None,
    **keywords: Any,
) -> None:
    """Assert that a function or a module does what a PyTorch reference does, or what an op or a workload says.

    The `reference` is a function or a module too, and `inputs` are example arguments for both, or a function that makes
    them: `check(f, reference=torch.nn.LayerNorm(64), inputs=(x,))`. With `grad`, the gradients are checked as well.

    A keyword is an option, or a parameter, where a list is a sweep: `check(f, "softmax", channels=[1, 9], seed=2)`.
    `input_limit` is the largest magnitude that the function is meant for. Variables count only if they are passed as
    `environ`, so that a test means the same in every shell.

    It raises AssertionError unless the function passes every case that its `when` and `dtypes` allow, and there is one.
    With `strict=False`, a doubt becomes a Python warning.
    """
    __tracebackhide__ = True
    if refused := [key for key in keywords if key in _FOR_RUN]:
        raise TypeError(f"check() takes no {refused[0]}; use nnbench.run")
    if reference is None and not workload:
        raise TypeError("check() needs an op or a workload, or a `reference` and its `inputs`")
    options = {key: each for key, each in keywords.items() if key in KEYWORDS}
    overrides = {key: each for key, each in keywords.items() if key not in KEYWORDS} | dict(keywords.get("set", {}))
    overrides.pop("set", None)
    kernel, asked = wrapped(function), schema.listed(options.get("backend") or [])
    if asked and not kernel.backend:
        kernel = replace(kernel, backend=str(asked[0]).partition(":")[0])
    options |= {"check_only": True, "kernel_file": (), "whole_model": False}
    job = job_of("check", workload, overrides, environ or {}, kernel, options, input_limit, reference, inputs, grad)
    (kernel_under_test,), rows = job.kernels, _rows(job)
    wanted = [(case, row) for case, row in rows if planner.accepts(kernel_under_test, case.op)] or rows
    passing = ("ok",) if job.options.strict else COMPLETED
    if failed := [f"{case.label}: {row.status}: {row.message}" for case, row in wanted if row.status not in passing]:
        lines = [f"{kernel_under_test.name} fails {len(failed)} of {len(rows)} cases:", *failed[:_MOST_LISTED]]
        raise AssertionError("\n  ".join(lines + ["and more"] * (len(failed) > _MOST_LISTED)))
    for case, row in wanted:
        for name, details in (row.warnings | ({row.status: row.message} if row.status != "ok" else {})).items():
            warnings.warn(f"{kernel_under_test.name} on {case.label}: {name}: {details}", stacklevel=2)


def _rows(job: Job) -> list[tuple[Case, Round]]:
    backend, observer = job.kernels[0].header.backend, Logged()
    requests = [each for each in job.requests if each.backend == backend] or [Request(backend)]
    job = replace(job, requests=requests)
    make_folders(job.options)
    purpose = job.kernels[0].function, requests, job.options, os.getcwd(), Environment.of(os.environ, sys.path)
    with WorkerPool(Service, job.options) as pool:
        known = standby.take(purpose, pool)
        found = job.targets_on(known, observer.note) if known else job.targets(observer.note, pool)
        rounds = Rounds(job, targets := [each for each in found if each.kernel], observer, pool=pool)
        with closing(rounds.trials()) as trials:  # which ends the workers, once it has been read to its end
            rows = [(trial.case, trial.record) for trial in islice(trials, len(rounds.rows()))]
            if not job.options.sanitize and all(row.status in _FAULTLESS and not row.warnings for _, row in rows):
                standby.keep(purpose, pool, {key: each.device for key, each in enumerate(targets)})
    return rows
