"""One round of one case on one target: build, check, and only then time."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnbench import host
from nnbench.errors import Unsupported
from nnbench.job.job import Job
from nnbench.job.observer import Observer
from nnbench.job.oracle import Oracle
from nnbench.job.targets import BUILTIN, Target
from nnbench.kernels.core.launch import Settings
from nnbench.measure.check import check
from nnbench.ops.data import Pass, make_inputs, passes
from nnbench.ops.tensor import Array
from nnbench.results.journal import file_name, storing
from nnbench.results.records import Round
from nnbench.workers.process import Failure, Worker
from nnbench.workers.service import Built, Output

_SHOWN_ELEMENTS = 256


class Trial:
    def __init__(self, job: Job, oracle: Oracle, target: Target, record: Round, observer: Observer) -> None:
        self._job, self._oracle, self._target, self._observer = job, oracle, target, observer
        self._case, self.record = oracle.case, record
        self.spoiled = False
        """Whether the worker can no longer be trusted with another case."""

    def run(self, worker: Worker, wanted: Settings, saved_as: str) -> None:
        self._worker = worker
        try:
            self._oracle.require_reference()
            built: Built = self._call("build", self._case, self._target.kernel, wanted)
            self.spoiled = True
            self._check_and_time(built, saved_as)
            if self.record.status == "ok":
                self._call("unload")
                self.spoiled = False
        except Unsupported as error:
            self.fail(Failure("unsupported", str(error)))
        except MemoryError:
            self.fail(Failure("unsupported", "the host ran out of memory for the reference"))
        except Failure as failure:
            self.spoiled |= failure.status not in ("unsupported", "compile_error")
            if failure.status == "compile_error":
                self._observer.printed(failure.detail)
            self.fail(failure)

    def fail(self, failure: Failure) -> None:
        record = self.record
        if record.status == "ok":  # the first fault is the one to report
            record.status, record.message, record.samples = failure.status, failure.line, None

    def _check_and_time(self, built: Built, saved_as: str) -> None:
        record, options = self.record, self._job.options
        self._observer.printed(built.log)
        self._describe(built)

        # A fresh process may pick another algorithm, so every round checks the inputs that it times.
        timed = passes(self._case)[-1]
        for which in passes(self._case) if record.round == 0 else (timed,):
            output: Output = self._call("check", which, options.seed)
            if not record.first_run_us:
                self._describe(output.built)
            record.first_run_us = record.first_run_us or output.run_seconds * 1e6
            record.upload_us, record.download_us = output.upload_seconds * 1e6, output.download_seconds * 1e6
            self._judge(output, which)
        if record.round == 0:
            self._keep_tensors(timed, output.y, saved_as)
        if record.status == "ok" and not options.check_only:
            host.settle()
            record.samples, after = self._call("sample", options)
            if after:
                self._judge(after, timed, "after repeated runs, ")

    def _describe(self, built: Built) -> None:
        record = self.record
        record.variant, record.settings, record.kernel_hash = built.variant, built.settings, built.kernel_hash
        record.compile_ms = built.seconds * 1e3
        record.tolerance = str(self._job.tolerance or ("derived (transform)" if built.amplification else "derived"))

    def _judge(self, output: Output, which: Pass, when: str = "") -> None:
        record, verdict = self.record, check(output.y, self._oracle.expected(which), output.built.amplification)
        record.max_abs_err = max(record.max_abs_err or 0.0, verdict.max_abs_err)
        record.err_ratio = max(record.err_ratio or 0.0, np.inf if output.trespass else verdict.err_ratio)
        if faults := [fault for fault in (output.trespass, verdict.message) if fault]:
            self.fail(Failure("wrong", when + "; ".join(faults)))

    def _keep_tensors(self, which: Pass, y: Array, saved_as: str) -> None:
        options = self._job.options
        small = options.verbose and y.size <= _SHOWN_ELEMENTS
        if not small and not options.save_tensors:
            return
        tensors = make_inputs(self._case, which, options.seed) | {"y": y}
        if small:
            for name, values in (tensors | {"expected y": self._oracle.expected(which).value}).items():
                if values.size <= _SHOWN_ELEMENTS:
                    self._observer.tensor(name, values)
        if options.save_tensors:
            path = Path(options.save_tensors, f"{self._case.id}.{saved_as}.npz")
            with storing(path):
                np.savez(path, **tensors)  # type: ignore[arg-type]

    def _call(self, method: str, *arguments: object) -> Any:
        return self._worker.call(self._job.options.timeout, method, *arguments)


def tensor_file_name(target: Target, targets: Sequence[Target]) -> str:
    """The backend, and whatever more it takes to tell this target's files from the others'."""
    device = target.device
    parts = [device.backend]
    if any(other.device.backend == device.backend and other.device != device for other in targets):
        parts.append(str(device.index))
    if (name := target.implementation) != BUILTIN:
        parts.append(
            name if file_name(name) == name else f"{file_name(name)}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
        )
    return ".".join(parts)
