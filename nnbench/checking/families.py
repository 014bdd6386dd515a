"""The families of values that hard inputs are made of. Each turns some rows of ordinary values into its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnbench.problems.legal import LARGE, VERY_LARGE, LegalValues
from nnbench.tensors import quant
from nnbench.tensors.array_api import ArrayNamespace, beside, namespace, rounded
from nnbench.tensors.dtypes import FLOAT32, INT32
from nnbench.tensors.tensor import Array, Tensor

_CONSTANTS = (0.1, 4.0, -0.75, -30.0)
_OUTLIER_SHARES = np.array([1, -1, 2**-5, -(2**-5), 2**-10], np.float32)
_UNDERFLOWING = 120.0
_ZERO_BLOCK = 32
_END_STEPS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class OperandDomain:
    tensor: Tensor
    legal: LegalValues
    first: bool
    limit: float = math.inf
    """It is the largest finite magnitude that the kernel under test is meant for."""
    underflows: bool = False
    """It says whether the sums have a type in which products of tiny values are lost."""

    @cached_property
    def unit(self) -> float:
        """Every size of a family is a multiple of this."""
        return self.tensor.largest_drawn if self.tensor.constant else 1.0

    @cached_property
    def largest(self) -> float:
        return min(self.legal.largest, self.limit / self.unit)

    @property
    def large(self) -> float:
        return min(LARGE, self.largest)

    @property
    def very_large(self) -> float:
        return min(VERY_LARGE, self.largest)

    @property
    def small(self) -> float:
        return max(self.legal.small, 8 * self.tensor.dtype.smallest_normal / self.unit)

    @property
    def outlier(self) -> float:
        return self.large if self.legal.outlier is None else min(self.legal.outlier, self.limit / self.unit)

    @cached_property
    def row_length(self) -> int:
        return math.prod(self.tensor.shape[axis] for axis in self.legal.row_axes) * self.legal.joined_rows

    @property
    def rows(self) -> int:
        return self.tensor.size // self.row_length

    @property
    def ends(self) -> tuple[int, int]:
        """It holds the least and the greatest value of an integer tensor."""
        tensor = self.tensor
        if tensor.quant:
            return quant.drawn_range(tensor.quant, tensor.dtype, tensor.constant)
        return tensor.bounds or tensor.dtype.limits


@dataclass(frozen=True)
class RowBand:
    """Rows of one operand that get the same family."""

    of: OperandDomain
    given: Array
    """It holds their ordinary values, one row to a line."""
    numbers: Array
    """It is a column on the host that counts the family's rows from 0."""
    seed: int

    @property
    def xp(self) -> ArrayNamespace:
        return namespace(self.given)

    def each_row(self, values: Array) -> Array:
        """Returns a column that was worked out from `numbers`, as floats beside the rows."""
        return beside(values.astype(np.float32), self.given)

    @cached_property
    def even(self) -> Array:
        """It holds values that lie evenly from -1 to 1."""
        return rounded(self.given, FLOAT32) * (1 / self.of.tensor.largest_drawn)

    @property
    def ordinary(self) -> Array:
        return self.even if self.of.tensor.constant else self.xp.astype(self.given, self.xp.float32)

    @property
    def columns(self) -> Array:
        return self.xp.arange(self.given.shape[1], device=self.given.device)

    @property
    def drawn(self) -> Array:
        """It holds a number from 0 to 1 for each row. The first row's is a half, so that one row is never unlucky."""
        return np.asarray((0.5 + self.numbers * (_GOLDEN * (1 + self.seed % 997) % 1)) % 1, np.float32)

    def hidden(self, where: Array, mask: float = -math.inf) -> Array:
        return self.xp.where(where, mask, self.ordinary)


class ValueFamily(NamedTuple):
    text: Callable[[OperandDomain], str]
    values: Callable[[RowBand], Array | float]
    allowed: Callable[[OperandDomain], object] = lambda _: True


def _tiny(band: RowBand) -> Array:
    return band.even * band.each_row(np.exp2(6 * band.drawn - 3) * (math.sqrt(3) * band.of.small))


def _sparse(band: RowBand) -> Array:
    in_odd_blocks = (band.columns // _ZERO_BLOCK + beside(band.numbers, band.given)) % 2 == 1
    return band.hidden(in_odd_blocks | (band.even > 0.6), 0.0)


def _constant(band: RowBand) -> float:
    return _CONSTANTS[band.seed % len(_CONSTANTS)] * min(1.0, band.of.largest / 32)


def _one_sign(band: RowBand) -> Array:
    return band.xp.multiply(band.even + 3, band.each_row(band.numbers % 2 * 2 - 1)) * min(1.0, band.of.largest / 4)


def _outliers(band: RowBand) -> Array:
    """Every operand has them in the same channel. Only the first varies them, so each product of a row is offset."""
    operand, values = band.of, band.xp.asarray(band.ordinary, copy=True)
    channels = operand.tensor.shape[operand.legal.row_axes[0]]
    shares = band.each_row(_OUTLIER_SHARES[band.numbers % len(_OUTLIER_SHARES)]) if operand.first else -1
    values.reshape(len(values), channels, -1)[:, band.seed % channels] = shares * operand.outlier
    return values


def _large(band: RowBand) -> Array:
    """Each decade gets as many values, since a function may break anywhere on the way."""
    xp, large, even = band.xp, band.of.large, band.even
    return xp.copysign(xp.exp((abs(even) - 1) * math.log(max(large, 2))) * large, even)


def _near(band: RowBand, centre: float, reach: float) -> Array:
    reach = min(reach, abs(centre) / 4)
    centre = math.copysign(min(abs(centre), band.of.limit / band.of.unit - reach), centre)
    return band.even * reach + centre


def _extreme(band: RowBand) -> Array:
    """A power of two is scaled exactly, so it is no trap for a kernel that fuses a product with a difference."""
    xp, highest = band.xp, math.floor(math.log2(band.of.largest))
    return xp.copysign(xp.exp2(xp.round(highest - (highest - 10) * abs(band.even))), band.even)


def _lowest(band: RowBand) -> Array:
    return -band.xp.exp2(math.floor(math.log2(band.of.largest)) - band.xp.round(abs(band.even) * 2))


def _leading(band: RowBand) -> Array:
    """What follows is so low that its exp is 0, unless the peak is taken from it and not from a stand-in for -inf."""
    length = band.of.row_length
    ends = beside(np.clip(np.sqrt(band.drawn) * length, 1, length - 1).astype(int), band.given)
    return band.hidden(band.columns < ends) - min(_UNDERFLOWING, band.of.largest / 2)


def _scattered(band: RowBand) -> Array:
    """It hides the end of each row too. The first element stays, since a causal query may see no other."""
    ends = band.each_row(band.drawn * band.of.row_length)
    return ((band.even > 0) | (band.columns > ends)) & (band.columns > 0)


def _may_grow(operand: OperandDomain) -> bool:
    return not operand.legal.balanced


def _is_wide(operand: OperandDomain) -> bool:
    return _may_grow(operand) and operand.largest > VERY_LARGE


def _has_outliers(operand: OperandDomain) -> bool:
    return _may_grow(operand) and bool(operand.legal.row_axes) and operand.outlier > 0


def _has_masks(operand: OperandDomain) -> bool:
    return bool(operand.legal.masks) and operand.row_length > 1


def _named(text: str) -> Callable[[OperandDomain], str]:
    return lambda operand: text.format(operand.tensor.name)


def _sized(text: str, size: Callable[[OperandDomain], float]) -> Callable[[OperandDomain], str]:
    return lambda operand: text.format(operand.tensor.name, f"{size(operand) * operand.unit:.4g}")


FLOATS = {
    "zero": ValueFamily(_named("zero rows of {}"), lambda band: 0.0),
    "tiny": ValueFamily(_sized("tiny {}, of about {}", lambda x: x.small), _tiny, lambda x: not x.underflows),
    "sparse": ValueFamily(_named("blocks of zeros in {}"), _sparse),
    "ties": ValueFamily(_named("ties in {}"), lambda band: band.xp.round(band.even * 2) / 2),
    "constant": ValueFamily(_named("constant rows of {}"), _constant, _may_grow),
    "one sign": ValueFamily(_named("rows of {} that have one sign"), _one_sign, _may_grow),
    "leading mask": ValueFamily(_named("rows of {} that begin with -inf"), _leading, _has_masks),
    "scattered mask": ValueFamily(
        _named("-inf scattered in {}"), lambda band: band.hidden(_scattered(band)), _has_masks
    ),
    "finite mask": ValueFamily(
        _named("the lowest finite value scattered in {}"),
        lambda band: band.hidden(_scattered(band), band.of.legal.masks[1]),
        lambda x: _has_masks(x) and x.legal.masks[1:],
    ),
    "masked rows": ValueFamily(
        _named("whole rows of -inf in {}"), lambda band: -math.inf, lambda x: x.legal.masks_rows
    ),
    "outliers": ValueFamily(_sized("a channel of {} at up to ±{}", lambda x: x.outlier), _outliers, _has_outliers),
    "large": ValueFamily(_sized("large {}, up to ±{}", lambda x: x.large), _large, _may_grow),
    "offset": ValueFamily(
        _sized("{} far from zero, near {}", lambda x: x.large), lambda band: _near(band, band.of.large, 1), _may_grow
    ),
    "negative": ValueFamily(
        _sized("very negative {}, near -{}", lambda x: x.very_large),
        lambda band: _near(band, -band.of.very_large, 16),
        _may_grow,
    ),
    "extreme": ValueFamily(_sized("extreme {}, up to ±{}", lambda x: x.largest), _extreme, _is_wide),
    "lowest": ValueFamily(_sized("the lowest {}, down to -{}", lambda x: x.largest), _lowest, _is_wide),
}
"""They go from the smallest values to the largest."""


def _at_an_end(band: RowBand, upper: Array | bool) -> Array:
    """Quantised values lie near it, so that they still differ."""
    (low, high), inward = band.of.ends, band.given & (_END_STEPS - 1 if band.of.tensor.quant else 0)
    return band.xp.where(band.xp.asarray(upper, device=inward.device), high - inward, low + inward)


def _integer_zero(band: RowBand) -> Array:
    """An index of -1 names the last slice."""
    tensor = band.of.tensor
    return beside(np.clip(tensor.quant.zero_point if tensor.quant else -(band.numbers % 2), *band.of.ends), band.given)


def _is_quantised(operand: OperandDomain) -> bool:
    return bool(operand.tensor.quant)


INTEGERS = {
    "zero": ValueFamily(_named("zero rows of {}"), _integer_zero),
    "constant": ValueFamily(
        _named("constant rows of {}"), lambda x: x.given[:, :1], lambda x: _is_quantised(x) and _may_grow(x)
    ),
    "large": ValueFamily(
        _named("{} at both ends of its range"), lambda x: _at_an_end(x, x.given & _END_STEPS > 0), _is_quantised
    ),
    "offset": ValueFamily(_named("{} at the high end of its range"), lambda band: _at_an_end(band, True), _may_grow),
    "negative": ValueFamily(_named("{} at the low end of its range"), lambda band: _at_an_end(band, False), _may_grow),
}


def families_of(operand: OperandDomain) -> dict[str, ValueFamily]:
    """Returns those that are legal for it. Block formats and the bias of a quantised op have none."""
    tensor = operand.tensor
    integers = tensor.bounds or (tensor.quant and tensor.dtype != INT32)
    known = FLOATS if tensor.dtype.is_float else INTEGERS if integers else {}
    return {name: each for name, each in known.items() if not tensor.structured and each.allowed(operand)}
