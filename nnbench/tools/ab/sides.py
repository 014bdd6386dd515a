"""The two jobs of an A/B test: one command, under two sets of variables."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from nnbench import options
from nnbench.runner.config import VARIABLES, require_one_thread_count, without_secrets
from nnbench.runner.job import Job, prepare, require_no_thread_variable
from nnbench.support.errors import InputError, shown, suggest

NAMES = ("before", "after")
_SHARED = ("resume", "retry_failed", "force", "junit", "only", "dim", "rounds")


def prepare_sides(
    workloads: Sequence[str],
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    environ: Mapping[str, str],
    variables: Sequence[Sequence[str]],
    left_out: Sequence[str] = (),
) -> list[Job]:
    """`variables` are the assignments before, and those after. They may set no option that is `left_out`."""
    jobs = []
    for name, typed in zip(NAMES, variables, strict=True):
        own = _parsed(f"--{name}", typed, flags, (*_SHARED, *left_out))
        job = prepare(workloads, assignments, {**flags, "output": f"{name}.csv"}, {**environ, **own})
        if job.options.cluster:
            raise InputError("ab works on one machine; unset NNBENCH_CLUSTER")
        require_one_thread_count(job.options, "ab")
        drivers = [f"{key}={value}" for key, value in own.items() if key not in VARIABLES]
        folders = {key: os.path.join(folder, name) for key in options.FOLDERS if (folder := getattr(job.options, key))}
        label = " ".join(
            filter(None, [job.options.label, *map(without_secrets, () if "NNBENCH_LABEL" in own else typed)])
        )
        jobs.append(job.with_options(device_env=(*job.options.device_env, *drivers), label=label, **folders))
    if [case.id for case in jobs[0].cases] != [case.id for case in jobs[1].cases]:
        raise InputError("both sides must run the same cases; to compare two parameters, use `nnbench run` and --set")
    rounds = max(job.options.rounds for job in jobs)
    return [job.with_options(rounds=rounds, max_rounds=None) for job in jobs]


def _parsed(flag: str, typed: Sequence[str], flags: Mapping[str, Any], shared: Sequence[str]) -> dict[str, str]:
    """A variable that would have no effect is refused, since the two sides would then pass for the same."""
    try:
        own = {name: value for name, _, value in (each.partition("=") for each in options.variables(typed))}
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    require_no_thread_variable(flag, typed)
    for name in own:
        if name in options.declared():
            raise InputError(f"{flag} sets variables, so write {name} as NNBENCH_{name.upper()}")
        if name.upper().startswith("NNBENCH_") and name not in VARIABLES:
            fix = suggest(name.upper(), VARIABLES, "both sides must run the same cases")
            raise InputError(f"{flag}: {shown(name)} is not the variable of an option; {fix}")
        if (key := VARIABLES.get(name)) in shared:
            raise InputError(f"{flag}: {name} cannot differ between the two sides; remove it")
        if key and flags.get(key) is not None:
            raise InputError(f"{options.flag(key)} would overrule {flag} {name}; leave out one of them")
    return own
