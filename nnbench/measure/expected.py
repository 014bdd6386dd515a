"""What a case's outputs should be on one pass's inputs, and how far from it each element may lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbench import host
from nnbench.errors import Unsupported
from nnbench.ops import Op
from nnbench.ops.base import Sizes
from nnbench.ops.case import Case
from nnbench.ops.data import Pass, make_inputs
from nnbench.ops.dtypes import DTYPES, FLOAT32
from nnbench.ops.tensor import Array, Arrays, Tensor

U = FLOAT32.unit_roundoff

SUM_ERROR = 12.0
"""The allowance for generated data, in units of U times the sum of the terms' absolute values.

Zero-mean terms keep partial sums small, so the error does not grow with their number: summed in the worst
order, one element in a billion passes 7. Inputs rounded to TF32 give 314 at 4096 terms, and 24 at 500,000.
"""

LIBRARY_AMPLIFICATION = 64 / SUM_ERROR
"""How many times a direct sum's error to allow a library that may use Winograd or FFT, and does not say which."""

_INPUT_BYTES, _OUTPUT_BYTES = 24, 64
"""Host memory for each element, over the reference's float64 copies and a worker's own."""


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
        floats = " and ".join(each for each in DTYPES if each.is_float)
        raise Unsupported(f"{op.name} has no quantised definition; it takes {floats}")
    inputs, outputs = (sum(tensor.size for tensor in tensors) for tensors in (op.inputs(), op.outputs()))
    host.require_memory(inputs * _INPUT_BYTES + outputs * _OUTPUT_BYTES, "checking this case")


class Expected:
    """Computed once and shared by every backend and round."""

    values: Arrays
    """By output. For a quantised type, they are stored steps."""

    def __init__(self, case: Case, which: Pass, seed: int, tolerance: Tolerance | None = None) -> None:
        self.which, self._case, self._seed, self._tolerance = which, case, seed, tolerance
        self.op = op = case.op
        self.from_file = case.tensors.outputs if case.tensors and which == "tensors" else ()
        self._exact = which == "integer" and op.exact_on_integers()
        with np.errstate(all="ignore"):
            inputs = self._inputs()
            self._reference = op.reference(inputs)
            if not (self._exact or tolerance or op.only_selects() or all(each.quant for each in op.outputs())):
                self._magnitudes = self._measure(inputs)
            narrow = any(each.dtype.is_narrow_float for each in op.outputs())
            self._staged: dict[str, Sizes] = op.by_output(op.staged(inputs, self._reference) if narrow else 0.0)
            self.values = {each.name: self._stored(each) for each in op.outputs()}

    def allowance(self, output: Tensor, amplification: float = 0.0) -> Sizes:
        """`amplification` is declared by a program that sums in a transformed domain."""
        op, dtype, value = self.op, output.dtype, self.values[output.name]
        if self._tolerance:
            return np.asarray(self._tolerance.atol + self._tolerance.rtol * np.abs(value))
        if output.quant:
            return 0.0 if op.copies else 1.0
        if not dtype.is_float:  # an index or a count
            return 0.0
        if op.only_selects():
            return dtype.smallest_normal if self.which == "tensors" else 0.0
        staged, ulp = self._staged[output.name], 2 * dtype.unit_roundoff
        if self._exact and not amplification:
            if not dtype.is_narrow_float:
                return 0.0
            # Past 2048 float16 skips integers, and which way it rounds is the driver's choice.
            size = np.abs(value) + staged
            return np.where(size > 1 / dtype.unit_roundoff, ulp * size, 0.0)
        magnitude, roundings = self._magnitudes[output.name], 2 if output.name in self.from_file else 1
        factor = SUM_ERROR + op.error_growth()
        if self.which != "real":
            # Terms that repeat, or share a sign, may all round one way; then only the textbook bound holds.
            factor = (SUM_ERROR + op.terms()) * roundings
        allowance = magnitude * np.float32(factor) + np.float32(dtype.smallest_normal)
        if amplification:  # against the largest sum, since errors spread over a whole tile
            allowance = allowance + amplification * SUM_ERROR * np.max(magnitude)
        if dtype.is_narrow_float:
            allowance = allowance + ulp * (np.abs(value) + staged / 2) * roundings
        return np.asarray(allowance)

    @cached_property
    def _magnitudes(self) -> Arrays:
        """Times U, which keeps them within float32. An exact pass needs them only for a transform."""
        return self._measure(self._inputs())

    def _measure(self, inputs: Arrays) -> Arrays:
        magnitudes: dict[str, Sizes] = self.op.by_output(self.op.magnitude(inputs, self._reference))
        return {name: np.asarray(each * U, np.float32) for name, each in magnitudes.items()}

    def _inputs(self) -> Arrays:
        stored = make_inputs(self._case, self.which, self._seed)
        return {tensor.name: tensor.real(stored.pop(tensor.name)) for tensor in self.op.inputs()}

    def _stored(self, output: Tensor) -> Array:
        dtype, quant = output.dtype, output.quant
        if self._case.tensors and output.name in self.from_file:
            with np.load(self._case.tensors.path) as archive:
                return np.asarray(archive[output.name].astype(dtype.numpy), np.float64).reshape(output.shape)
        reals: Arrays = self.op.by_output(self._reference)
        real = reals[output.name]
        if quant:
            return np.asarray(np.clip(np.rint(real / quant.scale) + quant.zero_point, *dtype.limits))
        if self.which != "tensors" and not dtype.is_narrow_float:
            return real
        overflows = np.isinf(real.astype(dtype.numpy))
        return np.where(overflows, real * np.inf, real) if overflows.any() else real
