"""What a case's output should be on one pass's inputs, and how far from it each element may lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbench import host
from nnbench.errors import Unsupported
from nnbench.ops import Op
from nnbench.ops.case import Case
from nnbench.ops.data import Pass, make_inputs
from nnbench.ops.tensor import Array, Arrays

U = 2.0**-24
"""float32's unit roundoff."""

SUM_ERROR = 12.0
"""The allowance for generated data, in units of U times the sum of the terms' absolute values.

Zero-mean terms keep partial sums small, so the error does not grow with their number: summed in the worst
order, one element in a billion passes 7. Inputs rounded to TF32 give 314 at 4096 terms, and 24 at 500,000.
"""

LIBRARY_AMPLIFICATION = 64 / SUM_ERROR
"""How many times a direct sum's error to allow a library that may use Winograd or FFT, and does not say which."""

_INPUT_BYTES, _OUTPUT_BYTES = 24, 64
"""Host memory for each element, over the reference's float64 copies and a worker's own."""
_HALF_ULP = 2.0**-10
_SMALLEST_NORMAL = {"float32": 2.0**-126, "float16": 2.0**-14}


@dataclass(frozen=True)
class Tolerance:
    """The user's own, which replaces the derived allowance."""

    atol: float
    rtol: float

    def __str__(self) -> str:
        return f"atol={self.atol:g} rtol={self.rtol:g}"


def require_reference(op: Op) -> None:
    """Raise Unsupported, before anything is allocated, if the case cannot be checked."""
    if not op.dtype.is_float and not op.quantised:
        raise Unsupported(f"{op.name} has no quantised definition; it takes float32 and float16")
    inputs = sum(tensor.size for tensor in op.inputs())
    host.require_memory(inputs * _INPUT_BYTES + op.output().size * _OUTPUT_BYTES, "checking this case")


class Expected:
    """Computed once and shared by every backend and round. For 8-bit types, values are stored steps."""

    def __init__(self, case: Case, which: Pass, seed: int, tolerance: Tolerance | None = None) -> None:
        self.which, self._case, self._seed, self._tolerance = which, case, seed, tolerance
        self._op, self._y = case.op, case.op.output()
        self.from_file = bool(which == "tensors" and case.tensors and case.tensors.has_y)
        self._exact = which == "integer" and self._op.exact_on_integers()
        with np.errstate(all="ignore"):
            values = self._values()
            self._real = self._op.reference(values)
            if not (self._exact or self._y.quant or tolerance or self._op.only_selects()):
                self._magnitude = self._measure(values)
            self._staged = self._op.staged(values, self._real) if self._y.dtype == "float16" else 0.0
            self.value = self._stored()

    def allowance(self, amplification: float = 0.0) -> Array | float:
        """`amplification` is declared by a program that sums in a transformed domain."""
        op, y = self._op, self._y
        if self._tolerance:
            return self._tolerance.atol + self._tolerance.rtol * np.abs(self.value)
        if y.quant:
            return 0.0 if op.copies else 1.0
        if op.only_selects():
            return _SMALLEST_NORMAL[y.dtype] if self.which == "tensors" else 0.0
        if self._exact and not amplification:
            if y.dtype == "float32":
                return 0.0
            # From 2048 float16 skips integers, and which way it rounds is the driver's choice.
            size = np.abs(self.value) + self._staged
            return np.where(size > 2048, _HALF_ULP * size, 0.0)
        magnitude, staged = self._magnitude, self._staged
        factor = SUM_ERROR + op.error_growth()
        if self.which != "real":
            # Terms that repeat, or share a sign, may all round one way; then only the textbook bound holds.
            factor = (SUM_ERROR + op.terms()) * (2 if self.from_file else 1)
        allowance = magnitude * np.float32(factor) + np.float32(_SMALLEST_NORMAL[y.dtype])
        if amplification:  # against the largest sum, since errors spread over a whole tile
            allowance = allowance + amplification * SUM_ERROR * np.max(magnitude)
        if y.dtype == "float16":
            allowance = allowance + _HALF_ULP * (np.abs(self.value) + staged / 2) * (2 if self.from_file else 1)
        return np.asarray(allowance)

    @cached_property
    def _magnitude(self) -> Array:
        """Times U, which keeps it within float32. An exact pass needs it only for a transform."""
        return self._measure(self._values())

    def _measure(self, values: Arrays) -> Array:
        return np.asarray(self._op.magnitude(values, self._real) * U, np.float32)

    def _values(self) -> Arrays:
        stored = make_inputs(self._case, self.which, self._seed)
        return {tensor.name: tensor.real(stored.pop(tensor.name)) for tensor in self._op.inputs()}

    def _stored(self) -> Array:
        y = self._y
        if self.from_file and self._case.tensors:
            with np.load(self._case.tensors.path) as archive:
                given: Array = archive["y"].astype(y.dtype).astype(np.float64).reshape(y.shape)
                return given
        if y.quant:
            steps: Array = np.clip(np.rint(self._real / y.quant.scale) + y.quant.zero_point, *y.dtype.limits)
            return steps
        overflows = np.isinf(self._real.astype(y.dtype)) if self.which == "tensors" or y.dtype == "float16" else False
        return np.where(overflows, self._real * np.inf, self._real) if np.any(overflows) else self._real
