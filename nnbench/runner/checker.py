"""Decides whether a loaded program is right. A run, a search and `debug` all ask it."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnbench.checking.bisection import first_differing
from nnbench.checking.comparator import Comparator, Leeway, Verdict
from nnbench.checking.elements import pass_name
from nnbench.checking.hard import HardPass
from nnbench.checking.inputs import Pass, passes
from nnbench.checking.oracle import Oracle
from nnbench.checking.steps import HIGH, LOW, Step, first_step
from nnbench.options import Config
from nnbench.problems.base import Part, Problem
from nnbench.runner.workers.diagnosis import NONDETERMINISTIC
from nnbench.runner.workers.process import Failure, Worker, Wrong, WrongKind
from nnbench.runner.workers.service import Output, Service
from nnbench.tensors.array_api import all_on_host, empty, on_host
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.gpu_memory import received, shared
from nnbench.tensors.tensor import Arrays
from nnbench.workload.tensors import got_name

_TURNS_TO_EXPLAIN, _TURNS_TO_FAIL = 2, 8


class Evidence(NamedTuple):
    steps: tuple[Step, ...]
    """The runs that lead to it, from a fresh upload."""
    got: Arrays
    """It is empty if the last run never ended."""
    wrong: Arrays
    """It marks the wrong elements, as a Verdict does."""
    repeated: bool = False

    @property
    def which(self) -> Pass:
        return self.steps[-1].which

    def tensors(self, oracle: Oracle) -> Arrays:
        """Returns the inputs, the expected outputs and what was got, as a case's `tensors` takes them back."""
        tensors, names = all_on_host(oracle.inputs(self.which)), oracle.case.problem.output_names
        values = oracle.comparator(self.which).values
        with np.errstate(over="ignore"):
            for output in oracle.case.tensor_problem.outputs() if names else ():
                tensors[output.name] = on_host(values[output.name]).astype(output.dtype.numpy)
        return tensors | {got_name(name): on_host(each) for name, each in self.got.items() if name in names}


class Checker:
    """Its methods raise Failure at the first fault. `evidence` is of the latest run, and so then shows it."""

    def __init__(self, worker: Worker[Service], oracle: Oracle, config: Config, timeout: float | None = None) -> None:
        self._worker, self._oracle, self._config, self._timeout = worker, oracle, config, timeout
        self._problem, self._timed = oracle.case.problem, passes(oracle.case)[-1]
        self.outputs: dict[Pass, Output] = {}
        """It has the first output of each ordinary pass."""
        self.evidence: Evidence | None = None
        self.fragile: Evidence | None = None
        self.warnings: dict[str, str] = {}
        self.max_abs_err = self.err_ratio = 0.0
        self.leeway, self.truncates = Leeway(), False
        self._hard_passes: list[HardPass] = []
        self._latest: Pass = self._timed
        self._unchecked = ""

    def ordinary(self, only_timed: bool = False) -> None:
        """Leaves the program holding the inputs that it is timed on."""
        for which in (self._timed,) if only_timed else passes(self._oracle.case):
            self.outputs[which] = self._run(first_step(which))
            self._require_right(self.outputs[which])
            if which == "integer":  # nothing needs its values again, and they may be large
                self.outputs[which] = self.outputs[which]._replace(values={})

    def after_timing(self, output: Output) -> None:
        output = _received(output)
        steps = first_step(self._timed), Step(self._timed, None, self._timed)
        self.evidence = Evidence(steps, output.values, {}, repeated=True)
        self._require_right(output, "after repeated runs, ")

    def in_depth(self, timed: bool) -> None:
        """What follows `ordinary`, once for each row."""
        self.repeated_inputs(timed)
        self.hard_inputs()

    def repeated_inputs(self, timed: bool) -> None:
        """A program that is `timed` must also do its work each time, which only an idle device can show."""
        if not timed:
            self._require_right(self._run(Step(self._timed, None, self._timed)), "on a second run, ")
        if not self._problem.takes_any_inputs:
            self._check_pieces()
            return
        self._refill()
        self._check_bias()
        if timed and (found := self._worker.submit(Service.shortcut).result(self._timeout)):
            raise self._wrong("remembers", f"it remembers results between launches: {found}")

    def hard_inputs(self) -> None:
        for which in self._oracle.hard_passes():
            if not self._worker.closed:
                self._hard(which)
                self._hard_passes.append(which)

    def vacuous(self) -> str:
        """Why the passes so far could not have told an output of zeros from the right one, if they could not."""
        ordinary = list(map(self._oracle.comparator, reversed(self.outputs)))  # the last is likeliest to be kept
        return self._unchecked or ordinary[0].vacuous(ordinary, map(self._oracle.comparator, self._hard_passes))

    def _check_pieces(self) -> None:
        comparator = self._oracle.comparator(self._timed)
        if not comparator.pieces:
            return
        try:
            outputs = self._outputs_of(comparator.pieces)
        except Failure as failure:
            self._unchecked = f"it must be checked in pieces, and the runtime cannot run it so: {failure.line}"
            return
        self._record(verdict := comparator.compare_pieces(outputs))
        if verdict.message:
            raise Wrong("values", verdict.message)

    def _outputs_of(self, problem: Problem) -> Arrays:
        """The worker is left with that problem's program in place of the row's."""
        self._worker.call(Service.build, replace(self._oracle.case, problem=problem), None)
        return self._worker.call(Service.check, first_step(self._timed), self._config.seed).values

    def _refill(self) -> None:
        """The real pass once more, with the third fill. Even a difference within the allowance needs a cause."""
        output = self._run(Step("real", LOW, "real" if self._timed == "real" else None))
        self._require_right(output)
        if output.digest != self.outputs["real"].digest:
            causes = self._worker.submit(Service.dependences, LOW, _TURNS_TO_FAIL).result(self._timeout)
            if causes and causes != [NONDETERMINISTIC]:
                raise self._wrong("depends", f"its output is within the allowance, but {', and '.join(causes)}")

    def _check_bias(self) -> None:
        if not (found := self._oracle.comparator("real").bias(self.outputs["real"].values, self.leeway)):
            return
        dtype = self._oracle.case.tensor_problem.output().dtype
        if "toward zero" in found and dtype.is_float and self._device_truncates(dtype):
            self.truncates = True
        else:
            self._warn("biased", found)

    def _hard(self, which: HardPass) -> None:
        """It follows the run before with no fill between, as a network's next input would."""
        try:
            step = self._next_step(which, None)
            verdict = again = self._judge(self._run(step))
            if not verdict.message:
                return
            stale = self.evidence
            if step.after:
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
        if not self.fragile:
            which, again = self._simplest(which, again)
            self._found_fragile(again.message + self._smallest_failing_input(which, again), again)

    def _next_step(self, which: HardPass, fill: int | None) -> Step:
        """Some runtimes compile their constants in, so those are uploaded only when they change."""
        case, before = self._oracle.case, self._latest
        loaded = before.of_constants(case) if isinstance(before, HardPass) else ()
        return Step(which, fill, before) if loaded == which.of_constants(case) else Step(which, HIGH)

    def _simplest(self, which: HardPass, verdict: Verdict) -> tuple[HardPass, Verdict]:
        """Leaves out inputs and families for as long as the pass still fails, so that the message names the cause."""
        evidence, untried = self.evidence, which.simpler()
        try:
            while (simpler := next(untried, None)) is not None:
                if (found := self._judge(self._run(self._next_step(simpler, HIGH)))).message:
                    assert self.evidence
                    evidence = self.evidence._replace(steps=(Step(simpler, HIGH),))
                    which, verdict, untried = simpler, found, simpler.simpler()
        except Failure as failure:
            if isinstance(failure, Wrong):
                raise
        self.evidence = evidence
        return which, verdict

    def _smallest_failing_input(self, which: HardPass, verdict: Verdict) -> str:
        if (
            not self._oracle.case.tensor_problem.pointwise
            or (first := self._problem.inputs()[0]).quant
            or "y" not in verdict.wrong
            or [name for name, _ in which.families] != [first.name]
        ):
            return ""
        breaking = on_host(self._oracle.inputs(which)[first.name])[verdict.wrong["y"]].astype(float)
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
        self.evidence, self._latest = Evidence((*before, step), {}, {}), step.which
        known = {each.digest: each.values for each in self.outputs.values() if each.values}
        inputs = self._inputs_to_send(step)
        reply = self._worker.submit(Service.check, step, self._config.seed, list(known), shared(inputs))
        if isinstance(step.which, HardPass):  # nothing of this run is timed, so the reference is computed meanwhile
            self._oracle.comparator(step.which)
        output = _received(reply.result(self._timeout))
        output = output._replace(values=known.get(output.digest, output.values))
        self.evidence = self.evidence._replace(got=output.values)
        return output

    def _inputs_to_send(self, step: Step) -> Arrays:
        """A worker makes the host's inputs itself. Those of a GPU stay there if its program can take them so."""
        if not self._oracle.device or step.after == step.which:
            return {}
        inputs = self._oracle.inputs(step.which)
        return inputs if self._shares_device else all_on_host(inputs)

    @cached_property
    def _shares_device(self) -> bool:
        sample = {"sample": empty([1], FLOAT32, self._oracle.device)}
        return self._worker.submit(Service.takes, shared(sample)).result(self._timeout)

    def _judge(self, output: Output, when: str = "") -> Verdict:
        """Raises only for a violation, which no input excuses."""
        assert self.evidence
        comparator = self._oracle.comparator(self.evidence.which)
        self.leeway = output.built.leeway._replace(truncates=self.leeway.truncates)
        key = self.evidence.which, output.digest, self.leeway
        verdict = self._oracle.passed.get(key) or comparator.compare(output.values, self.leeway)
        verdict = self._oracle.second_opinion(self.evidence.which, output.values, self.leeway, verdict)
        if not verdict.message:
            self._oracle.passed[key] = verdict
        if verdict.message and self._truncation_explains(output, comparator):
            self.leeway, self.truncates = self.leeway._replace(truncates=True), True
            verdict = comparator.compare(output.values, self.leeway)
        self.evidence = self.evidence._replace(wrong=verdict.wrong)
        if output.violation:
            self.max_abs_err = max(self.max_abs_err, verdict.max_abs_err)
            raise self._wrong("violation", when + "; ".join(filter(None, [output.violation, verdict.message])))
        return verdict

    def _truncation_explains(self, output: Output, comparator: Comparator) -> bool:
        passes_so = not comparator.compare(output.values, self.leeway._replace(truncates=True)).message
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
                    reply = self._worker.submit(Service.dependences, fill or HIGH, _TURNS_TO_EXPLAIN)
                    causes = reply.result(self._timeout)
                elif not when:
                    causes = self._first_wrong_layer()
            raise Wrong("values", when + "; ".join([verdict.message, *(causes or self._problem.hints())]))

    def _first_wrong_layer(self) -> list[str]:
        """Each try cuts the problem off after one layer, so that a runtime still fuses those before it."""

        def differs(part: Part) -> bool:
            oracle = replace(self._oracle, case=replace(self._oracle.case, problem=part.problem))
            return bool(oracle.comparator(self._timed).compare(self._outputs_of(part.problem), self.leeway).message)

        if not (parts := self._worker.call(Service.parts)):
            return []
        try:
            found = first_differing(parts, differs)
        except Failure:
            return ["the model could not be run in parts to find the layer"]
        return [f"the first layer that differs is {found.label}" if found else "no one layer differs"]

    def _record(self, verdict: Verdict) -> None:
        self.max_abs_err = max(self.max_abs_err, verdict.max_abs_err)
        self.err_ratio = max(self.err_ratio, verdict.err_ratio)

    def _wrong(self, kind: WrongKind, message: str, verdict: Verdict | None = None) -> Wrong:
        self._record(verdict or Verdict(0.0, math.inf))
        return Wrong(kind, message)


def _received(output: Output) -> Output:
    try:
        return output._replace(values=received(output.values))
    except ConnectionError as error:
        raise Failure("run_error", str(error)) from None
