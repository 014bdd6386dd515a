"""Turns the keywords of a public function into a job."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnbench.kernels.user.python_kernel import PythonKernel
from nnbench.options import declared
from nnbench.problems.arithmetic import parse_math
from nnbench.runner.job import Job, prepare
from nnbench.runner.observer import Observer
from nnbench.support import schema
from nnbench.support.errors import suggest
from nnbench.workload.faults import reported_at

File = str | os.PathLike[str]
Function = Callable[..., Any] | PythonKernel

KEYWORDS = [key for key, option in declared().items() if option.api]


class Logged(Observer):
    def note(self, text: str) -> None:
        logging.getLogger("nnbench").warning(text)


def job_of(
    caller: str,
    workload: File | Sequence[File],
    overrides: Mapping[str, object],
    environ: Mapping[str, str] | None,
    kernel: Function | Sequence[Function],
    options: Mapping[str, Any],
    input_limit: float | None,
    reference: Callable[..., Any] | None = None,
    inputs: Any = None,
    grad: bool = False,
) -> Job:
    if unknown := [key for key in options if key not in KEYWORDS]:
        fix = suggest(unknown[0], KEYWORDS)
        raise TypeError(f"{caller}() got an unexpected keyword argument {unknown[0]!r}; {fix}")
    assignments = [f"{key}={','.join(map(schema.spell, _sweep(value)))}" for key, value in overrides.items()]
    sources = [str(source) for source in schema.listed(workload)]
    functions = list(map(wrapped, schema.listed(kernel)))
    if input_limit is not None:
        if not functions:
            raise TypeError(f"{caller}() takes input_limit only with a `kernel`; a kernel file has a key of that name")
        functions = [replace(each, input_limit=input_limit) for each in functions]
    suite = None
    if reference is not None:
        from nnbench.references import GivenReference  # which imports PyTorch

        if other := next((key for key in overrides if key != "math"), None):
            raise TypeError(f"{caller}() takes no {other} with a reference, since its inputs say what is run")
        given = GivenReference(reference, inputs, grad, timed=caller == "run")
        options = {**options, "backend": options.get("backend") or given.backend()}
        with reported_at("math"):
            suite = partial(given.suite, functions, {key: parse_math(each) for key, each in overrides.items()})
    elif inputs is not None or grad:
        raise TypeError(f"{caller}() takes inputs and grad only with a `reference`")
    job = prepare(sources, assignments, options, os.environ if environ is None else environ, functions, suite)
    variables = (f"override: {each}" for each in job.overrides if not each.startswith("--"))
    for line in (*job.left_out, *variables):
        Logged().note(line)
    return job


def wrapped(function: Any) -> PythonKernel:
    return function if isinstance(function, PythonKernel) else PythonKernel(function)


def _sweep(value: object) -> list[object]:
    """Any collection but a tuple is one, such as an array or a column. The rows of a matrix are pairs."""
    if isinstance(value, str | tuple) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return [value]
    return [tuple(each) if isinstance(each, np.ndarray) else each for each in value]
