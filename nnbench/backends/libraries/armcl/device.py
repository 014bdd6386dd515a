"""The library's devices: the processor, and OpenCL where the library finds a driver."""

import platform
import re

from nnbench.backends.base import Program
from nnbench.backends.libraries.armcl.graph import TYPES
from nnbench.backends.libraries.armcl.installation import NEON, harness
from nnbench.backends.libraries.armcl.layers import graph_of, lowerings
from nnbench.backends.libraries.armcl.program import Engine, GraphProgram
from nnbench.backends.libraries.base import Library
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.kernels.launch import Settings
from nnbench.problems.ops import Op
from nnbench.support.address import LOCAL, parse
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable

_NEON_INDEX, _OPENCL_INDEX = 0, 1
_COPIES = 3
"""A case takes this many times the memory of its tensors, with the library's repacked weights and its workspace."""


class ArmCL(Library, OnAgent):
    name, lowerings = "armcl", lowerings
    dtypes, dtype_refusal = TYPES, "the backend takes float32, float16, uint8 and int8, and no {dtype}"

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

    def lower(self, op: Op, wanted: Settings) -> Program:
        graph = graph_of(op, wanted.get("variant", ""))
        self.require_memory(_COPIES * op.bytes_moved())
        return GraphProgram(self.agent, self._engine, graph)
