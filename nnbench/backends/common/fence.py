"""An output in the host's memory, between two guard bands."""

import numpy as np

from nnbench.backends.base import GUARD, GUARD_BYTES, guard_damage
from nnbench.ops.tensor import Tensor


class Fenced:
    def __init__(self, tensor: Tensor) -> None:
        self._bytes = np.full(tensor.nbytes + 2 * GUARD_BYTES, GUARD, np.uint8)
        self.values = self._bytes[GUARD_BYTES:-GUARD_BYTES].view(tensor.dtype).reshape(tensor.device_shape)

    def poison(self, byte: int) -> None:
        self._bytes[GUARD_BYTES:-GUARD_BYTES] = byte

    def trespass(self) -> str:
        return guard_damage("y", self._bytes[:GUARD_BYTES], self._bytes[-GUARD_BYTES:])
