"""A case's inputs and output in the device's memory, each between two guard bands."""

from collections.abc import Mapping, Sequence

from nnbench.backends.base import GUARD_BYTES, guard_damage
from nnbench.backends.libraries.nnapi.model import Place
from nnbench.backends.remote.transport.connection import Agent
from nnbench.checking.steps import NAN, Region
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Tensor


class Buffers:
    def __init__(self, agent: Agent, tensors: Sequence[Tensor]) -> None:
        self._agent, self.places = agent, dict[str, Place]()
        self._guard_bytes: dict[str, int] = {}
        try:
            for each in tensors:
                self.places[each.name] = Place(agent.allocate(each.nbytes + 2 * GUARD_BYTES), GUARD_BYTES, each.nbytes)
        except Unsupported:
            self.release()
            raise
        self.regions = [Region(each.name, True) for each in tensors]
        self.regions += [Region(each.name, False) for each in tensors if each.output]
        self.fill(dict.fromkeys(self.regions, NAN))

    def write(self, name: str, data: Array) -> None:
        self._agent.write(self.places[name].buffer, GUARD_BYTES, data)

    def read(self, name: str) -> Array:
        return self._agent.read(*self.places[name])

    def fill(self, fills: Mapping[Region, int]) -> None:
        for (name, outside), byte in fills.items():
            if outside:
                self._guard_bytes[name] = byte
            for place in self._bands(name) if outside else [self.places[name]]:
                self._agent.call("fill", *place, byte)

    def damage(self) -> str:
        for name, byte in self._guard_bytes.items():
            before, after = (self._agent.read(*band) for band in self._bands(name))
            if found := guard_damage(name, before, after, byte):
                return found
        return ""

    def release(self) -> None:
        self._agent.release([each.buffer for each in self.places.values()])
        self.places = {}

    def _bands(self, name: str) -> list[Place]:
        buffer, offset, size = self.places[name]
        return [Place(buffer, 0, GUARD_BYTES), Place(buffer, offset + size, GUARD_BYTES)]
