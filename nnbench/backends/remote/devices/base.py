"""What every backend that works through an agent shares."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from nnbench.backends.base import NO_EVICTION, Backend
from nnbench.backends.common.guarded import GuardedProgram
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.measure.sampling import Span
from nnbench.support.address import LOCAL
from nnbench.support.cores import Cores
from nnbench.support.errors import Unsupported
from nnbench.support.host import Machine, size_text

NATIVE = Sources("agent", Path(__file__).parent / "native")
"""The agent that drives OpenCL, Vulkan and OpenGL ES, and runs programs and runtimes."""


@cache
def _started(url: str, sources: Sources, variables: tuple[str, ...], choose: Callable[[Machine], Cores]) -> Agent:
    agent = Agent(url, sources, variables)
    if (chosen := choose(agent.machine)) != agent.machine.cores:
        agent.call("use cores", len(chosen), *chosen)
    return agent


class OnAgent(Backend):
    """Without `remote`, the agent runs on this machine."""

    @classmethod
    def sources(cls) -> Sources:
        return NATIVE

    @classmethod
    def connect(cls) -> Agent:
        """A worker has one agent, which ends when the worker does."""
        return _started(cls.config.remote or LOCAL, cls.sources(), cls.config.device_env, cls.cores_on)

    @property
    def agent(self) -> Agent:
        return self.connect()

    @cached_property
    def machine(self) -> Machine:
        return self.agent.machine

    def require_memory(self, needed: int) -> None:
        if needed > (available := self.agent.available_memory() or needed):
            raise Unsupported(f"the case needs {size_text(needed)}; the device has {size_text(available)} free")

    def read_files(self, *patterns: str) -> dict[str, str]:
        return self.agent.read_files(*patterns)


class HarnessProgram(GuardedProgram):
    """A library's program whose buffers lie in the ordinary memory of an agent."""

    _agent: Agent
    _on_cpu: bool

    @abstractmethod
    def _run_cycles(self, cycles: int, others: Sequence[Self]) -> Span:
        """Runs itself and then each of the others, so many times over."""

    def run(self, count: int) -> Span:
        return self._run_cycles(count, ())

    def run_cold(self) -> Span:
        return self.run_in_turn((), cold=True)

    def run_in_turn(self, others: Sequence[Self], cold: bool) -> Span:
        if cold and not self._on_cpu:
            raise Unsupported(NO_EVICTION)
        if cold:
            self._agent.evict()
        return self._run_cycles(1, others)

    def close(self) -> None:
        self._agent.release([each.handle for each in self._buffers.values()])
        self._buffers = {}
