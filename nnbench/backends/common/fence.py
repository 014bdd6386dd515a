"""An op's outputs in the host's memory, each between two guard bands."""

from collections.abc import Iterable

import numpy as np

from nnbench.backends.base import GUARD, GUARD_BYTES, guard_damage
from nnbench.ops.tensor import Tensor

_INSIDE = slice(GUARD_BYTES, -GUARD_BYTES)


class Fenced:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._bytes, self.values = {}, {}
        for each in tensors:
            self._bytes[each.name] = fenced = np.full(each.nbytes + 2 * GUARD_BYTES, GUARD, np.uint8)
            self.values[each.name] = fenced[_INSIDE].view(each.dtype.numpy).reshape(each.device_shape)

    def poison(self, byte: int) -> None:
        for fenced in self._bytes.values():
            fenced[_INSIDE] = byte

    def guard_violation(self) -> str:
        found = (guard_damage(name, each[:GUARD_BYTES], each[-GUARD_BYTES:]) for name, each in self._bytes.items())
        return next(filter(None, found), "")
