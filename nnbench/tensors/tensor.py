"""Descriptions of the tensors that an op reads and writes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias, cast

import numpy as np

from nnbench.tensors.array_api import beside, namespace
from nnbench.tensors.dtypes import Array as Array
from nnbench.tensors.dtypes import DType, named
from nnbench.tensors.quant import Quant

Arrays: TypeAlias = dict[str, Array]
Index: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """It is in logical order, with the channels of an image on axis 1 whatever the layout."""
    dtype: DType
    channels_last: bool = False
    constant: bool = False
    """A constant is known when a network is loaded, so a backend may repack it outside the timed region."""
    spread: float = 1.0
    """It is the standard deviation of generated values, in stored units for int32."""
    quant: Quant | None = None
    output: bool = False
    domain: Callable[[Array], Array] | None = field(default=None, compare=False, repr=False)
    """It moves generated values to where the op is defined, as `abs` does for a square root."""
    bounds: tuple[int, int] | None = None
    """These are the least and the greatest value of plain integers, such as indices."""
    structured: bool = False
    """It says whether only its problem can make legal values for it, as for a triangular matrix."""

    def __post_init__(self) -> None:
        if not isinstance(given := cast(str, self.dtype), DType):  # a plug-in may give a type's name
            object.__setattr__(self, "dtype", named(given))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def may_be_shuffled(self) -> bool:
        """It says whether a check may hand a loaded program the same elements in another order."""
        return not (self.constant or (self.structured and self.bounds))

    @property
    def largest_drawn(self) -> float:
        """It is the largest magnitude among values that are drawn evenly with its `spread`."""
        return math.sqrt(3) * self.spread

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def device_axes(self) -> tuple[int, ...]:
        """It lists the logical axes in the order in which memory holds them, from the outermost."""
        rank = len(self.shape)
        return (0, *range(2, rank), 1) if self.channels_last else tuple(range(rank))

    @property
    def logical_axes(self) -> tuple[int, ...]:
        return tuple(map(self.device_axes.index, range(len(self.shape))))

    @property
    def device_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.device_axes)

    def to_device(self, logical: Array) -> Array:
        return np.ascontiguousarray(logical.transpose(self.device_axes) if self.channels_last else logical)

    def to_logical(self, stored: Array) -> Array:
        return stored.reshape(self.device_shape).transpose(self.logical_axes)

    def to_bytes(self, logical: Array) -> Array:
        """Returns the tensor as a device's memory holds it."""
        return self.dtype.to_bytes(self.to_device(logical).reshape(-1))

    def from_bytes(self, data: Array) -> Array:
        return self.to_logical(self.dtype.from_bytes(data)[: self.size])

    def real(self, stored: Array, part: Index = ()) -> Array:
        """Returns what the stored values stand for, in float64."""
        xp = namespace(stored)
        values = xp.astype(self.dtype.dequantise(xp.asarray(stored[part])), xp.float64)
        if self.quant:
            values -= self.quant.zero_point
            scales = self.quant.scales[part[0]] if part and len(self.quant.scales) > 1 else self.quant.scales
            values *= beside(scales, values).reshape((-1,) + (1,) * (values.ndim - 1))
        return values


def portable(arrays: Arrays) -> Arrays:
    """Converts arrays to NumPy's own types, which are all that an `.npz` has. float32 holds any other float."""
    return {name: each if each.dtype.isbuiltin == 1 else each.astype(np.float32) for name, each in arrays.items()}
