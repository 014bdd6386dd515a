"""Compares every element of the outputs with what was expected."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, tee
from typing import Self

import numpy as np

from nnbench.checking import hard
from nnbench.checking.bias import bias
from nnbench.checking.comparator import Comparator, Leeway, Verdict
from nnbench.checking.expected import UNCHECKED, Expected, ExpectedBlock
from nnbench.checking.inputs import Pass
from nnbench.checking.places import where
from nnbench.problems.case import Case
from nnbench.tensors.array_api import DEVICE_PIECE, namespace, on_host, side_by_side, to_device
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Array, Arrays, Tensor

_PIECE = 2**15
"""So few elements are compared at a time that the temporary arrays stay in a cache."""
_PIECES_A_THREAD = 32
_PASS_NAMES = {
    "integer": "integer inputs",
    "real": "real-valued inputs",
    "tensors": "the given tensors",
    "example": "the example inputs",
}


class ElementComparator(Expected, Comparator):
    """It holds each element of each output to an allowance of its own."""

    def compare(self, outputs: Arrays, leeway: Leeway) -> Verdict:
        return check(outputs, self, leeway)

    def checks_anything(self) -> bool:
        return not all(block.is_undefined for block in self)

    def label(self, reasons: Sequence[str]) -> str:
        return str(self.tolerance or (f"derived ({', '.join(reasons)})" if reasons else "derived"))

    @classmethod
    def vacuous(cls, ordinary: Sequence[Self], hard: Iterable[Self]) -> str:
        op, tolerance = ordinary[0].op, ordinary[0].tolerance
        if reason := op.unchecked_reason():
            return reason
        if op.has_examples:
            hard, others = tee(hard)
            constant = ordinary[0].values
            if not any(check(constant, each).message for each in chain(ordinary[1:], others)):
                return "no check can tell it from a constant, since its result for the example passes on every input"
        # An allowance that was chosen or estimated must be able to fail on ordinary inputs.
        for output, others in zip(op.outputs(), tee(hard, len(op.outputs())), strict=True):
            if zeros_pass(output, ordinary if tolerance or op.estimated else chain(ordinary, others)):
                if op.has_several_answers and output.name in _accepted(ordinary[0].values, ordinary[0]):
                    return f"zeros would pass as {output.name}; make the op's `accepts` stricter"
                if tolerance:
                    return f"zeros would pass as {output.name} within {tolerance}; tighten --atol and --rtol"
                if op.has_examples:
                    return f"zeros would pass as {output.name}, since rounding decides the reference's result"
                if op.estimated:
                    return (
                        f"zeros would pass as {output.name} within the estimated allowance; give the op a `magnitude`"
                    )
                return f"zeros would pass as {output.name}; use a stricter math, a finer scale or a smaller case"
        return ""

    def bias(self, outputs: Arrays, leeway: Leeway) -> str:
        return bias(outputs, self, leeway)


def check(outputs: Array | Arrays, expected: Expected, leeway: Leeway = Leeway()) -> Verdict:  # noqa: B008
    got: Arrays = expected.op.by_output(outputs)
    for each in (tensors := expected.op.outputs()):
        if (shape := tuple(got[each.name].shape)) != each.shape:
            return Verdict(np.inf, np.inf, f"the output {each.name} has shape {shape}, not {each.shape}")
    accepted = _accepted(got, expected)
    tallies = [_Tally(each, got[each.name], accepted.get(each.name)) for each in tensors]

    def compare(block: ExpectedBlock) -> None:
        for tally in tallies:
            tally.add(block, leeway)

    expected.map(compare)
    failed = [each for each in tallies if each.first]
    return Verdict(
        max(each.worst[0] for each in tallies),
        max(each.worst[1] for each in tallies),
        "; ".join(each.message(expected) for each in failed),
        {each.tensor.name: each.wrong for each in failed},
    )


def zeros_pass(output: Tensor, passes: Iterable[Expected]) -> bool:
    """Tells whether zeros are within the output's allowance on every pass, though they are not the right answer."""
    zero, differs = output.quant.zero_point if output.quant else 0, False
    for expected in passes:
        accepted = None
        if expected.op.has_several_answers:
            accepted = _accepted(expected.values | {output.name: np.zeros(output.shape)}, expected).get(output.name)
        for block in expected:
            with np.errstate(all="ignore"):
                allowed, distance = block.allowance(output), abs(block.values[output.name] - zero)
            if not ((distance <= allowed) | (allowed == UNCHECKED) if accepted is None else accepted).all():
                return False
            differs |= bool((block.unrounded(output) != zero).any() if output.quant else distance.any())
    return differs


def _accepted(outputs: Arrays, expected: Expected) -> Arrays:
    if not expected.op.has_several_answers:
        return {}
    with np.errstate(all="ignore"):
        return expected.op.accepted(expected.inputs(), outputs)


def pass_name(case: Case, which: Pass) -> str:
    if isinstance(which, hard.HardPass):
        return hard.describe(case, which)
    return "extreme inputs" if which == "integer" and case.problem.inputs()[0].quant else _PASS_NAMES[which]


class _Tally:
    """The errors of one output, gathered block by block, by any number of threads."""

    def __init__(self, tensor: Tensor, got: Array, accepted: Array | None) -> None:
        """`accepted` is the op's own verdict on each element, if it has several right answers."""
        self.tensor, self._got, self._accepted, self.wrong = tensor, got, accepted, np.zeros(tensor.shape, bool)
        self._worst = [(0.0, 0.0)]
        self._firsts: list[tuple[tuple[int, ...], float, float]] = []

    @property
    def worst(self) -> list[float]:
        """It holds the largest error, and the largest ratio of an error to its allowance."""
        return [max(each) for each in zip(*self._worst, strict=True)]

    @property
    def first(self) -> tuple[tuple[int, ...], float, float] | None:
        """It holds the first wrong element's index, expected value and allowance."""
        return min(self._firsts, default=None)

    def add(self, block: ExpectedBlock, leeway: Leeway) -> None:
        part, want, device = block.parts[self.tensor.name], block.values[self.tensor.name], block.device
        xp, got, wanted = namespace(want), to_device(self._got[part], device).reshape(-1), want.reshape(-1)
        wrong, step = xp.empty_like(wanted, dtype=xp.bool), DEVICE_PIECE if device else _PIECE
        with np.errstate(all="ignore"):
            allowed = xp.broadcast_to(block.allowance(self.tensor, leeway), want.shape).reshape(-1)
        exact = block.before_overflow(self.tensor).reshape(-1)
        if self._accepted is not None:
            got = xp.where(to_device(self._accepted[part], device).reshape(-1), wanted, math.nan)

        def judge(start: int) -> tuple[float, float]:
            piece = slice(start, start + step)
            values = xp.astype(got[piece], xp.float64)
            if block.has_unchecked or leeway.x_block:
                values = xp.where(allowed[piece] == UNCHECKED, wanted[piece], values)
            with np.errstate(all="ignore"):
                error, ratio = _errors(values, wanted[piece], allowed[piece], exact[piece], self.tensor.dtype)
            wrong[piece] = ratio > 1
            return float(error.max()), float(ratio.max())

        starts = range(0, len(got), step)
        shares = [starts[at : at + _PIECES_A_THREAD] for at in range(0, len(starts), _PIECES_A_THREAD)]
        self._worst.extend([*chain(*side_by_side(lambda share: list(map(judge, share)), shares, device))])
        if wrong.any():
            at = int((wrong := on_host(wrong)).argmax())
            self.wrong[part] |= wrong.reshape(want.shape)
            index = tuple(int(i) + each.start for i, each in zip(np.unravel_index(at, want.shape), part, strict=True))
            self._firsts.append((index, float(wanted[at]), float(allowed[at])))

    def message(self, expected: Expected) -> str:
        assert self.first
        (index, wanted, allowed), name, op = self.first, self.tensor.name, expected.op
        places = where(self.wrong, op.axis_names if name == "y" else ())
        source, which = " by the file" if name in expected.from_file else "", pass_name(expected.case, expected.which)
        want = f"expected {wanted:.9g}{source} within {allowed:.3g}"
        want = want if self._accepted is None else "which the op does not accept"
        return (
            f"{np.count_nonzero(self.wrong):,} of {self.tensor.size:,} elements differ on {which}"
            f"{f' ({places})' if places else ''}; first {name}[{', '.join(map(str, index))}] is "
            f"{float(self._got[index]):.9g}, {want}"
        )


def _errors(got: Array, want: Array, allowed: Array, exact: Array, dtype: DType) -> tuple[Array, Array]:
    """`exact` is what is wanted before it overflows."""
    xp, error = namespace(got), abs(got - want)
    if math.isfinite(error.max()):
        return error, xp.fmax(error / allowed, xp.zeros_like(error[:1]))  # no error is within no allowance
    # An infinity or a NaN is right only where the reference has the same, and is otherwise infinitely wrong.
    same = (got == want) | (xp.isnan(got) & xp.isnan(want))
    if dtype.is_float:  # but a result within its allowance of the largest number may overflow or not
        at_the_edge = abs(xp.clip(got, -dtype.largest, dtype.largest) - exact) < allowed
        same |= at_the_edge & (xp.isinf(got) != xp.isinf(want))
    error = xp.where(same, 0.0, xp.where(xp.isnan(error), math.inf, error))
    return error, xp.where(xp.isinf(error), math.inf, xp.where(error > 0, error / allowed, 0.0))
