"""What a case's outputs should be on one pass's inputs, and how far from it each element may lie."""

import math
import random
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import threadpoolctl

from nnbench.checking.comparator import Leeway, Tolerance
from nnbench.checking.hard import HardPass
from nnbench.checking.inputs import Pass, make_inputs
from nnbench.problems.arithmetic import FLOAT8_TURN, SUM_ERROR, SUM_TYPES
from nnbench.problems.blocks import Block, blocks, small_block
from nnbench.problems.case import Case
from nnbench.problems.ops.linear import Linear
from nnbench.problems.tensor_problem import Calibration, Sizes, TensorProblem
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors.array_api import HOST, ArrayNamespace, namespace_on, rounded, to_device
from nnbench.tensors.dtypes import FLOAT8, FLOAT32, DType, coarsest
from nnbench.tensors.tensor import Array, Arrays, Tensor

_Result = TypeVar("_Result")

U = FLOAT32.unit_roundoff

LIBRARY_AMPLIFICATION = 64 / SUM_ERROR
"""A library that may use Winograd or FFT, and does not say which, is allowed this many times a direct sum's error."""

_TF32_ERROR = 2 * 2.0**-10 / U
"""It is the error of a product whose two factors were cut to ten bits, in units of U."""
_DEVIATIONS = 6.0
"""The errors of K such products add up to less than this over the root of K, times their worst case."""

_WELL_BEYOND = 2.0

UNCHECKED = -1.0
"""It stands in place of an allowance, for an element that may be anything."""

KEPT_BYTES = 12
"""Each element of a kept output takes this much, for its expected value and what its allowance is derived from."""
_COPIES = 4
"""The process that checks a case, and a worker, may each hold this many copies of its tensors."""


def require_reference(op: TensorProblem, device: str = HOST) -> None:
    """Raises Unsupported, before anything is allocated, if the case cannot be checked."""
    if reason := op.unsupported_reason():
        raise Unsupported(reason)
    if not device:  # one is chosen only if it has the room
        host.require_memory(_tensor_bytes(op), "checking this case")  # before the blocks of an absurd size are counted
        host.require_memory(needed_bytes(op), "checking this case")


def needed_bytes(op: TensorProblem, device: str = HOST) -> int:
    return 2 * _COPIES * _tensor_bytes(op) + next(blocks(op, bool(device))).nbytes()


def _tensor_bytes(op: TensorProblem) -> int:
    return sum(each.size * each.dtype.numpy.itemsize for each in op.all_tensors())


class Expected:
    """The results that every backend and round share. Unless they are `kept`, each block is computed at each use."""

    def __init__(
        self,
        case: Case,
        which: Pass,
        seed: int,
        tolerance: Tolerance | None = None,
        inputs: Callable[[], Arrays] | None = None,
        kept: bool = True,
        room: int = 0,
        device: str = HOST,
    ) -> None:
        """`inputs` gives the pass's own, if the caller has them. Blocks are computed side by side in `room` bytes.

        On a `device`, one more small block is computed on the host, so that a faulty driver cannot vouch for itself.
        """
        self.case, self.which, self.op, self.tolerance = case, which, case.tensor_problem, tolerance
        self.inputs, self.device = inputs or partial(make_inputs, case, which, seed, device), device
        self.from_file = case.tensors.outputs if case.tensors and which == "tensors" else ()
        self._file = case.tensors.path if case.tensors and self.from_file else None
        self._blocks = [(each, device) for each in blocks(self.op, bool(device))]
        if device and self.op.cuts():
            self._blocks.append((small_block(self.op, random.Random(f"{seed} {which}")), HOST))
        self._room, self._kept = 0 if device else room, list[ExpectedBlock]()
        self._kept = self.map(lambda block: block) if kept else []

    def __iter__(self) -> Iterator["ExpectedBlock"]:
        return map(self._getter(), range(len(self._blocks)))

    def map(self, work: Callable[["ExpectedBlock"], _Result]) -> list[_Result]:
        """Works on as many blocks at once as the room and the cores allow."""
        get, numbers = self._getter(), range(len(self._blocks))
        cpus = host.usable_cpus() if len(numbers) > 1 else 1
        if (count := min(cpus, len(numbers), self._room // max(1, *(each.nbytes() for each, _ in self._blocks)))) < 2:
            return [work(get(at)) for at in numbers]
        with threadpoolctl.threadpool_limits(cpus // count):
            return host.on_every_core(lambda at: work(get(at)), numbers, count)

    def sample(self, output: Tensor, elements: int) -> Iterator["ExpectedBlock"]:
        """Yields blocks from all over the case, with about that many of the output's elements between them."""
        return map(self._getter(), range(0, len(self._blocks), max(1, output.size // elements) | 1))

    def _getter(self) -> Callable[[int], "ExpectedBlock"]:
        if self._kept:
            return self._kept.__getitem__
        inputs, given = self.inputs(), {}
        if self._file:
            with np.load(self._file) as archive:
                given = {
                    each.name: archive[each.name].astype(each.dtype.numpy).reshape(each.shape)
                    for each in self.op.outputs()
                    if each.name in self.from_file
                }
        return lambda at: ExpectedBlock(self, *self._blocks[at], inputs, given)

    @property
    def values(self) -> Arrays:
        """It holds each output whole. For a quantised type, the values are stored steps."""
        return self.whole(lambda block, output: block.values[output.name])

    def whole(self, of: Callable[["ExpectedBlock", Tensor], Sizes]) -> Arrays:
        xp, device = namespace_on(self.device), self.device
        arrays = {x.name: xp.empty(x.shape, dtype=xp.float64, device=device or None) for x in self.op.outputs()}
        for block in self:
            for each in self.op.outputs():
                arrays[each.name][block.parts[each.name]] = to_device(block.array(of(block, each)), device)
        return arrays


class ExpectedBlock:
    values: Arrays

    def __init__(self, whole: Expected, block: Block, device: str, inputs: Arrays, given: Arrays) -> None:
        """`inputs` and `given`, the outputs from the user's file, are whole."""
        self.op, self.which, self.tolerance, self.from_file = whole.op, whole.which, whole.tolerance, whole.from_file
        self._small, self.parts, self._inputs = block.op, block.parts, whole.inputs
        op, self.device = self.op, device
        self._hard = isinstance(self.which, HardPass)
        self._exact = self.which == "integer" and op.exact_on_integers()
        with np.errstate(all="ignore"):
            real = self._real(inputs)
            self._reference = self._small.reference(real)
            self._calibrations: dict[str, Calibration] = {}
            quantised = all(each.quant for each in op.outputs())
            if not (self._exact or (self.tolerance and not self._hard) or op.only_selects() or quantised):
                self._errors = self._measure(real)
            narrow = op.sum_type.is_narrow_float or any(each.dtype.is_narrow_float for each in op.all_tensors())
            staged: dict[str, Sizes] = op.by_output(self._small.staged(real, self._reference) if narrow else 0.0)
            self._staged = {name: self._single(each) for name, each in staged.items()}
            self._before_overflow: Arrays = {}
            self.values = {each.name: self._stored(each, given) for each in op.outputs()}
            self._undefined = {
                x.name: self.array(op.undefined(x, self.values[x.name], self._hard) | self._calibration(x).undefined)
                for x in op.outputs()
            }

    @property
    def _xp(self) -> ArrayNamespace:
        return namespace_on(self.device)

    def array(self, sizes: Sizes) -> Array:
        """Makes a plain number an array on the block's device."""
        xp = self._xp
        return xp.asarray(sizes, dtype=xp.float64 if isinstance(sizes, float) else None, device=self.device or None)

    @cached_property
    def has_unchecked(self) -> bool:
        return any(each.any() for each in self._undefined.values())

    @property
    def is_undefined(self) -> bool:
        return all(each.all() for each in self._undefined.values())

    def unrounded(self, output: Tensor) -> Array:
        """Returns the reference's result in stored units, before any rounding or clamping to the output's type."""
        reals: Arrays = self.op.by_output(self._reference)
        quant = output.quant
        return reals[output.name] / quant.scale + quant.zero_point if quant else reals[output.name]

    def before_overflow(self, output: Tensor) -> Array:
        """Returns the expected values, with the number itself where its type makes it an infinity."""
        return self._before_overflow.get(output.name, self.values[output.name])

    def allowance(self, output: Tensor, leeway: Leeway = Leeway()) -> Array:  # noqa: B008 - it is immutable
        if self.tolerance:
            allowed = self.tolerance.atol + self.tolerance.rtol * abs(self.before_overflow(output))
            if self._hard:  # a tolerance is chosen for ordinary sizes, and says nothing of the arithmetic
                derived = self._derived(output, leeway, coarsest(SUM_TYPES.values()))
                allowed = self._xp.maximum(allowed, self.array(derived))
        else:
            allowed = self.array(self._derived(output, leeway, self.op.sum_type))
        if leeway.x_block and self._hard:  # these inputs lie beyond the range of the declared quantisation
            allowed = self._xp.where(self._xp.isfinite(allowed), allowed, UNCHECKED)
        return self._xp.where(self._undefined[output.name], UNCHECKED, allowed) if self.has_unchecked else allowed

    def summing_error(self, output: Tensor, leeway: Leeway, sums: DType) -> Sizes:
        """Returns the part of an allowance that is not for storing the result."""
        op, (magnitudes, growth) = self.op, self._errors
        factor = SUM_ERROR + growth
        if leeway.truncates:  # each error is up to twice as large, and always against the sum so far
            cancels = self.which == "real" and not self.array(growth).any()
            factor = 2 * (SUM_ERROR + (2 * math.sqrt(op.terms()) if cancels else op.terms()))
        coarser = sums.unit_roundoff / U * (2 if output.name in self.from_file else 1)
        operands = 0.0
        if op.math == "tf32" and op.multiplies and op.dtype == FLOAT32:
            # Generated terms err independently, and only the worst case holds for any others.
            independent = self.which in ("integer", "real")
            operands = _TF32_ERROR * (min(1.0, _DEVIATIONS / math.sqrt(op.fewest_terms())) if independent else 1.0)
        magnitude = magnitudes[output.name]
        error: Array = magnitude * self._single(factor * coarser + operands)
        if leeway.amplification:  # against the largest sum, since errors spread over a whole tile
            roundings = SUM_ERROR + (min(op.terms(), FLOAT8_TURN) if self._hard and op.dtype == FLOAT8 else 0)
            error += leeway.amplification * (roundings * sums.unit_roundoff / U + operands) * magnitude.max()
        if leeway.x_block and isinstance(self._small, Linear):
            error += self._small.quantising_error(self._real(self._inputs()), leeway.x_block, self.which == "real")
        return error

    def _derived(self, output: Tensor, leeway: Leeway, sums: DType) -> Sizes:
        xp, op, dtype, value = self._xp, self.op, output.dtype, self.before_overflow(output)
        if output.quant:  # a result that lies well beyond the range must be at its end
            return 0.0 if op.copies else self._single(self._beyond(output) < _WELL_BEYOND)
        if dtype.is_integer:  # an index or a count, which may have been rounded from a float
            return self._calibration(output).error
        kept = coarsest((dtype, sums))
        ulp, tiny = 2 * kept.unit_roundoff, max(dtype.smallest_normal, sums.smallest_normal)
        if dtype.saturates:  # no device has arithmetic that flushes it
            tiny *= ulp
        if op.only_selects():
            return ulp * abs(value) + tiny if kept != dtype else tiny if self.which == "tensors" else 0.0
        staged = self._staged[output.name]
        if self._exact and not leeway.amplification:
            if not kept.is_narrow_float:
                return 0.0
            # Past 2048 float16 skips integers, and which way it rounds is the driver's choice.
            size = abs(value) + staged
            return xp.where(size > 1 / kept.unit_roundoff, ulp * size, 0.0)
        # A function's power of two may be flushed while the result is still just above the smallest normal number.
        allowance: Sizes = self.summing_error(output, leeway, sums) + (tiny + FLOAT32.smallest_normal)
        if op.estimated:
            error, step, _ = self._calibration(output)
            exact = self.which == "integer" and not (sums.is_narrow_float or leeway.amplification)
            allowance = xp.clip(allowance + error, max=step / 4 if exact else math.inf)
        if kept.is_narrow_float:
            allowance = allowance + ulp * (abs(value) + staged / 2) * (2 if output.name in self.from_file else 1)
        return allowance

    def _beyond(self, output: Tensor) -> Array:
        real, (low, high) = self.unrounded(output), output.dtype.limits
        return self._xp.maximum(real - high, low - real)

    def _single(self, sizes: Sizes) -> Array:
        return rounded(self.array(sizes), FLOAT32)

    def _calibration(self, output: Tensor) -> Calibration:
        return self._calibrations.get(output.name, Calibration())

    @cached_property
    def _errors(self) -> tuple[Arrays, Sizes]:
        """An exact pass needs them only for a transform."""
        return self._measure(self._real(self._inputs()))

    def _measure(self, inputs: Arrays) -> tuple[Arrays, Sizes]:
        """Returns each output's magnitude times U, which fits in float32, and the roundings beyond SUM_ERROR."""
        op, hard = self._small, self._hard
        magnitudes: dict[str, Sizes] = op.by_output(
            (op.hard_magnitude if hard else op.magnitude)(inputs, self._reference)
        )
        # Terms that repeat, or share a sign, may all round one way; then only the textbook bound holds.
        worst = 0 if op.estimated else op.terms()
        growth = op.hard_growth(inputs) if hard else op.error_growth(inputs) if self.which == "real" else worst
        if op.estimated:
            sizes = {name: self.array(each) for name, each in magnitudes.items()}
            self._calibrations = op.calibration(inputs, self._reference, sizes, one_way=self.which != "real")
        return {name: self._single(each * U) for name, each in magnitudes.items()}, growth

    def _real(self, inputs: Arrays) -> Arrays:
        real = {
            each.name: to_device(each.real(inputs[each.name], self.parts[each.name]), self.device)
            for each in self.op.inputs()
        }
        if self.which == "tensors" or (isinstance(self.which, HardPass) and self.which.unread):
            for values in real.values():  # a NaN lies only where the op does not read, and must widen no allowance
                values[self._xp.isnan(values)] = 0
        return real

    def _stored(self, output: Tensor, given: Arrays) -> Array:
        xp, dtype, quant = self._xp, output.dtype, output.quant
        if output.name in given:
            return to_device(given[output.name][self.parts[output.name]].astype(np.float64), self.device)
        real = self.unrounded(output)
        if quant:
            return xp.clip(xp.round(real - quant.zero_point) + quant.zero_point, *dtype.limits)
        if dtype.saturates:
            return xp.clip(real, -dtype.largest, dtype.largest)
        if not (self.which == "tensors" or dtype.is_narrow_float):
            return real
        if not (overflows := xp.isinf(rounded(real, dtype))).any():
            return real
        self._before_overflow[output.name] = real
        return xp.where(overflows, real * math.inf, real)
