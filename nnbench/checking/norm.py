"""Compares each output of a model as a whole, by its relative L2 error, since errors grow from layer to layer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from nnbench.checking.comparator import Comparator, Leeway, Tolerance, Verdict
from nnbench.checking.output_diff import OutputDiff
from nnbench.problems.models.model import Model
from nnbench.problems.models.noise import FLOAT32_NOISE, norm, relative_error
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

_LIMITS = {"float32": 1e-3, "strict": 1e-3, "tf32": 2e-2, "float16": 2e-2}
_COARSE = 1e-1
"""It is for types that round so coarsely that one value which goes the other way moves all that follow it."""
_NOISES = {"tf32": 2.0**-12, "float16": 2.0**-12, "bfloat16": 2.0**-9, "int8": 2.0**-9}
"""That of a quantised model is enough to make some values of every tensor round the other way."""
_MARGIN = 4
"""A runtime may be this many times as far from the reference as the noise took the reference from itself."""
_TOO_LOOSE = 0.3


class NormComparator(Comparator):
    """Its allowance is the type's limit, or what the model's own sensitivity calls for if that is more."""

    def __init__(self, model: Model, inputs: Arrays, tolerance: Tolerance | None) -> None:
        limit = max(_LIMITS.get(each, _COARSE) for each in (model.dtype, model.math))
        self._label, self._tolerance = f"L2 {tolerance or format(limit, 'g')}", tolerance or Tolerance(0.0, limit)
        self._values = model.reference(inputs)
        noise = max(_NOISES.get(each, FLOAT32_NOISE) for each in (model.dtype, model.math))
        self._floors = {name: x for name, x in _floors(model, inputs, noise, self._values).items() if x > limit}
        if self._floors and not model.until:
            self.pieces = model.in_pieces(inputs, noise, limit / _MARGIN)
        if self.pieces:
            self._label += f" in {len(self.pieces.pieces.expected):,} pieces"
        elif self._floors:
            self._label = f"L2 {max(self._floors.values()):.2g} by sensitivity"
        if model.other:
            by_chance = max(self._floors.values(), default=0) >= 1
            self.output_diff = OutputDiff(model, model.other, inputs, self._values if by_chance else None)

    @property
    def values(self) -> Arrays:
        return self._values

    def compare(self, outputs: Arrays, leeway: Leeway) -> Verdict:
        return distance(outputs, self._values, self._tolerance, self._floors)

    def compare_pieces(self, outputs: Arrays) -> Verdict:
        assert self.pieces
        pieces = self.pieces.pieces
        names = [f"{name}, from the piece that ends at {pieces.labels.get(name, name)}," for name in pieces.expected]
        return distance(outputs, dict(zip(names, pieces.expected.values(), strict=True)), self._tolerance)

    def label(self, reasons: Sequence[str]) -> str:
        return self._label

    @classmethod
    def vacuous(cls, ordinary: Sequence[Self], hard: Iterable[Self]) -> str:
        (own,) = ordinary
        if not own.pieces and max(own._floors.values(), default=0) > _TOO_LOOSE:
            return "the model is random or amplifies rounding errors; export it to ONNX, which is checked in pieces"
        expected = own.pieces.pieces.expected if own.pieces else own.values
        finite = {name: np.where(np.isfinite(y.astype(float)), 0, y) for name, y in expected.items()}
        if (own.compare_pieces(finite) if own.pieces else own.compare(finite, Leeway())).message:
            return ""
        return "zeros would pass against the reference run; give --model-inputs, or a tighter tolerance"


class NoReference(Comparator):
    """It passes any outputs, and so leaves a row unchecked."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    @property
    def values(self) -> Arrays:
        return {}

    def compare(self, outputs: Arrays, leeway: Leeway) -> Verdict:
        return Verdict(0.0, 0.0)

    def label(self, reasons: Sequence[str]) -> str:
        return "none"

    @classmethod
    def vacuous(cls, ordinary: Sequence[Self], hard: Iterable[Self]) -> str:
        return ordinary[0]._reason


def _floors(model: Model, inputs: Arrays, noise: float, clean: Arrays) -> dict[str, float]:
    try:
        noisy = model.reference(inputs, noise)
    except Unsupported:  # the noise has led it to a shape or an index that it cannot go on with
        return dict.fromkeys(clean, math.inf)
    return {name: _MARGIN * relative_error(noisy[name], each) for name, each in clean.items()}


def distance(got: Arrays, expected: Arrays, tolerance: Tolerance, floors: Mapping[str, float] | None = None) -> Verdict:
    """Judges by the worst output. Outputs are paired by their order, and named as in `expected`."""
    if len(got) != len(expected):
        return Verdict(0.0, math.inf, f"it gives {len(got)} outputs, and the reference run {len(expected)}")
    each = [
        _judge(name, y, wanted, tolerance, (floors or {}).get(name, 0.0))
        for (name, wanted), y in zip(expected.items(), got.values(), strict=True)
    ]
    worst = max(each, key=lambda one: one.err_ratio, default=Verdict(0.0, 0.0, ""))
    return replace(worst, max_abs_err=max((one.max_abs_err for one in each), default=0.0))


def _judge(name: str, got: Array, expected: Array, tolerance: Tolerance, floor: float) -> Verdict:
    y, wanted = got.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(wanted)
    not_finite = Verdict(math.inf, math.inf, f"{name} has NaN or infinity in other places than the reference run")
    if floor >= 1:  # the output is as good as random, and so may its shape be
        return not_finite if finite.all() and not np.isfinite(y).all() else Verdict(0.0, 0.0)
    if got.size != expected.size:
        return Verdict(0.0, math.inf, f"{name} has shape {got.shape}, and in the reference run {expected.shape}")
    if not np.isfinite(y[finite]).all() or not np.array_equal(y[~finite], wanted[~finite], equal_nan=True):
        return not_finite
    errors = y[finite] - wanted[finite]
    error, size = float(np.linalg.norm(errors)), norm(wanted[finite], expected.dtype)
    allowed = tolerance.atol * math.sqrt(errors.size) + max(tolerance.rtol, floor) * size
    ratio = error / allowed if allowed else math.inf if error else 0.0
    how = (
        f"has a relative L2 error of {error / size:.3g}, where {allowed / size:.3g} is allowed" if size else "is not 0"
    )
    return Verdict(float(np.abs(errors).max(initial=0)), ratio, f"{name} {how}" if ratio > 1 else "")
