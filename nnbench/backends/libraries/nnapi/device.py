"""NNAPI's devices."""

import ctypes
from pathlib import Path

from nnbench.backends.base import Program
from nnbench.backends.libraries.base import Library, blank_constants
from nnbench.backends.libraries.nnapi import codes
from nnbench.backends.libraries.nnapi.graph import graphs, lowerings
from nnbench.backends.libraries.nnapi.program import Accelerator, NnapiProgram
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.kernels.launch import Settings
from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable

HARNESS = Sources("NNAPI harness", Path(__file__).parent / "harness")


class Nnapi(Library, OnAgent):
    name, lowerings = "nnapi", lowerings
    dtypes, dtype_refusal = codes.TENSORS, "NNAPI has no {dtype} tensors"
    probed = False  # few drivers take a matmul as it is, so one that fails says nothing of their other operations

    @classmethod
    def sources(cls) -> Sources:
        return HARNESS

    @classmethod
    def devices(cls) -> list[Device]:
        return [each.device for each in cls._accelerators()]

    @classmethod
    def _accelerators(cls) -> list[Accelerator]:
        if not cls.config.remote:
            try:
                ctypes.CDLL("libneuralnetworks.so")
            except OSError:
                raise Unavailable("NNAPI is part of Android; plug in a phone, and add --remote adb://") from None
        reply, found = cls.connect().call("list devices"), list[Accelerator]()
        while reply:
            name, type_code, version, level_code = reply.text(), reply.integer(), reply.text(), reply.integer()
            type_name, kind = codes.DEVICE_TYPES.get(type_code, ("other", "other"))
            level = codes.feature_level(level_code)
            driver = f"NNAPI {type_name}, feature level {level}, version {version}"
            found.append(Accelerator(Device(cls.name, len(found), name, kind, driver), level))
        if not found:
            raise Unavailable("NNAPI lists no device")
        return found

    def __init__(self, device: Device) -> None:
        self._accelerator = self._accelerators()[device.index]

    def lower(self, op: Op, wanted: Settings) -> Program:
        graphs(op, blank_constants(op), self._accelerator.level)  # to refuse it before anything is allocated
        # The runtime copies every tensor into memory that it shares with the driver.
        self.require_memory(2 * sum(each.nbytes for each in op.all_tensors()))
        return NnapiProgram(op, self.agent, self._accelerator)
