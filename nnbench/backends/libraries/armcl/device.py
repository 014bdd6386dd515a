"""The library's devices: the processor, and OpenCL where the library finds a driver."""

import platform
import re
from typing import TYPE_CHECKING

from nnbench.backends.base import Program
from nnbench.backends.libraries.armcl.installation import NEON, harness
from nnbench.backends.libraries.armcl.layers import graph_of
from nnbench.backends.libraries.armcl.program import Engine, GraphProgram
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.problems.ops import Op
from nnbench.support.address import LOCAL, parse
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

_NEON_INDEX, _OPENCL_INDEX = 0, 1
_COPIES = 3
"""Of a case's tensors, counting the library's repacked weights and its workspace."""


class ArmCL(OnAgent):
    name = "armcl"

    @classmethod
    def sources(cls) -> Sources:
        return harness(cls.config.armcl_root, parse(cls.config.remote or LOCAL).scheme in ("ssh", "adb"))

    @classmethod
    def devices(cls) -> list[Device]:
        if not cls.config.remote and not platform.machine().lower().startswith(("arm", "aarch64")):
            raise Unavailable("this is no Arm machine; name one with --remote, or emulate it with qemu://aarch64")
        agent = cls.connect()
        release = re.search(r"version=(\S+)", agent.call("acl_version").text())
        library = f"Arm Compute Library {release[1] if release else ''}".strip()
        found = []
        if NEON in cls.sources().cxx_flags:
            found.append(Device(cls.name, _NEON_INDEX, agent.machine.cpu, "cpu", f"{library} NEON"))
        try:
            reply = agent.call("acl_opencl")
            name, driver = reply.text(), f"{library} OpenCL {reply.text()}"
            found.append(Device(cls.name, _OPENCL_INDEX, name, "gpu" if reply.integer() else "cpu", driver))
        except Unavailable:
            if not found:
                raise
            # Whoever asks for it is told why it cannot be opened. As a later processor, it is nobody's default.
            found.append(Device(cls.name, _OPENCL_INDEX, "OpenCL (absent)", "cpu", library))
        return found

    def __init__(self, device: Device) -> None:
        if opencl := device.index == _OPENCL_INDEX:
            self.agent.call("acl_opencl")
        self._engine = Engine(opencl, opencl and self.config.tune, self.threads)

    def build(self, op: Op, kernel: "UserKernel | None", wanted: Settings = DEFAULTS) -> Program:
        graph = graph_of(op, wanted.get("variant", ""))
        self.require_memory(_COPIES * op.bytes_moved())
        return GraphProgram(self.agent, self._engine, graph)
