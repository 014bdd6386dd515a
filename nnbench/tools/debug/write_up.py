"""A failure as files that someone without nnbench can use."""

import io
import re
import shlex
from dataclasses import replace

import numpy as np

from nnbench.backends.reproducer import FailingRun, Run
from nnbench.checking.comparator import Leeway
from nnbench.checking.elements import ElementComparator
from nnbench.checking.places import error_map
from nnbench.checking.steps import first_step
from nnbench.kernels.launch import Settings
from nnbench.kernels.variants import COMPILED
from nnbench.options import Options, flag
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.user_code import Code
from nnbench.runner.checker import Evidence
from nnbench.runner.job import Job
from nnbench.runner.problem_files import candidate_path, file_of
from nnbench.runner.targets import UNTUNED
from nnbench.runner.trial import Trial
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.suites.base import ProblemFile
from nnbench.support import redaction
from nnbench.tensors.array_api import all_on_host
from nnbench.tensors.tensor import portable
from nnbench.version import __version__
from nnbench.workload.tensors import got_name
from nnbench.workload.writer import workload_text

_REPEATS = 200
"""A run that failed only once it had been timed is repeated this often."""
_PASSED_ON = ("strict", "sanitize", "seed", "atol", "rtol", "timeout", "cache", "cores", "remote")
_ROOTS = ("armcl_root", "ggml_root")
_HOW = {"repro.c": "cc repro.c -o repro -lOpenCL -lm && ./repro", "repro.py": "python repro.py"}
_HINTS_BY_KIND = {
    "sanitizer": "The values may well be right, so run it under the sanitizer.",
    "biased": "Each value is within its allowance; `y` and `got` in tensors.npz show the lean.",
    "depends": "The values are within their allowance, and change with the byte that fills the buffers.",
    "remembers": "If the values are right, the fault shows only in the time of a second launch.",
}


def stand_alone(trial: Trial, wanted: Settings, pool: WorkerPool[Service]) -> dict[str, bytes]:
    """The program with its sources and data, if the backend has one. Raises Failure if it cannot be made."""
    oracle, evidence, op = trial.oracle, _evidence(trial), trial.oracle.case.op
    expected, leeway = oracle.comparator(evidence.which), trial.checker.leeway if trial.checker else Leeway()
    assert isinstance(expected, ElementComparator)
    runs = [Run(all_on_host(oracle.inputs(step.which)), step.fill) for step in evidence.steps]
    runs[-1] = runs[-1]._replace(repeats=_REPEATS if evidence.repeated else 1)
    allowed = expected.whole(lambda block, output: block.allowance(output, leeway))
    limit = trial.built.group_limit if trial.built else 0
    failing = FailingRun(
        op, trial.target.kernel, wanted, runs, all_on_host(expected.values), all_on_host(allowed), limit
    )
    return pool.worker(0, trial.target.device).call(Service.reproducer, failing)


def maps(trial: Trial) -> list[str]:
    op = trial.case.op
    found = _evidence(trial).wrong.items()
    return [line for name, wrong in found for line in error_map(wrong, op.axis_names if name == "y" else ())]


def command(job: Job, trial: Trial, wanted: Settings, timed: bool, workload: str) -> str:
    """Returns a command that fails in the same way."""
    options, target = job.options, trial.target
    file = file_of(trial.case.op)
    words = ["nnbench", "run", *(_problem_words(trial, file) if file else [workload])]
    words += ["-b", f"{target.device.backend}:{target.device.index}", *["-c", options.config] * bool(options.programs)]
    if code := Code.of(type(trial.case.op)):
        words += ["--op-file", code.file]
    if target.kernel and not file:
        words += ["--kernel-file", options.kernel_file[job.kernels.index(target.kernel)]]
    if (variant := wanted.get("variant", UNTUNED)) != UNTUNED:
        words += ["--variant", variant]
    if settings := [f"{name}={value}" for name, value in wanted.items() if name != "variant"]:
        words += ["--settings", shlex.join(settings)]
    for key in (*_PASSED_ON, *_ROOTS):
        if (value := getattr(options, key)) != Options.model_fields[key].default:
            words += [flag(key if value else f"no_{key}")] if isinstance(value, bool) else [flag(key), str(value)]
    words += [word for each in options.device_library for word in (flag("device_library"), each)]
    variables = (f" {flag('device_env')} {redaction.for_shell(each)}" for each in options.device_env)
    return shlex.join(words if timed else [*words, "--check-only"]) + "".join(variables)


def _problem_words(trial: Trial, file: ProblemFile) -> list[str]:
    words, kernel, math = ["--problem", str(file.path)], trial.target.kernel, trial.case.op.math
    if path := kernel and candidate_path(kernel):
        words += ["--candidate", str(path)]
    words += ["--variant", COMPILED] * (trial.target.implementation == COMPILED)
    values = file.listed | file.replaced | ({} if math == STRICT else {"math": math})
    spelt = (f"{name}={each if name in ('dtype', 'math') else repr(each)}" for name, each in values.items())
    return words + [word for each in spelt for word in ("-s", each)]


def write_up(trial: Trial, program: dict[str, bytes], rerun: str) -> dict[str, bytes]:
    np.savez(archive := io.BytesIO(), **portable(_evidence(trial).tensors(trial.oracle)))  # type: ignore[arg-type]
    own = {"tensors": "tensors.npz"} if trial.case.tensors else {}
    title, cases = "The smallest case that was found to fail.", [replace(trial.case, point="")]
    texts = {} if file_of(trial.case.op) else {"case.yaml": workload_text(title, cases, **own)}
    texts["README.md"] = _readme(trial, program, rerun, texts.get("case.yaml", ""))
    return program | {name: text.encode() for name, text in texts.items()} | {"tensors.npz": archive.getvalue()}


def how_to_run(program: dict[str, bytes]) -> str:
    return next((how for name, how in _HOW.items() if name in program), "")


def _readme(trial: Trial, program: dict[str, bytes], rerun: str, case: str) -> str:
    device, failure = trial.target.device, trial.failure
    assert failure
    facts = [f"device: {device.name}", f"driver: {device.driver}", f"nnbench: {__version__}", *case.splitlines()[1:]]
    parts = [
        f"# A {'candidate' if file_of(trial.case.op) else trial.case.op.name} that fails on {device.backend}",
        _verbatim(facts),
    ]
    parts += [_verbatim(f"{failure.status}: {failure.detail}".splitlines()), _verbatim(maps(trial))]
    if how := how_to_run(program):
        unseen = _HINTS_BY_KIND.get(failure.kind, "")
        parts += [f"This program needs no nnbench, and exits with 1 if the result is wrong. {unseen}", _verbatim([how])]
    parts += ["With nnbench, this fails in the same way:", _verbatim([rerun])]
    outputs = trial.case.op.output_names
    expected, got = (", ".join(f"`{name}`" for name in names) for names in (outputs, map(got_name, outputs)))
    parts.append(f"`tensors.npz` holds the inputs, the expected {expected}, and {got}. Images are in NCHW order there.")
    return "\n\n".join(part.rstrip() for part in parts if part) + "\n"


def _verbatim(lines: list[str]) -> str:
    return "\n".join(f"    {each}" for line in lines for each in re.split("[\r\n]", line))


def _evidence(trial: Trial) -> Evidence:
    """A program that never ran would have begun with the first pass."""
    return (trial.checker and trial.checker.evidence) or Evidence((first_step("integer"),), {}, {})
