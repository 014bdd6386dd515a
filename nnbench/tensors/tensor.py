"""Descriptions of the tensors that an op reads and writes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nnbench.tensors.dtypes import DType, named
from nnbench.tensors.quant import Quant

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Index: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """In logical order: NCHW for images, whatever the layout."""
    dtype: DType
    channels_last: bool = False
    constant: bool = False
    """Known when a network is loaded, so a backend may repack it outside the timed region."""
    spread: float = 1.0
    """The standard deviation of generated values, in stored units for int32."""
    quant: Quant | None = None
    output: bool = False
    """Whether the op writes it."""
    domain: Callable[[Array], Array] | None = field(default=None, compare=False, repr=False)
    """Moves generated values to where the op is defined, as `abs` does for a square root."""
    bounds: tuple[int, int] | None = None
    """The least and the greatest value of plain integers, such as indices."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", named(self.dtype))  # a plug-in may give a type's name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def device_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in (0, 2, 3, 1)) if self.channels_last else self.shape

    def to_device(self, logical: Array) -> Array:
        return np.ascontiguousarray(logical.transpose(0, 2, 3, 1) if self.channels_last else logical)

    def to_logical(self, stored: Array) -> Array:
        shaped = stored.reshape(self.device_shape)
        return shaped.transpose(0, 3, 1, 2) if self.channels_last else shaped

    def to_bytes(self, logical: Array) -> Array:
        """The tensor as a device's memory holds it."""
        data: Array = self.to_device(logical).reshape(-1).view(np.uint8)
        if self.dtype.bits == 4:  # two to a byte, the first in the low half
            data, high = data[::2] & 15, data[1::2] << 4
            data[: high.size] |= high
        return data

    def from_bytes(self, data: Array) -> Array:
        if self.dtype.bits == 4:
            data = np.stack([data << 4, data], 1).reshape(-1)[: self.size].view(np.int8) >> 4
        return self.to_logical(data.view(self.dtype.numpy))

    def real(self, stored: Array, part: Index = ()) -> Array:
        """What the stored values stand for, in float64."""
        values = np.asarray(stored[part]).astype(np.float64)
        if self.quant:
            values -= self.quant.zero_point
            scales = self.quant.scales[part[0]] if part and len(self.quant.scales) > 1 else self.quant.scales
            values *= np.reshape(scales, (-1,) + (1,) * (values.ndim - 1))
        return values


def portable(arrays: Arrays) -> Arrays:
    """For an `.npz`, which has only NumPy's own types. float32 holds every value of the other floats."""
    return {name: each if each.dtype.isbuiltin == 1 else each.astype(np.float32) for name, each in arrays.items()}
