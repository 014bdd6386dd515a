"""One round of one case on one target: build, check, and only then time."""

from contextlib import ExitStack

import numpy as np

from nnbench import host
from nnbench.errors import Unsupported
from nnbench.job.job import Job
from nnbench.job.observer import Observer
from nnbench.job.oracle import Oracle
from nnbench.job.targets import Target
from nnbench.kernels.core.launch import Settings
from nnbench.measure.check import check
from nnbench.ops.data import Pass, make_inputs, passes
from nnbench.ops.tensor import Arrays
from nnbench.results.records import Round
from nnbench.runner.files import RowFiles
from nnbench.workers.pool import Pool
from nnbench.workers.process import Failure
from nnbench.workers.service import Built, Output, Service

_SHOWN_ELEMENTS = 256


class Trial:
    def __init__(
        self, job: Job, oracle: Oracle, target: Target, record: Round, observer: Observer, files: RowFiles
    ) -> None:
        self._job, self._oracle, self._target, self._observer, self._files = job, oracle, target, observer, files
        self._case, self.record = oracle.case, record

    def run(self, pool: Pool[Service], wanted: Settings) -> None:
        try:
            self._worker = worker = pool.worker(self.record.target, self._target.device)
            self._oracle.require_reference()
            building = worker.submit(Service.build, self._case, self._target.kernel, wanted)
            built = building.result(heard=self._files.emit_source)
            with ExitStack() as unless_ok:
                unless_ok.callback(worker.close)  # whatever went wrong may have spoiled it for the next case
                self._check_and_time(built)
                if self.record.status == "ok":
                    worker.call(Service.unload)
                    unless_ok.pop_all()
        except Unsupported as error:
            self.fail(Failure("unsupported", str(error)))
        except MemoryError:
            self.fail(Failure("unsupported", "the host ran out of memory for the reference"))
        except Failure as failure:
            if failure.status == "compile_error":
                self._observer.printed(failure.detail)
            self.fail(failure)

    def fail(self, failure: Failure) -> None:
        record = self.record
        if record.status == "ok":  # the first fault is the one to report
            record.status, record.message, record.samples = failure.status, failure.line, None

    def _check_and_time(self, built: Built) -> None:
        record, options = self.record, self._job.options
        self._observer.printed(built.log)
        self._describe(built)

        # A fresh process may pick another algorithm, so every round checks the inputs that it times.
        timed = passes(self._case)[-1]
        for which in passes(self._case) if record.round == 0 else (timed,):
            output = self._worker.call(Service.check, which, options.seed)
            if not record.first_run_us:
                self._describe(output.built)
            record.first_run_us = record.first_run_us or output.run_seconds * 1e6
            record.upload_us, record.download_us = output.upload_seconds * 1e6, output.download_seconds * 1e6
            self._judge(output, which)
        if record.round == 0:
            self._keep_tensors(timed, output.values)
        if record.status == "ok" and not options.check_only:
            host.settle()
            record.samples, after = self._worker.call(Service.sample, options)
            if after:
                self._judge(after, timed, "after repeated runs, ")

    def _describe(self, built: Built) -> None:
        record = self.record
        record.variant, record.settings, record.kernel_hash = built.variant, built.settings, built.kernel_hash
        record.compile_ms = built.seconds * 1e3
        record.tolerance = str(self._job.tolerance or ("derived (transform)" if built.amplification else "derived"))

    def _judge(self, output: Output, which: Pass, when: str = "") -> None:
        record, verdict = self.record, check(output.values, self._oracle.expected(which), output.built.amplification)
        record.max_abs_err = max(record.max_abs_err or 0.0, verdict.max_abs_err)
        record.err_ratio = max(record.err_ratio or 0.0, np.inf if output.violation else verdict.err_ratio)
        if faults := [fault for fault in (output.violation, verdict.message) if fault]:
            self.fail(Failure("wrong", when + "; ".join(faults)))

    def _keep_tensors(self, which: Pass, outputs: Arrays) -> None:
        options = self._job.options
        small = options.verbose and any(each.size <= _SHOWN_ELEMENTS for each in outputs.values())
        if not small and not options.save_tensors:
            return
        tensors = make_inputs(self._case, which, options.seed) | outputs
        if small:
            expected = {f"expected {name}": each for name, each in self._oracle.expected(which).values.items()}
            for name, values in (tensors | expected).items():
                if values.size <= _SHOWN_ELEMENTS:
                    self._observer.tensor(name, values)
        self._files.save_tensors(tensors)
