"""What every backend that works through an agent shares."""

from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from nnbench.backends.base import Backend
from nnbench.device import Device
from nnbench.errors import Unsupported
from nnbench.host import Machine, size_text
from nnbench.measure.watch import Watch
from nnbench.options import Config
from nnbench.remote.address import LOCAL
from nnbench.remote.connection import Agent
from nnbench.remote.sensors import Sensors
from nnbench.remote.toolchain import Sources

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

    def watch(self, device: Device) -> Watch:
        return Sensors(self.agent.read_files, device.kind)
