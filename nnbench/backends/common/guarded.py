"""Buffers in a device's memory, each between two guard bands."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from nnbench.backends.base import GUARD_BYTES, Program
from nnbench.checking.steps import NAN, Region
from nnbench.kernels.sizes import round_up
from nnbench.tensors.tensor import Array


class DeviceMemory(Protocol):
    def allocate(self, nbytes: int) -> Any: ...

    def write(self, buffer: Any, offset: int, data: Array) -> None: ...

    def read(self, buffer: Any, offset: int, nbytes: int) -> Array: ...


class GuardedBuffer:
    def __init__(
        self,
        memory: DeviceMemory,
        name: str,
        size: int,
        written: bool,
        guard: int = GUARD_BYTES,
        step: int = 1,
        handle: Any = None,
    ) -> None:
        """`written` says whether the program writes it. Without a `handle`, it allocates a multiple of `step` bytes."""
        self._memory, self.name, self.size, self.written, self.guard = memory, name, size, written, guard
        self._bands = (0, guard + size) if guard else ()
        self.handle = memory.allocate(2 * guard + round_up(size, step)) if handle is None else handle
        self.fill_guards(NAN)

    def write(self, data: Array) -> None:
        self._memory.write(self.handle, self.guard, data)

    def read(self) -> Array:
        return self._memory.read(self.handle, self.guard, self.size)

    def fill(self, byte: int) -> None:
        self.write(np.full(self.size, byte, np.uint8))

    def fill_guards(self, byte: int) -> None:
        self._byte = byte
        for offset in self._bands:
            self._memory.write(self.handle, offset, np.full(self.guard, byte, np.uint8))

    def guard_violation(self) -> str:
        """Describes the first damaged byte of the two guard bands, if there is one."""
        if not self.guard:
            return ""
        before, after = (self._memory.read(self.handle, offset, self.guard) for offset in self._bands)
        if (hits := np.flatnonzero(after != self._byte)).size:
            return f"wrote past the end of {self.name}, from {hits[0]} bytes after it"
        if (hits := np.flatnonzero(before != self._byte)).size:
            return f"wrote before the start of {self.name}, from {self.guard - hits[-1]} bytes before it"
        return ""


class GuardedProgram(Program):
    _buffers: dict[Any, GuardedBuffer]

    def regions(self) -> list[Region]:
        written = [Region(each.name, outside=False) for each in self._buffers.values() if each.written]
        guarded = dict.fromkeys(each.name for each in self._buffers.values() if each.guard)
        return written + [Region(name, outside=True) for name in guarded]

    def fill(self, fills: Mapping[Region, int]) -> None:
        for each in self._buffers.values():
            each.fill_guards(fills.get(Region(each.name, outside=True), NAN))
            if each.written:
                each.fill(fills[Region(each.name, outside=False)])

    def guard_violation(self) -> str:
        return next(filter(None, (each.guard_violation() for each in self._buffers.values())), "")
