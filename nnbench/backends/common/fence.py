"""A library's tensors, each between two guard bands."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnbench.backends.base import GUARD_BYTES, Program, guard_damage
from nnbench.backends.common.aligned import aligned_bytes
from nnbench.checking.steps import NAN, Region
from nnbench.tensors.tensor import Array, Tensor

_BEFORE, _INSIDE, _AFTER = slice(GUARD_BYTES), slice(GUARD_BYTES, -GUARD_BYTES), slice(-GUARD_BYTES, None)


class FencedProgram(Program):
    """Its memory is NumPy's, unless a subclass overrides `_allocate` and `_on_host`."""

    def fence(self, tensors: Iterable[Tensor]) -> dict[str, Any]:
        """Allocates them, and returns the bytes of each. Elements of less than a byte are not packed."""
        self._fenced = {
            each: self._allocate(each.size * each.dtype.numpy.itemsize + 2 * GUARD_BYTES) for each in tensors
        }
        FencedProgram.fill(self, dict.fromkeys(self.regions(), NAN))
        return {each.name: memory[_INSIDE] for each, memory in self._fenced.items()}

    def fence_arrays(self, tensors: Iterable[Tensor]) -> dict[str, Array]:
        """As `fence`, with each in its type and shape."""
        memory = self.fence(tensors)
        return {each.name: memory[each.name].view(each.dtype.numpy).reshape(each.device_shape) for each in self._fenced}

    def regions(self) -> list[Region]:
        outputs = [Region(each.name, outside=False) for each in self._fenced if each.output]
        return outputs + [Region(each.name, outside=True) for each in self._fenced]

    def fill(self, fills: Mapping[Region, int]) -> None:
        self._fills = fills
        for each, memory in self._fenced.items():
            memory[_BEFORE] = memory[_AFTER] = fills[Region(each.name, outside=True)]
            if each.output:
                memory[_INSIDE] = fills[Region(each.name, outside=False)]

    def guard_violation(self) -> str:
        for each, memory in self._fenced.items():
            bands = self._on_host(memory[_BEFORE]), self._on_host(memory[_AFTER])
            if damage := guard_damage(each.name, *bands, self._fills[Region(each.name, outside=True)]):
                return damage
        return ""

    def _allocate(self, nbytes: int) -> Any:
        return aligned_bytes(nbytes)

    def _on_host(self, memory: Any) -> Array:
        return np.asarray(memory)
