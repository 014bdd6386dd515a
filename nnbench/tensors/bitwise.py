"""Tells whether arrays hold the same values, wherever they lie."""

from functools import cache

import numpy as np
import xxhash

from nnbench.tensors.array_api import DEVICE_PIECE, as_bits, device_of, namespace, on_host, to_device
from nnbench.tensors.tensor import Array, Arrays

_ROW = 2**12


def digest(values: Arrays) -> bytes:
    """Hashes every bit. A view is read in the order of its memory, which is always the same, so nothing is copied."""
    total = xxhash.xxh3_128()
    for each in values.values():
        total.update(repr((each.dtype, each.shape, device_of(each) or each.strides)).encode())
        for part in _condensed(each) if device_of(each) else [each.ravel("K")]:
            total.update(part.view(np.uint8).data)
    return total.digest()


def equal(one: Array, other: Array) -> bool:
    """Bits come first, since a NaN equals no float, and NumPy compares narrow floats ten times as slowly."""
    if one.shape != other.shape:
        return False
    if one.dtype == other.dtype and (as_bits(one) == as_bits(other)).all():
        return True
    return bool(((one == other) | ((one != one) & (other != other))).all())


def _condensed(array: Array) -> list[Array]:
    """Sums each row of words with random weights, modulo 2^64, so that little has to leave the device.

    A word has at most 32 bits. Any change to a row therefore keeps its sum with a chance of 2^-32 at the most.
    """
    xp, words = namespace(array), as_bits(array).reshape(-1)
    words = words.view(xp.int32) if words.itemsize > 4 else words
    rows, weights = words[(rest := len(words) % _ROW) :].reshape(-1, _ROW), _weights(device_of(array))
    step = DEVICE_PIECE // _ROW
    sums = [on_host((rows[at : at + step] * weights).sum(1)) for at in range(0, len(rows), step)]
    return [on_host(words[:rest]), *sums]


@cache
def _weights(device: str) -> Array:
    return to_device(np.random.default_rng(0).integers(-(2**63), 2**63, _ROW), device)
