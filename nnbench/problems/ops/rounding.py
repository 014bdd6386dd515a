"""Runs a NumPy reference as a kernel might: each step is rounded, up or down by chance, to the type that it has there.

What is computed from a 16-bit input has 16 bits, as in eager PyTorch. What is computed from indices and constants
alone, such as a rotary embedding's angles, is float32.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from nnbench.problems.arithmetic import usual_sum_growth
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array

_U = FLOAT32.unit_roundoff
_BEYOND_FLOAT32 = 29
"""float64 has this many more bits."""
_STEPWISE = (np.rint, np.floor, np.ceil, np.trunc)
_APPROXIMATE = (np.exp, np.exp2, np.power, np.log, np.log2, np.sin, np.cos, np.tanh)
"""A device's own are off by a few places."""
_CONTRACTIONS = (np.matmul, np.einsum, np.dot, np.tensordot, np.inner, np.convolve, np.correlate)


class RoundedArray(np.ndarray[Any, Any]):
    """An array of float64 whose values have fewer digits."""

    arithmetic: "RandomRounding"
    roundoff: float
    inexact: bool
    """It says whether anything was rounded on the way to it."""
    unrounded: Array | None

    def __array_finalize__(self, source: object) -> None:
        vars(self).update(getattr(source, "__dict__", {}), unrounded=None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        given, out = _plain(inputs), keywords.get("out")
        if ufunc in _STEPWISE:
            given = [self._nudged()]
        result = getattr(ufunc, method)(*given, **{key: _plain(each) for key, each in keywords.items()})
        if ufunc is np.add and method in ("reduce", "accumulate") and given[0].dtype == np.float64 and given[0].size:
            result = self.arithmetic.reordered(given[0], result, method, keywords.get("axis", 0))
        if ufunc in _APPROXIMATE and result.dtype == np.float64:
            result = np.where(result.astype(np.float32) == result, result, self.arithmetic.shaken(result, 4 * _U))
        result = self.arithmetic.step(ufunc, inputs, result)
        if not out or len(out) > 1:
            return out or result
        out[0][...] = result
        if isinstance(out[0], RoundedArray) and isinstance(result, RoundedArray):
            vars(out[0]).update(vars(result))
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return self.arithmetic.step(
            function, arguments, super().__array_function__(function, types, arguments, keywords)
        )

    def astype(self, dtype: Any, *arguments: Any, **keywords: Any) -> Any:
        if np.dtype(dtype).kind in "iu":
            return self.arithmetic.held(self._nudged().astype(dtype, *arguments, **keywords), _U)
        return super().astype(dtype, *arguments, **keywords)

    def _nudged(self) -> Array:
        """A value that was rounded, and lies near a whole step, may go to either side of that."""
        values = self.view(np.ndarray)
        moves = self.inexact and self.dtype == np.float64
        return values * (1 + self.arithmetic.lean * (2 * self.roundoff + 8 * _U)) if moves else values


class RandomRounding:
    """The roundings of one run. With `one_way`, the terms of a sum may all round the same way."""

    def __init__(self, seed: int, one_way: bool) -> None:
        self._random, self._one_way, self.lean = np.random.default_rng(seed), one_way, seed % 2 * 2 - 1
        self.has_rounded = False

    def held(self, values: Array, roundoff: float, inexact: bool = False) -> RoundedArray:
        array = values.view(RoundedArray)
        vars(array).update(arithmetic=self, roundoff=roundoff, inexact=inexact)
        return array

    def step(self, function: object, arguments: Any, result: Any) -> Any:
        """Returns a function's result in the coarsest type among its arguments."""
        if type(result) in (tuple, list):
            return type(result)(self.step(function, arguments, each) for each in result)
        if not isinstance(result, np.ndarray | np.float64) or type(result) not in (
            np.ndarray,
            np.float64,
            RoundedArray,
        ):
            return result
        operands, exact = list(_operands(arguments)), np.asarray(result)
        roundoff = max((each.roundoff for each in operands if each.dtype.kind == "f"), default=_U)
        if exact.dtype != np.float64:
            return self.held(exact, _U)
        if any(function is each for each in _CONTRACTIONS) and (exact.astype(np.float32) != exact).any():
            terms = max(max(each.shape, default=1) for each in operands) if operands else 1
            exact = self._off_by(exact, np.abs(exact) * (_U * growth(terms, _U, self._one_way) / 8))
        rounded = self.rounded(exact, roundoff)
        changed = not np.array_equal(rounded, exact, equal_nan=True)
        self.has_rounded |= changed
        if isinstance(result, np.float64):
            return rounded[()]
        if not changed and isinstance(result, RoundedArray):
            return result
        array = self.held(rounded if changed else exact, roundoff, changed or any(each.inexact for each in operands))
        array.unrounded = exact
        return array

    def rounded(self, values: Array, roundoff: float) -> Array:
        """Rounds each value up or down by chance, unless the type holds it. Equal values round alike."""
        bits, dropped = values.view(np.uint64), np.uint64(2 ** (53 + round(math.log2(roundoff))) - 1)
        digits = (bits << np.uint64(1)) >> np.uint64(_BEYOND_FLOAT32 + 1)
        away = (digits * self._random.integers(2**64, dtype=np.uint64)) >> np.uint64(63)
        return np.asarray((bits + away * dropped) & ~dropped).view(np.float64)

    def shaken(self, values: Array, roundoff: float) -> Array:
        """Returns the values as if each had been rounded."""
        return np.asarray(values * (1 + roundoff * self._random.choice((-1, 1), values.shape)))

    def reordered(self, terms: Array, sums: Any, method: str, axis: int | tuple[int, ...] | None) -> Any:
        """Returns the sums with the error that float32 makes when it adds their terms one after another."""
        axes = range(terms.ndim) if axis is None else np.atleast_1d(axis).tolist()
        if method == "reduce":
            terms = np.moveaxis(terms, axes, range(-len(axes), 0))
            terms, axes = terms.reshape(*terms.shape[: terms.ndim - len(axes)], -1), [-1]
        error = np.cumsum(terms, axes[0], np.float32) - np.cumsum(terms, axes[0])
        worst = np.maximum.accumulate(np.nan_to_num(np.abs(error), posinf=0.0), axes[0])
        return self._off_by(sums, (worst[..., -1] if method == "reduce" else worst).reshape(np.shape(sums)) / 2)

    def _off_by(self, values: Any, error: Array) -> Any:
        return values + np.where(np.isfinite(values), error, 0) * self._random.choice((-1, 1), np.shape(values))

    @contextmanager
    def in_place_of_numpy(self, function: Callable[..., Any]) -> Iterator[None]:
        """Meanwhile, the arrays that NumPy makes for the function's module are rounded too."""
        names = inspect.unwrap(function).__globals__
        aliases = [name for name, each in names.items() if each is np]
        names.update(dict.fromkeys(aliases, _RoundingNumPy(self)))
        try:
            yield
        finally:
            names.update(dict.fromkeys(aliases, np))


class _RoundingNumPy(ModuleType):
    def __init__(self, arithmetic: RandomRounding) -> None:
        super().__init__(np.__name__)
        self._arithmetic = arithmetic

    def __getattr__(self, name: str) -> Any:
        member = getattr(np, name)
        makes_arrays = callable(member) and not isinstance(member, type | np.ufunc)
        return partial(self._call, member) if makes_arrays else member

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self._arithmetic.step(None, arguments, function(*arguments, **keywords))


def growth(terms: int, roundoff: float, one_way: bool) -> float:
    """Returns how many roundings a sum of terms of one sign may be off by."""
    return terms / 2 if one_way else min(terms / 2, usual_sum_growth(terms, roundoff))


def before_storing(result: Any) -> Array:
    """Returns a result without its last rounding, which every allowance has room for."""
    values = np.asarray(result)
    if not isinstance(result, RoundedArray) or result.unrounded is None:
        return values
    return np.where(np.abs(result.unrounded - values) <= 2 * result.roundoff * np.abs(values), result.unrounded, values)


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, RoundedArray) else value


def _operands(value: Any) -> Iterator[RoundedArray]:
    if isinstance(value, RoundedArray):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _operands(each)
