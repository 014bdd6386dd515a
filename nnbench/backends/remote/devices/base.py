"""What every backend that works through an agent shares."""

from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from nnbench.backends.base import Backend
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.options import Config
from nnbench.support.address import LOCAL
from nnbench.support.errors import Unsupported
from nnbench.support.host import Machine, size_text

NATIVE = Sources("agent", Path(__file__).parent / "native")
"""The agent that drives OpenCL, Vulkan and OpenGL ES, and runs programs."""

_started = cache(Agent)


class OnAgent(Backend):
    """Without `remote`, the agent runs on this machine."""

    config: ClassVar[Config] = Config()

    @classmethod
    def configure(cls, config: Config) -> None:
        cls.config = config
        super().configure(config)

    @classmethod
    def sources(cls) -> Sources:
        return NATIVE

    @classmethod
    def connect(cls) -> Agent:
        """A worker has one agent, which ends when the worker does."""
        return _started(cls.config.remote or LOCAL, cls.sources(), cls.config.device_env)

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
