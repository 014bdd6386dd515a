"""Programs whose model is loaded by a runtime's C library, in an agent."""

from collections.abc import Collection, Sequence
from typing import Self

from nnbench.backends.remote.devices.base import HarnessProgram
from nnbench.backends.remote.devices.folder import DeviceFolder
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.wire import AgentReply, Field
from nnbench.measure.sampling import Span
from nnbench.tensors.tensor import Arrays

_MOST_PORTS = 2**16


class SessionProgram(HarnessProgram):
    """It goes before a `RuntimeProgram` among a class's bases. Every time is taken on the device."""

    _session: int | None = None

    def _attach(self, agent: Agent, on_cpu: bool) -> None:
        self._agent, self._on_cpu, self._buffers, self._folder = agent, on_cpu, {}, DeviceFolder(agent)

    def _load(self, command: str, *fields: Field) -> AgentReply:
        """Returns the rest of the reply, which lists the inputs and the outputs."""
        self._unload()
        reply = self._agent.call(command, *fields)
        self._session, self._load_seconds = reply.integer(), reply.real()
        return reply

    def _call(self, command: str, *fields: Field) -> AgentReply:
        assert self._session is not None
        return self._agent.call(command, self._session, *fields)

    def upload(self, inputs: Arrays) -> None:
        super().upload(inputs)  # type: ignore[safe-super]
        self.compile_seconds = self._load_seconds

    def _run_cycles(self, cycles: int, others: Sequence[Self], before: Sequence[Self] = ()) -> Span:
        untimed, timed = ([x._session or 0 for x in each] for each in (before, [self, *others]))
        return Span(self._agent.call("run sessions", len(untimed), *untimed, cycles, len(timed), *timed).real(), None)

    def run_plainly(self) -> float:
        return self.run(1).wall

    def run_after(self, twins: Sequence[Self], warm: Collection[str]) -> Span:
        self._agent.evict()
        for name in self._buffers.keys() & warm:
            self._agent.call("touch", self._buffers[name].handle)
        return self._run_cycles(1, (), twins)

    def _unload(self) -> None:
        if self._session is not None:
            self._call("release session")
        self._session = None
        super().close()

    def close(self) -> None:
        self._unload()
        self._folder.close()


def port_count(reply: AgentReply) -> int:
    return reply.integer(0, _MOST_PORTS)
