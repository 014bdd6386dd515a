"""The memory of one tensor that the host writes or reads, laid out as the library's functions want it."""

import numpy as np

from nnbench.backends.base import GUARD_BYTES, guard_damage
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.wire import Reply
from nnbench.tensors.tensor import Array, Tensor

_REPORTED_AXES = 4
_MOST_BYTES = 2**32


class Buffer:
    """A function may have asked for padding around the rows. Guard bands lie outside that."""

    def __init__(self, agent: Agent, tensor: Tensor, layout: Reply) -> None:
        self._agent, self.tensor, self._guard = agent, tensor, 0
        self._size, self._first = layout.integer(tensor.nbytes, _MOST_BYTES), layout.integer(0, _MOST_BYTES)
        strides = [layout.integer(0, _MOST_BYTES) for _ in range(_REPORTED_AXES)]
        self._strides = tuple(reversed(strides[: len(tensor.shape)]))
        self.handle = agent.allocate(self._size + 2 * GUARD_BYTES)
        self.fill_guards(0)

    def write(self, values: Array) -> None:
        """The padding is zero, as the library's own allocator leaves it."""
        memory = np.zeros(self._size, np.uint8)
        self._elements(memory)[...] = self.tensor.to_device(values)
        self._agent.write(self.handle, GUARD_BYTES, memory)

    def read(self) -> Array:
        memory = self._agent.read(self.handle, GUARD_BYTES, self._size)
        return self.tensor.to_logical(np.ascontiguousarray(self._elements(memory)))

    def fill(self, byte: int) -> None:
        self._agent.write(self.handle, GUARD_BYTES, np.full(self._size, byte, np.uint8))

    def fill_guards(self, byte: int) -> None:
        self._guard = byte
        for offset in (0, GUARD_BYTES + self._size):
            self._agent.write(self.handle, offset, np.full(GUARD_BYTES, byte, np.uint8))

    def guard_violation(self) -> str:
        before, after = (self._agent.read(self.handle, at, GUARD_BYTES) for at in (0, GUARD_BYTES + self._size))
        return guard_damage(self.tensor.name, before, after, self._guard)

    def _elements(self, memory: Array) -> Array:
        return np.ndarray(self.tensor.device_shape, self.tensor.dtype.numpy, memory, self._first, self._strides)
