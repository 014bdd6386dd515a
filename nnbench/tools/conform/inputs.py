"""The inputs of a conversion, as bit patterns, in chunks that any process can make by itself."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnbench.tensors.tensor import Array
from nnbench.tools.conform.scalars import DOUBLE, FLOAT, HALF, SCALARS, Scalar

CHUNK = 2**21
"""Bounds a worker's memory, and is enough work for a GPU to be worth a launch."""

_ONE = np.uint64(1)


@dataclass(frozen=True)
class Depth:
    samples: int
    exhaustive: bool
    seed: int

    def covers(self, source: Scalar) -> bool:
        return source.bits <= (32 if self.exhaustive else 16)

    def chunks(self, source: Scalar) -> int:
        return max(1, -(-(2**source.bits if self.covers(source) else self.samples) // CHUNK))

    def chunk(self, source: Scalar, to: Scalar, index: int) -> Array:
        """None is longer than the first."""
        if self.covers(source):
            patterns: Array = np.arange(min(CHUNK, 2**source.bits), dtype=source.storage)
            patterns += patterns.dtype.type(index * CHUNK)
            return patterns
        # A bit generator's stream, unlike a Generator's, is the same in every release of NumPy.
        stream = np.random.PCG64([self.seed, SCALARS.index(source), SCALARS.index(to), index])
        count = min(CHUNK, self.samples - index * CHUNK)
        drawn = _random(source, to, stream.random_raw(count), stream.random_raw(count))
        return drawn if index else np.concatenate([special(source, to), drawn])


@lru_cache(1)
def special(source: Scalar, to: Scalar) -> Array:
    """Powers of two, ties and the edges of ranges, with both signs, each with its neighbours."""
    centres = np.array(_float_centres(source, to) if source.floating else _integer_centres(source), np.uint64)
    near = np.concatenate([centres - _ONE, centres, centres + _ONE])
    opposite = near ^ np.uint64(source.sign) if source.floating else -near
    return np.unique(np.concatenate([near, opposite]).astype(source.storage))


def _integer_centres(source: Scalar) -> list[int]:
    centres = [0]
    for top in range(source.bits):
        centres.append(1 << top)
        for tie in (1 << (top - each.fraction - 1) for each in (HALF, FLOAT, DOUBLE) if top > each.fraction):
            centres += [(1 << top) + tie, (1 << top) + 3 * tie, (2 << top) - tie, (2 << top) - 2 * tie]
    return centres


def _float_centres(source: Scalar, to: Scalar) -> list[int]:
    """Wherever the result's last place falls, these have a tie there above an even digit, an odd one, and all ones."""
    unit, last = 1 << source.fraction, 2 * source.bias + 1
    fractions = {each % unit for at in range(source.fraction) for each in (1 << at, 3 << at, unit - (1 << at))}
    powers = [field * unit for field in range(last + 1)]
    return powers + [field * unit + each for field in (0, *_fields(source, to), last) for each in fractions]


def _fields(source: Scalar, to: Scalar) -> list[int]:
    """The source's exponent fields at which the conversion rounds, overflows or gives a denormal."""
    if to.floating:
        exponents = [*range(-to.bias - to.fraction - 1, 3 - to.bias), *range(-8, 9), *range(to.bias - 1, to.bias + 3)]
    else:
        exponents = list(range(-2, to.bits + 1))
    return [field for exponent in exponents if 0 <= (field := exponent + source.bias) <= 2 * source.bias]


def _random(source: Scalar, to: Scalar, patterns: Array, choices: Array) -> Array:
    """Uniform patterns are nearly all huge or tiny. So three in four get a telling size, and half end near a tie."""

    def choice(at: int, count: int) -> Array:
        return (choices >> np.uint64(at) & np.uint64(0xFFF)) % np.uint64(count)

    patterns >>= np.uint64(64 - source.bits)
    place = _ONE << choice(0, source.fraction or source.bits)
    tied = (patterns & -place | place) + choice(12, 3) - _ONE
    patterns = np.where(choice(24, 2), tied, patterns).astype(source.storage)
    if source.floating:
        fields = np.array(_fields(source, to), source.storage)
        unit = patterns.dtype.type(1 << source.fraction)
        sized = patterns & ~patterns.dtype.type(source.infinity) | fields[choice(36, len(fields))] * unit
    else:
        numbers = patterns.view(f"int{source.bits}") if source.signed else patterns
        sized = (numbers >> choice(36, source.bits).astype(numbers.dtype)).view(source.storage)
    return np.where(choice(48, 4), sized, patterns)
