"""Finds, by trying its reference, the elements of its inputs that an op does not read."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from nnbench.problems.user_code import CodeFault
from nnbench.tensors.tensor import Array, Arrays

Function = Callable[[Arrays], Arrays]
InputMask = tuple[str, Array]
"""It is an input's name, and a mask that is broadcast to that input."""

_STAND_INS = (np.nan, 1e30, -1e30)
"""A maximum or a sort may pass over a NaN that it has read, but not over both of the others."""


def ignores(function: Function, values: Arrays, parts: Sequence[InputMask]) -> bool:
    """Tells whether the results are the same whatever these parts of the inputs hold."""
    results = function(_replaced(values, parts, 0.0))
    return not any(_changed(function, _replaced(values, parts, each), results).any() for each in _STAND_INS)


def unread_ends(function: Function, values: Arrays, floats: Collection[str]) -> list[InputMask]:
    """Returns the unread stretches at either end of each axis, such as the slots of a cache beyond its lengths."""
    results, parts = function(values), list[InputMask]()
    for name in floats:
        for mask in _candidates(function, values, results, name):
            if mask.any() and ignores(function, values, [*parts, (name, mask)]):
                parts.append((name, mask))
    return parts


def _candidates(function: Function, values: Arrays, results: Arrays, name: str) -> Iterator[Array]:
    """It bisects each stretch's length. Where the results have the input's rows, each row has a length of its own."""
    shape = values[name].shape
    for axis, from_end in product((axis for axis, size in enumerate(shape) if size > 1), (False, True)):
        rows = shape[0] if axis and all(len(each) == shape[0] for each in results.values()) else 1
        places = np.arange(shape[axis])[:: -1 if from_end else 1].reshape(-1, *[1] * (len(shape) - 1 - axis))
        unread, read = np.zeros(rows, int), np.full(rows, shape[axis])
        tried, column = unread + 1, (rows, *[1] * (len(shape) - 1))
        while (read - unread > 1).any():
            mask = places < tried.reshape(column)
            changed = _changed(function, _replaced(values, [(name, mask)], np.nan), results, rows)
            unread, read = np.where(changed, unread, tried), np.where(changed, tried, read)
            tried = (unread + read) // 2
        yield places < unread.reshape(column)


def _replaced(values: Arrays, parts: Sequence[InputMask], stand_in: float) -> Arrays:
    replaced = dict(values)
    for name, mask in parts:
        replaced[name] = np.where(mask, stand_in, replaced[name])
    return replaced


def _changed(function: Function, values: Arrays, results: Arrays, rows: int = 1) -> Array:
    """Tells for each row whether it differs from the results. A reference that refuses the values has read them."""
    with suppress(CodeFault):
        moved = function(values)
        same = ((moved[name] == each) | (np.isnan(moved[name]) & np.isnan(each)) for name, each in results.items())
        return np.asarray(~np.all([each.reshape(rows, -1).all(1) for each in same], 0))
    return np.ones(rows, bool)
