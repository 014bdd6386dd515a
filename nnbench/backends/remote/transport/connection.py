"""A running agent: its commands, its buffers and its machine."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from nnbench.backends.remote.transport import startup, survey, wire
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.backends.remote.transport.wire import PART_BYTES, AgentReply, Field, Malformed
from nnbench.support.address import parse
from nnbench.support.errors import Disconnected
from nnbench.support.host import Machine, listed_bytes
from nnbench.tensors.tensor import Array


class Agent:
    """Any call may raise Crashed or Disconnected, besides what the command refuses with."""

    def __init__(self, url: str, sources: Sources, variables: Sequence[str] = ()) -> None:
        self.address = parse(url)
        try:
            self._link, self.platform = startup.start(self.address, sources, variables)
        except Disconnected as error:
            raise Disconnected(f"{url} cannot be used: {startup.advised(str(error))}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def call(self, command: str, *fields: Field) -> AgentReply:
        self._link.send(wire.request(command, *fields))
        try:
            (size,) = wire.LENGTH.unpack(self._link.receive(wire.LENGTH.size))
            if size > wire.MOST_BYTES:
                raise Malformed(f"it claims {size:,} bytes")
            return AgentReply(self._link.receive(size))
        except Disconnected as error:
            raise Disconnected(f"{self.address.url} was lost: {startup.advised(str(error))}") from None

    def allocate(self, nbytes: int, guard: int = 0) -> int:
        """Raises Unsupported if there is no room. Kernels see the buffer from `guard` on."""
        return self.call("allocate", nbytes, guard).integer()

    def write(self, buffer: int, offset: int, data: Array) -> None:
        """A fill crosses the link as one byte."""
        data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        if data.size and data[0] == data[-1] == data[data.size // 2] and data.min() == data.max():
            self.call("fill", buffer, offset, data.size, int(data[0]))
            return
        for at in range(0, data.size, PART_BYTES):
            self.call("write", buffer, offset + at, data[at : at + PART_BYTES].data)

    def read(self, buffer: int, offset: int, nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        for at in range(0, nbytes, PART_BYTES):
            size = min(PART_BYTES, nbytes - at)
            data[at : at + size] = np.frombuffer(self.call("read", buffer, offset + at, size).bytes(size), np.uint8)
        return data

    def release(self, buffers: Sequence[int]) -> None:
        self.call("release", len(buffers), *buffers)

    def evict(self) -> None:
        """Empties the processor's caches. It is for an agent whose buffers are in ordinary memory."""
        self.call("evict", self._swept)

    @cached_property
    def _swept(self) -> int:
        buffer = self.allocate(size := self.machine.eviction_bytes)
        self.call("fill", buffer, 0, size, 1)
        return buffer

    def set_variable(self, name: str, value: str, replace: bool = True) -> None:
        self.call("set variable", name, value, replace)

    def read_files(self, *patterns: str) -> dict[str, str]:
        """Returns the start of each readable file that matches, by its path."""
        reply = self.call("read files", len(patterns), *patterns)
        return dict(reply.each(lambda: (reply.text(), reply.text().strip("\0 \n"))))

    def available_memory(self) -> int | None:
        return listed_bytes(self.read_files("/proc/meminfo").get("/proc/meminfo", ""), "MemAvailable")

    @cached_property
    def machine(self) -> Machine:
        return survey.machine(self)
