"""Everything that a run is asked to do, read and checked before any driver is loaded."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from nnbench.backends.common import quirks
from nnbench.backends.registry import function_backends, languages, reachable, registered, runtimes_of, user_languages
from nnbench.backends.remote.machine import machine_of, threads_of
from nnbench.checking.comparator import Comparator, Tolerance
from nnbench.checking.inputs import Pass
from nnbench.checking.norm import NoReference
from nnbench.checking.oracle import Oracle
from nnbench.kernels import pinning
from nnbench.kernels.launch import Settings, digest_of
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.dependencies import contents, dependencies
from nnbench.kernels.user.file import UserKernel, read_kernel_file
from nnbench.kernels.user.python_kernel import PythonKernel, as_kernel
from nnbench.kernels.variants import COMPILED, MEMORY_FORMAT, NATIVE
from nnbench.options import Cache, Config, Options, flag
from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.problems.ops import OPS, Catalogue
from nnbench.problems.pytorch.problem import BACKEND
from nnbench.problems.user_code import Code
from nnbench.results.journal import Journal
from nnbench.results.records import Start
from nnbench.results.tuning_cache import TuningCache
from nnbench.runner import config, problem_files, usual_devices
from nnbench.runner.models import asking_option, with_models
from nnbench.runner.provenance import case_record, run_identity, target_record
from nnbench.runner.reference_device import device_for
from nnbench.runner.targets import Target, forceable, on_device, parse_variants
from nnbench.runner.workers import discovery
from nnbench.runner.workers.discovery import Request
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.suites.base import NAMED_BY_FOLDER
from nnbench.support import bundled, host
from nnbench.support.device import Device
from nnbench.support.errors import InputError, NnbenchError, Unsupported, shown
from nnbench.support.redaction import redacted
from nnbench.support.threads import COUNTS
from nnbench.workload import op_files
from nnbench.workload.expand import expand
from nnbench.workload.overrides import Overrides
from nnbench.workload.reader import Workload
from nnbench.workload.sources import read_workloads

DEFAULT_WORKLOAD = "quickstart"
_UNRECORDED = {"description", "backend", "kernel_file", "programs", "tune_cache", "model_time"}
_UNRECORDED |= {"remote", "cool_to", "cool_time"}  # a device may have a new address after a reboot
_UNRECORDED |= {"armcl_root", "ggml_root", "device_library"}


@dataclass(frozen=True)
class Job:
    cases: list[Case]
    options: Options
    overrides: list[str]
    kernels: list[UserKernel]
    requests: list[Request]
    variants: list[str]
    left_out: list[str]
    """Lines for the user: what a source holds that has no case or an inexact one, and how a name was understood."""
    sources: list[str]
    cache_by_default: bool = False
    """It says whether the options' `cache` was chosen for the networks, so that the other cases stay warm."""
    _not_derived: dict[Path, Failure] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """It leaves out the points of a sweep over `--dim`."""
        if self.options.problem:
            paths = (Path(each).absolute() for each in self.options.problem[:3])
            return "+".join(each.parent.name if each.stem.lower() in NAMED_BY_FOLDER else each.stem for each in paths)
        return "+".join(dict.fromkeys(re.sub(r" \S+=\d+", "", case.workload) for case in self.cases))

    @property
    def rounds(self) -> int:
        return 1 if self.options.check_only else self.options.rounds

    @property
    def most_rounds(self) -> int:
        return 1 if self.options.check_only else max(self.options.rounds, self.options.max_rounds or 0)

    @property
    def tolerance(self) -> Tolerance | None:
        atol, rtol = self.options.atol, self.options.rtol
        return None if atol is None and rtol is None else Tolerance(atol or 0.0, rtol or 0.0)

    @property
    def machine(self) -> host.Machine:
        return machine_of(self.options)

    @property
    def threads(self) -> int:
        return self.options.threads or threads_of(self.options)

    def cache_of(self, case: Case) -> Cache:
        return "warm" if self.cache_by_default and not case.network else self.options.cache

    def here(self) -> "Job":
        """Returns the job as this machine runs it. On a cluster, each host fills in its own number of threads."""
        return self.with_options(threads=threads_of(self.options))

    def with_options(self, **changed: Any) -> "Job":
        return replace(self, options=self.options.model_copy(update=changed))

    def targets(
        self,
        note: Callable[[str], None],
        spares: WorkerPool[Service] | None = None,
        absent: discovery.Absent | None = None,
        every: bool = False,
    ) -> list[Target]:
        """The workers that tried the devices are left in `spares`. With `every`, no backend means `-b all`."""
        with WorkerPool(Service, self.options) as own:
            if every or self.options.backend:
                devices = discovery.select(self.requests, self.options, note, spares, absent)
            else:
                devices = usual_devices.select(self.requests, self.cases, self.options, note, spares or own, absent)
        if not devices:
            raise NnbenchError("no backend is available; `nnbench devices` says how to get one")
        return self.targets_on(devices, note)

    def targets_on(self, devices: Sequence[Device], note: Callable[[str], None]) -> list[Target]:
        ops = frozenset(OPS) | {case.problem.name for case in self.cases}
        targets = [target for device in devices for target in on_device(device, ops, self.variants, self.kernels)]
        for case in self.cases:
            if (kind := case.problem.model_format) and not any(each.runs(case) for each in targets):
                runtime = runtimes_of(kind, self.options.remote)[0]
                fix = f"give {runtime}'s --device-library" if self.options.remote else f"install {runtime}"
                reason = f"no backend that can load {case.workload} is available; {fix}"
                if (asked := asking_option(self.options)) or all(x.problem.model_format for x in self.cases):
                    raise InputError(f"{asked}: {reason}".removeprefix(": "))
                note(f"The model itself does not run, since {reason}.")
        return [
            replace(target, threads=count)
            for target in targets
            if any(map(target.runs, self.cases))
            for count in (self.options.thread_counts if target.device.kind == "cpu" else ()) or [None]
        ]

    def derive_files(self, case: Case, target: Target) -> None:
        """Makes what a PyTorch model needs on that target, such as its ONNX file, in a worker that is never timed."""
        model, formats = case.problem, registered()[target.device.backend].model_formats
        if not isinstance(model, Model):
            return
        for file in model.missing_files(for_onnx="onnx" in formats):
            if file in self._not_derived:
                raise self._not_derived[file]
            with WorkerPool(Service, self.options) as pool:
                try:
                    pool.worker(0).submit(Service.derive, model, file).result(self.options.timeout * model.slowness)
                except Failure as failure:
                    raise self._not_derived.setdefault(file, Failure("unsupported", failure.line)) from None

    def oracle(self, case: Case, shared: bool = False, devices: Sequence[Device] = ()) -> Oracle:
        """It may work on one of the `devices` that the case runs on."""
        in_worker, device = partial(_reference_in_worker, self.options), device_for(case.problem, devices, self.options)
        return Oracle(case, self.options.seed, self.tolerance, shared, in_worker, device)

    def pinned(self, case: Case, target: Target) -> Settings:
        if target.replayed:
            return target.replayed[case.key][0]
        forced = {"variant": target.variant} if target.variant in forceable(target.device.backend) else {}
        names = target.setting_names
        # A layer of an imported model would get its images from another layer.
        usual = {MEMORY_FORMAT: NATIVE} if case.coverage and MEMORY_FORMAT in names and not target.kernel else {}
        return forced | usual | pinning.pinned(self.options.settings, case.problem.name, names)

    def start_record(self, targets: Sequence[Target], stored: bool = True) -> Start:
        """The packages' versions are slow to read, and are left out of a journal that will not be `stored`."""
        settings = self.options.model_dump(mode="json", include=set(Config.model_fields) - _UNRECORDED)
        codes = {Code.of(kind) for kind in {type(case.problem) for case in self.cases}}
        settings["op_file"] = sorted(digest_of([code.digest, contents(dependencies(*code))]) for code in codes if code)
        settings["compare_to"] = self.options.compare_to
        settings["device_env"] = list(map(redacted, self.options.device_env))
        return Start(
            **run_identity(self.options, stored),
            settings=settings,
            overrides=self.overrides,
            targets=[target_record(target, self.options) for target in targets],
            cases=[case_record(case) for case in self.cases],
            cluster="split" if self.options.split else "whole" if self.options.cluster else "",
            label=self.options.label,
        )

    def journal(self, start: Start, csv: Path | None) -> Journal:
        """A new journal, or the one that `--resume` continues."""
        journal = Journal.resume(start, csv) if csv and self.options.resume else Journal.create(start, csv)
        if self.options.retry_failed:
            journal.retry_failed()
        return journal


def prepare(
    workloads: Sequence[str],
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    environ: Mapping[str, str],
    functions: Sequence[PythonKernel] = (),
    suite: Callable[[Options], problem_files.Suite] | None = None,
    read: Callable[[Catalogue], list[Workload]] | None = None,
) -> Job:
    """`suite` makes PyTorch problems and their candidates in place of `--problem`, and `read` replaces `workloads`."""
    options, variables, notes = config.resolve(flags, environ)
    for key in ("split", "host"):
        if getattr(options, key) and not options.cluster:
            raise InputError(f"--{key} is for a cluster's hosts; add --cluster ADDRESS")
    require_no_thread_variable("device_env", options.device_env)
    if options.cluster or options.tune:
        config.require_one_thread_count(options, "--tune" if options.tune else "--cluster")
    if options.problem or options.candidate or suite:
        return _of_problems(workloads, assignments, options, variables, notes, suite)
    ops, broken_ops = op_files.catalogue(options.op_file)
    overrides = Overrides(assignments, environ, config.VARIABLES, ops)
    requests, others_too = discovery.parse_requests(options.backend)
    named = [] if others_too else [each.backend for each in requests]
    default = str(bundled.files("workloads")[DEFAULT_WORKLOAD])
    sources = list(dict.fromkeys(map(os.path.expanduser, workloads))) or [default]
    found = read(ops) if read else read_workloads(sources, options.dim, ops, options.model_inputs)
    found = with_models(found, options, overrides, named or reachable(options.remote))
    expansion = expand(found, overrides, options.only)
    left_out = [*notes, *broken_ops, *(line for workload in found for line in workload.left_out)]
    kernels = _kernels(options.kernel_file, functions, expansion.cases, ops)
    variants = parse_variants(options.variant, expansion.cases, kernels, named)
    pinning.require_known(options.settings, kernels, ops)
    needed = [kernel.header.backend for kernel in kernels]
    more = [name for name in (*_usable(options) * others_too, *needed) if all(name != x.backend for x in requests)]
    requests += [discovery.parse_request(name)._replace(required=name in needed) for name in dict.fromkeys(more)]
    if not kernels and not any(request.backend in languages() for request in requests):
        _require_only_libraries_choices(options, requests)
    if options.tune:
        TuningCache(options.tune_cache)  # a fault in it must show before an earlier output is replaced
    if by_default := "cache" not in options.model_fields_set and any(case.network for case in expansion.cases):
        options = options.model_copy(update={"cache": "weights"})
    overridden = expansion.overrides + variables
    job = Job(expansion.cases, options, overridden, kernels, requests, variants, left_out, sources, by_default)
    return job if options.cluster or (options.remote and options.dry_run) else job.here()


def _of_problems(
    workloads: Sequence[str],
    assignments: Sequence[str],
    options: Options,
    variables: list[str],
    notes: list[str],
    suite: Callable[[Options], problem_files.Suite] | None,
) -> Job:
    if not (suite or options.problem):
        raise InputError("--candidate needs the problem that it solves; add --problem FILE")
    if workloads or (suite and options.problem):
        raise InputError(f"{shown((*workloads, *options.problem)[0])} cannot run beside a problem; run it by itself")
    if other := next(
        (key for key in ("kernel_file", "op_file", "remote", "settings", "tune") if getattr(options, key)), None
    ):
        raise InputError(f"{flag(other)} is not for a problem; leave it out")
    requests, _ = discovery.parse_requests(options.backend)
    if other := next((each.backend for each in requests if each.backend != BACKEND), None):
        raise InputError(f"a problem runs on {BACKEND}, and not on {other}; give -b {BACKEND} or -b {BACKEND}:cpu")
    if other := next((each for each in options.variant if each != COMPILED), None):
        raise InputError(f"unknown variant {shown(other)}; a problem has only {COMPILED}")
    options = options.model_copy(update={"backend": options.backend or (BACKEND,)})
    cases, kernels, more = suite(options) if suite else problem_files.read(options, assignments)
    overridden = [*(f"--set {each}" for each in assignments), *variables]
    job = Job(cases, options, overridden, kernels, requests or [Request(BACKEND)], [], notes + more, [])
    return job if options.cluster else job.here()


def _usable(options: Options) -> list[str]:
    """Lists the backends that can be reached, but not one for which the user has listed no devices."""
    backends = reachable(options.remote).items()
    return [name for name, each in backends if not each.devices_option or getattr(options, each.devices_option)]


def _reference_in_worker(config: Config, oracle: Oracle, which: Pass) -> Comparator:
    """The worker opens no device, and ends before anything is timed."""
    with WorkerPool(Service, config) as pool:
        try:
            reply = pool.worker(0).submit(Service.reference, oracle, which)
            return reply.result(config.timeout * oracle.case.problem.slowness)
        except Failure as failure:
            return NoReference(f"the reference run failed: {failure.line}")


def require_no_thread_variable(place: str, assignments: Sequence[str]) -> None:
    for name in (each.partition("=")[0] for each in assignments):
        if name in (*COUNTS, *quirks.OPENCL_THREAD_VARIABLES, quirks.MESA_THREAD_VARIABLE):
            raise InputError(f"{place}: nnbench sets {name} itself; use NNBENCH_THREADS or --threads")


def _kernels(
    files: Sequence[str], functions: Sequence[PythonKernel], cases: list[Case], known: Catalogue
) -> list[UserKernel]:
    read = [(file, read_kernel_file(Path(file), user_languages(), known)) for file in dict.fromkeys(files)]
    read += [("kernel", as_kernel(each, [case.op for case in cases], function_backends())) for each in functions]
    kernels: dict[tuple[str, str], UserKernel] = {}
    for file, kernel in read:
        header = kernel.header
        if kernels.setdefault((header.backend, kernel.name), kernel) is not kernel:
            raise InputError(f"{file}: another {header.backend} kernel is named {shown(kernel.name)}; rename one")
        if not (ops := [case.op.allowing(header.math) for case in cases if case.problem.name == header.op]):
            raise InputError(f"{kernel.places['op']}: no case is a {header.op}; add one, or run the op by its name")
        for op in ops:
            with suppress(Unsupported):
                user.plan(kernel, op)
    return list(kernels.values())


def _require_only_libraries_choices(options: Options, requests: Sequence[Request]) -> None:
    libraries = [registered()[request.backend] for request in requests]
    offered = {name for each in libraries for name in each.settings}
    unmet = {
        "variant": options.variant and not any(each.variants for each in libraries),
        "settings": any(key.rpartition(".")[2] not in offered for key in options.settings),
    }
    if key := next(filter(unmet.get, unmet), None):
        example = next(iter(languages()))
        raise InputError(f"{key} chooses among nnbench's kernels; add a backend that runs them: -b {example}")
