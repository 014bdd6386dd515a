"""OpenGL ES on a remote device. This machine needs no EGL for it."""

from functools import cache

from nnbench.backends.compute.gles import traits
from nnbench.backends.remote.devices.device import RemoteQueuedDevice
from nnbench.backends.remote.transport.connection import Agent
from nnbench.kernels.launch import Launch, Triple
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable


@cache
def _displays(agent: Agent) -> dict[int, tuple[str, str]]:
    """Returns each display's renderer and version, by the agent's number for it."""
    reply = agent.call("gles devices")
    return dict(reply.each(lambda: (reply.integer(0, 63), (reply.text(), reply.text()))))


class RemoteGles(RemoteQueuedDevice):
    name, repro = "gles", traits.REPRO

    @classmethod
    def devices(cls) -> list[Device]:
        if not (found := _displays(cls.connect())):
            raise Unavailable("the device has no OpenGL ES 3.1 driver")
        return traits.described(cls.name, found.values())

    def __init__(self, device: Device) -> None:
        vendor = self.agent.call("gles open", list(_displays(self.agent))[device.index]).text()
        self.limits = traits.limits_of(device, vendor, self._limit, self._triple)

    def compile(self, launch: Launch) -> tuple[int, str]:
        reply = self.agent.call("gles compile", launch.source)
        return reply.integer(), reply.text().strip()

    def _limit(self, key: int, axis: int = -1) -> int:
        return self.agent.call("gles limit", key, axis).integer(0)

    def _triple(self, key: int) -> Triple:
        return self._limit(key, 0), self._limit(key, 1), self._limit(key, 2)
