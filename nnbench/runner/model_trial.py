"""One round of a whole model on one runtime. It is checked against an unoptimised run in another worker."""

from contextlib import suppress
from dataclasses import replace

from nnbench.backends.registry import runtimes_of
from nnbench.checking.distance import distance, first_differing, limit, says_nothing
from nnbench.checking.expected import Tolerance
from nnbench.problems.model import Model
from nnbench.problems.ops.arithmetic import STRICT
from nnbench.results.records import Status
from nnbench.runner.trial import Trial
from nnbench.runner.workers.pool import Pool
from nnbench.runner.workers.process import START_SECONDS, Failure, Worker, Wrong
from nnbench.runner.workers.service import Built, Output, Service
from nnbench.tensors.tensor import Arrays

_REFERENCE = "reference"
"""Its worker's key in the pool."""
_LEAST_SECONDS = 0.25
"""Of warming up, and of sampling. A model's weights take several runs to settle in a CPU's last cache."""


class ModelTrial(Trial):
    @property
    def _model(self) -> Model:
        assert isinstance(self.case.op, Model)
        return self.case.op

    @property
    def _tolerance(self) -> Tolerance:
        return self._job.tolerance or Tolerance(0.0, limit(self._model))

    def _require_reference(self, pool: Pool[Service]) -> None:
        self._pool = pool
        try:
            if not self.oracle.reference_run:
                self.oracle.reference_run = self._outputs(self._referee(), optimised=False)
        except Failure as failure:
            status: Status = "unsupported" if failure.status == "unsupported" else "run_error"
            raise Failure(status, f"it cannot be checked, since the reference run failed: {failure.line}") from None
        finally:
            pool.end(_REFERENCE)

    def _referee(self) -> Worker[Service]:
        backend, idle = runtimes_of(self._model.format)[0], self._pool.worker(_REFERENCE)
        devices = idle.submit(Service.devices, backend, self._job.options).result(START_SECONDS)
        return self._pool.worker(_REFERENCE, devices[0])

    def _outputs(self, worker: Worker[Service], optimised: bool, until: str = "") -> Arrays:
        changes = {"optimised": optimised, "until": until} | ({} if optimised else {"math": STRICT})
        worker.call(Service.build, replace(self.case, op=self._model.model_copy(update=changes)), None)
        return worker.call(Service.infer, self._job.options.seed).values

    def _check_and_time(self, worker: Worker[Service], built: Built) -> None:
        options, self.built = self._job.options, built
        self.record.tolerance = f"L2 {self._job.tolerance or format(limit(self._model), 'g')}"
        self._describe([output := worker.call(Service.infer, options.seed)])
        if says_nothing(self.oracle.reference_run):
            self.record.status = "unchecked"
            self.record.message = "the reference run gives only zeros or NaN; give --model-inputs"
        self._require_right(worker, output)
        longer = {key: max(getattr(options, key), _LEAST_SECONDS) for key in ("warmup", "min_time", "max_time")}
        if not options.check_only and (after := self._time(worker, options.model_copy(update=longer))):
            self._require_right(worker, after, "after repeated runs, ")

    def _require_right(self, worker: Worker[Service], output: Output, when: str = "") -> None:
        record, expected = self.record, self.oracle.reference_run
        found = distance(output.values, expected, self._tolerance)
        record.max_abs_err = max(record.max_abs_err or 0.0, found.max_abs_err)
        record.err_ratio = max(record.err_ratio or 0.0, found.err_ratio)
        if record.round == 0 or found.message:
            self._files.save_tensors(self._model.make_inputs(self._job.options.seed))
        if output.violation:
            raise Wrong("violation", when + output.violation)
        if found.message:
            raise Wrong("values", when + found.message + ("" if when else self._culprit(worker)))

    def _culprit(self, worker: Worker[Service]) -> str:
        """Each trial cuts the model off after one layer, so that the runtime still fuses those before it."""

        def differs(tensor: str) -> bool:
            got, expected = self._outputs(worker, True, tensor), self._outputs(referee, False, tensor)
            return bool(distance(got, expected, self._tolerance).message)

        text = "the model could not be run in parts to find the layer"
        with suppress(Failure):
            referee = self._referee()
            layer = first_differing(referee.call(Service.layers_of, self._model), differs)
            text = f"the first layer that differs is {layer.label}" if layer else "no one layer differs"
        self._pool.end(_REFERENCE)
        return f"; {text}"
