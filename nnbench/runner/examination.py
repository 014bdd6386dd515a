"""Decides whether a loaded program is right. A run, a search and `debug` all ask it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnbench.checking.bias import bias
from nnbench.checking.check import Verdict, check, pass_name, zeros_pass
from nnbench.checking.expected import Expected, Leeway
from nnbench.checking.hard import HARD, Hard, is_hard
from nnbench.checking.inputs import Pass, passes
from nnbench.checking.oracle import Oracle
from nnbench.checking.steps import HIGH, LOW, Step, first_step
from nnbench.options import Config
from nnbench.runner.workers.diagnosis import UNSTEADY
from nnbench.runner.workers.process import Failure, Worker, Wrong, WrongKind
from nnbench.runner.workers.service import Output, Service
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.tensor import Arrays

_TURNS_TO_EXPLAIN, _TURNS_TO_ACCUSE = 2, 8


class Evidence(NamedTuple):
    steps: tuple[Step, ...]
    """The runs that lead to it, from a fresh upload."""
    got: Arrays
    """Empty if the last run never ended."""
    wrong: Arrays
    """As in a Verdict."""
    repeated: bool = False
    """Whether the last run was made many times."""

    @property
    def which(self) -> Pass:
        return self.steps[-1].which


class Examination:
    """Its methods raise Failure at the first fault, and `evidence` then shows it."""

    def __init__(self, worker: Worker[Service], oracle: Oracle, config: Config, timeout: float | None = None) -> None:
        self._worker, self._oracle, self._config, self._timeout = worker, oracle, config, timeout
        self._op, self._timed = oracle.case.op, passes(oracle.case)[-1]
        self.outputs: dict[Pass, Output] = {}
        """The first on each of the ordinary passes."""
        self.evidence: Evidence | None = None
        """Of the latest run."""
        self.fragile: Evidence | None = None
        self.warnings: dict[str, str] = {}
        """Each with its details."""
        self.max_abs_err = self.err_ratio = 0.0
        self.leeway, self.truncates = Leeway(), False
        self._hard_passes: list[Hard] = []

    def ordinary(self, only_timed: bool = False) -> None:
        """Leaves the program holding the inputs that it is timed on."""
        for which in (self._timed,) if only_timed else passes(self._oracle.case):
            self.outputs[which] = self._run(first_step(which))
            self._require_right(self.outputs[which])
            if which == "integer":  # nothing needs its values again, and they may be large
                self.outputs[which] = self.outputs[which]._replace(values={})

    def after_timing(self, output: Output) -> None:
        self.evidence = Evidence(
            (first_step(self._timed), Step(self._timed, None, self._timed)), output.values, {}, True
        )
        self._require_right(output, "after repeated runs, ")

    def in_depth(self, timed: bool) -> None:
        """What follows `ordinary`, once for each row. A program that is `timed` must also do its work each time."""
        if not timed:
            self._require_right(self._run(Step(self._timed, None, self._timed)), "on a second run, ")
        self._refill()
        self._look_at_rounding()
        if timed and (found := self._worker.submit(Service.shortcut).result(self._timeout)):
            raise self._wrong("remembers", f"it remembers results between launches: {found}")
        before: Pass = "real"
        for which in HARD:
            if not self._worker.closed:
                self._hard(which, before)
                self._hard_passes.append(which)
                before = which

    def vacuous(self) -> str:
        """Why the passes so far could not have told an output of zeros from the right one, if they could not."""
        tolerance = self._oracle.expected(self._timed).tolerance
        chosen = bool(tolerance or self._op.estimated)  # such an allowance must be able to fail on ordinary inputs
        tried = [*self.outputs, *(() if chosen else self._hard_passes)]
        for output in self._op.outputs():
            if zeros_pass(output, map(self._oracle.expected, tried)):
                if tolerance:
                    return f"zeros would pass as {output.name} within {tolerance}; tighten --atol and --rtol"
                fix = "give the op a `magnitude`" if chosen else "use a stricter math, a finer scale or a smaller case"
                return f"zeros would pass as {output.name} within the {'estimated ' * chosen}allowance; {fix}"
        return ""

    def _refill(self) -> None:
        """The real pass once more, with the third fill. Even a difference within the allowance needs a cause."""
        output = self._run(Step("real", LOW, "real" if self._timed == "real" else None))
        self._require_right(output)
        if output.digest != self.outputs["real"].digest:
            causes = self._worker.submit(Service.dependences, LOW, _TURNS_TO_ACCUSE).result(self._timeout)
            if causes and causes != [UNSTEADY]:
                raise self._wrong("depends", f"its output is within the allowance, but {', and '.join(causes)}")

    def _look_at_rounding(self) -> None:
        expected, output = self._oracle.expected("real"), self.outputs["real"]
        if not (found := bias(output.values, expected, self.leeway)):
            return
        dtype = self._op.output().dtype
        if "toward zero" in found and dtype.is_float and self._device_truncates(dtype):
            self.truncates = True
        else:
            self._warn("biased", found)

    def _hard(self, which: Hard, before: Pass) -> None:
        """It follows the run before with no fill between, as a network's next input would."""
        try:
            verdict = self._judge(self._run(Step(which, None, before)))
            if not verdict.message:
                return
            stale = self.evidence
            again = self._judge(self._run(Step(which, HIGH)))
        except Failure as failure:
            if isinstance(failure, Wrong):
                raise
            self._found_fragile(f"{failure.status} on {pass_name(self._oracle.case, which)}: {failure.line}")
            return
        if not again.message:
            self.evidence = stale
            text = "it remembers something between launches, since it fails only straight after a run on other inputs"
            raise self._wrong("remembers", f"{text}: {verdict.message}", verdict)
        self._found_fragile(again.message + self._least_breaking(which, again), again)

    def _least_breaking(self, which: Hard, verdict: Verdict) -> str:
        if not self._op.pointwise or (first := self._op.inputs()[0]).quant or "y" not in verdict.wrong:
            return ""
        breaking = self._oracle.inputs(which)[first.name][verdict.wrong["y"]].astype(float)
        return f"; the least {first.name} that breaks it is {float(breaking[np.abs(breaking).argmin()]):.4g}"

    def _found_fragile(self, details: str, verdict: Verdict | None = None) -> None:
        if not self.fragile:
            self.fragile = self.evidence
            self._warn("fragile", details, verdict)

    def _warn(self, name: WrongKind, details: str, verdict: Verdict | None = None) -> None:
        self.warnings[name] = details
        if self._config.strict:
            raise self._wrong(name, f"{name}: {details}", verdict)

    def _run(self, step: Step) -> Output:
        before = (first_step(step.after),) if step.after and step.fill is None else ()
        self.evidence = Evidence((*before, step), {}, {})
        reply = self._worker.submit(Service.check, step, self._config.seed)
        if is_hard(step.which):  # nothing of this run is timed, so the reference is computed meanwhile
            self._oracle.expected(step.which)
        output = reply.result(self._timeout)
        self.evidence = self.evidence._replace(got=output.values)
        return output

    def _judge(self, output: Output, when: str = "") -> Verdict:
        """Raises only for a violation, which no input excuses."""
        assert self.evidence
        expected = self._oracle.expected(self.evidence.which)
        self.leeway = self.leeway._replace(amplification=output.built.amplification)
        key = self.evidence.which, output.digest, self.leeway
        verdict = self._oracle.passed.get(key) or check(output.values, expected, *self.leeway)
        if not verdict.message:
            self._oracle.passed[key] = verdict
        if verdict.message and self._truncation_explains(output, expected):
            self.leeway, self.truncates = self.leeway._replace(truncates=True), True
            verdict = check(output.values, expected, *self.leeway)
        self.evidence = self.evidence._replace(wrong=verdict.wrong)
        if output.violation:
            self.max_abs_err = max(self.max_abs_err, verdict.max_abs_err)
            raise self._wrong("violation", when + _joined([output.violation, verdict.message]))
        return verdict

    def _truncation_explains(self, output: Output, expected: Expected) -> bool:
        passes_so = not check(output.values, expected, self.leeway.amplification, truncates=True).message
        return passes_so and self._device_truncates(FLOAT32)

    def _device_truncates(self, dtype: DType) -> bool:
        return self._worker.submit(Service.truncates, dtype).result(self._timeout)

    def _require_right(self, output: Output, when: str = "") -> None:
        verdict = self._judge(output, when)
        self._record(verdict)
        if verdict.message:
            assert self.evidence
            fill, causes = self.evidence.steps[-1].fill, []
            with suppress(Failure):  # the first fault is the one to report
                if verdict.wrong:
                    causes = self._worker.submit(Service.dependences, fill or HIGH, _TURNS_TO_EXPLAIN).result(
                        self._timeout
                    )
            raise Wrong("values", when + _joined([verdict.message, *causes]))

    def _record(self, verdict: Verdict) -> None:
        self.max_abs_err = max(self.max_abs_err, verdict.max_abs_err)
        self.err_ratio = max(self.err_ratio, verdict.err_ratio)

    def _wrong(self, kind: WrongKind, message: str, verdict: Verdict | None = None) -> Wrong:
        self._record(verdict or Verdict(0.0, math.inf))
        return Wrong(kind, message)


def _joined(parts: Sequence[str]) -> str:
    return "; ".join(filter(None, parts))
