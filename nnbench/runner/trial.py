"""One round of one case on one target: build, check, time, and check again."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from nnbench.backends.registry import sanitizer_of
from nnbench.checking.inputs import Pass, passes
from nnbench.checking.oracle import Oracle
from nnbench.kernels.launch import Settings
from nnbench.problems.models.model import shapes_text
from nnbench.results.records import COMPLETED, Round
from nnbench.runner.checker import Checker
from nnbench.runner.files import RowFiles
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.targets import Target
from nnbench.runner.workers import presence
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure, Worker
from nnbench.runner.workers.service import Built, Output, Service
from nnbench.support import cores, host
from nnbench.support.errors import Unsupported
from nnbench.tensors.array_api import all_on_host, device_memory_errors
from nnbench.tensors.tensor import Arrays

_SHOWN_ELEMENTS = 256
_SOURCE_LINE = re.compile(r"error.*:\d+:|:\d+[:(].*error", re.I)
_HARMLESS = ("values", "fragile", "biased")

Steps = Iterator[Worker[Service]]


def pools_for(
    job: Job, targets: Sequence[Target], observer: Observer, first: WorkerPool[Service] | None = None
) -> list[WorkerPool[Service]]:
    """One, unless a sanitizer has several tools, each of which needs its own workers."""
    count = max((_tool_count(job, target) for target in targets), default=1)
    pools = [WorkerPool(Service, job.options, observer.printed, tool) for tool in range(count)]
    return [first, *pools[1:]] if first else pools


def _tool_count(job: Job, target: Target) -> int:
    sanitizer = sanitizer_of(target.device) if job.options.sanitize else None
    return len(sanitizer.watches()) if sanitizer else 1


class Trial:
    def __init__(self, job: Job, oracle: Oracle, targets: Sequence[Target], record: Round, observer: Observer) -> None:
        self.target = target = targets[record.target]
        self._job, self._observer, self._files = job, observer, RowFiles(job.options, oracle.case, target, targets)
        self.case, self.oracle, self.record = oracle.case, oracle.for_kernel(target.math, target.input_limit), record
        record.cache = job.cache_of(self.case)
        record.cores = cores.spell(job.machine.cores_for(job.options.cores, target.threads or job.threads))
        self.checker: Checker | None = None
        self.failure: Failure | None = None
        self.built: Built | None = None

    def run(self, pools: Sequence[WorkerPool[Service]], wanted: Settings, keep_worker: bool = False) -> None:
        """A fault may spoil a worker for the next case. Only a `keep_worker` trial keeps one after wrong values."""
        deque(self.steps(pools, wanted, keep_worker), 0)

    def steps(self, pools: Sequence[WorkerPool[Service]], wanted: Settings, keep_worker: bool = False) -> Steps:
        """Unless it fails, it pauses once its build has begun, once that has ended, and once it has been timed."""
        worker = None
        try:
            for pool in pools[: _tool_count(self._job, self.target)]:
                worker = pool.worker(self.record.target, self.target.device)
                self._job.derive_files(self.case, self.target)
                self.oracle.require_reference()
                worker.timeout *= self.case.problem.slowness  # a model's worker serves nothing else
                case = replace(self.oracle.case, problem=self.oracle.case.problem.for_worker())
                building = worker.submit(Service.build, case, self.target.kernel, wanted)
                yield worker
                self.built = building.result(on_message=self._files.emit_source)
                yield worker
                with device_memory_errors():
                    yield from self._check_and_time(worker, self.built)
                self._unload(worker)
        except Unsupported as error:
            self.fail(Failure("unsupported", str(error)))
        except MemoryError:
            if worker and self.oracle.move_to_host():
                worker.close()
                yield from self.steps(pools, wanted, keep_worker)
                return
            place = "GPU" if self.oracle.device else "host"
            self.fail(Failure("unsupported", f"the {place} ran out of memory for the reference"))
        except Failure as failure:
            if failure.status == "compile_error":
                self._observer.printed(failure.detail)
            self.fail(failure)
        if self.failure and self.built and worker:
            with suppress(Failure):
                self._unload(worker) if keep_worker and self.failure.kind in _HARMLESS else worker.close()
        if self.checker:
            self._conclude(self.checker)

    def fail(self, failure: Failure) -> None:
        record, failure.__traceback__ = self.record, None  # its frames hold tensors, whose memory the next row needs
        if record.status in COMPLETED:  # the first fault is the one to report
            record.status, record.message, record.samples, self.failure = failure.status, failure.line, None, failure

    def suspects_cache(self) -> bool:
        """Whether it broke down while it was built or first launched, with no line of its source to show for it."""
        if not (failure := self.failure) or not self.target.has_kernels or (self.checker and self.checker.outputs):
            return False
        return failure.status in ("compile_error", "run_error", "crashed") and not _SOURCE_LINE.search(failure.detail)

    def _check_and_time(self, worker: Worker[Service], built: Built) -> Steps:
        record, options = self.record, self._job.options
        self._observer.printed(built.log)
        self.checker = checker = Checker(worker, self.oracle, options)
        # A sanitizer is too slow for more than one pass.
        first = record.round == 0 and not (options.sanitize and sanitizer_of(self.target.device))
        # A fresh process may pick another algorithm, so every round checks the inputs that it times.
        checker.ordinary(only_timed=not first)
        if not options.check_only and (after := self._time(worker)):
            checker.after_timing(after)
        if first:
            checker.repeated_inputs(timed=not options.check_only)
        yield worker
        if first:
            checker.hard_inputs()
        if record.round == 0 and (reason := checker.vacuous()):
            record.status, record.message = "unchecked", reason

    def _time(self, worker: Worker[Service]) -> Output | None:
        """Returns the output after the last timed run, unless it is the one that was checked."""
        options, least = self._job.options, self.case.problem.least_seconds
        longer = {key: max(getattr(options, key), least) for key in ("warmup", "min_time", "max_time")}
        host.settle()
        contended = presence.contended(self.target.device, self._job.options.remote)
        samples, after = worker.call(Service.sample, options.model_copy(update=longer | {"cache": self.record.cache}))
        contended = contended or presence.contended(self.target.device, self._job.options.remote)
        self.record.samples = samples.model_copy(update={"readings": samples.readings | {"contended": contended}})
        return after

    def _unload(self, worker: Worker[Service]) -> None:
        if not worker.closed:
            worker.call(Service.unload, not self._job.options.check_only)

    def _conclude(self, checker: Checker) -> None:
        """Records what was built, how long its first steps took, and what the checks found."""
        record, outputs = self.record, list(checker.outputs.values())
        assert self.built
        self.built = built = outputs[0].built if outputs else self.built
        record.variant, record.settings, record.kernel_hash = built.variant, built.settings, built.kernel_hash
        record.compile_ms, record.note = built.seconds * 1e3, built.note
        record.resources = built.resources._asdict() if built.resources else {}
        if built.placement:
            left, nodes = built.placement
            said = f"{left} of its {nodes} nodes fell back to the CPU" * bool(left)
            record.cpu_fallback, record.note = left / max(1, nodes), "; ".join(filter(None, [record.note, said]))
        if outputs:
            record.first_run_us = outputs[0].run_seconds * 1e6
            record.upload_us, record.download_us = outputs[-1].upload_seconds * 1e6, outputs[-1].download_seconds * 1e6
            reasons = [built.tolerance_reason] * any(built.leeway) + ["toward zero"] * checker.truncates
            record.tolerance = self.oracle.comparator(next(iter(checker.outputs))).label(reasons)
            record.max_abs_err, record.err_ratio = checker.max_abs_err, checker.err_ratio
            if self.case.problem.model_format:
                self._describe_model(outputs[0].values)
        record.warnings |= checker.warnings
        if self._job.options.verbose or self._job.options.save_tensors:
            self._keep_tensors(checker)

    def _describe_model(self, got: Arrays) -> None:
        record, comparator = self.record, self.oracle.comparator("real")
        if record.round:
            return
        named = dict(zip(comparator.values, got.values(), strict=True)) if len(comparator.values) == len(got) else got
        record.input_shapes = shapes_text({each.name: each.shape for each in self.case.problem.inputs()})
        record.output_shapes = shapes_text({name: each.shape for name, each in named.items()})
        if comparator.output_diff:
            record.output_error, note = comparator.output_diff.of(named)
            record.note = "; ".join(filter(None, [record.note, note]))

    def _keep_tensors(self, checker: Checker) -> None:
        if self.failure:
            if self.failure.fatal and checker.evidence:
                self._show(checker.evidence.which, checker.evidence.got)
                self._files.save_tensors(checker.evidence.tensors(self.oracle))
        elif self.record.round == 0:
            timed = passes(self.oracle.case)[-1]
            got, names = checker.outputs[timed].values, self.case.problem.output_names
            self._show(timed, got)
            self._files.save_tensors(all_on_host(self.oracle.inputs(timed) | {name: got[name] for name in names}))
            if checker.fragile:
                self._files.save_tensors(checker.fragile.tensors(self.oracle), ".fragile")

    def _show(self, which: Pass, got: Arrays) -> None:
        expected = self.oracle.comparator(which).values if self._job.options.verbose else {}
        if any(math.prod(each.shape) <= _SHOWN_ELEMENTS for each in expected.values()):
            named = {f"expected {name}": each for name, each in expected.items()}
            for name, values in all_on_host(self.oracle.inputs(which) | got | named).items():
                if values.size <= _SHOWN_ELEMENTS:
                    self._observer.tensor(name, values)
