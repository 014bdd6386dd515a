"""Starts the workers of later rounds early, since importing a backend takes seconds and only one core."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from nnbench import host
from nnbench.device import Device
from nnbench.options import Config
from nnbench.workers import caches
from nnbench.workers.pool import Pool, room_for_workers
from nnbench.workers.process import START_SECONDS, Failure, Reply
from nnbench.workers.service import Service

_MOST_WORKERS = 8
_SPARED_CPUS = 2
"""For the compiling that goes on meanwhile."""


class Preloaded:
    """A pool for each of the next rounds, as far as the machine has room. Their workers open no device yet."""

    def __init__(self, rounds: Sequence[Mapping[int, Device]], config: Config, printed: Callable[[str], None]) -> None:
        """Returns while they load."""
        self._pools: list[Pool[Service]] = []
        self._replies: list[Reply[list[Device]]] = []
        self._caches = caches.places()
        room = min(_MOST_WORKERS, host.usable_cpus() - _SPARED_CPUS, room_for_workers(config, 0) // 2)
        for devices in () if config.remote or config.sanitize else rounds:
            if (room := room - len(devices)) < 0:
                break
            self._pools.append(pool := Pool(Service, config, printed))
            for key, device in devices.items():
                self._replies.append(pool.worker(key).submit(Service.devices, device.backend, config))

    def wait(self) -> None:
        """Until all are idle."""
        while self._replies:
            with suppress(Failure):  # its round will meet it again, and report it
                self._replies.pop().result(START_SECONDS)

    def take(self) -> Pool[Service] | None:
        """The next round's, which the caller closes. None is given out once their caches have been found damaged."""
        return self._pools.pop(0) if self._pools and self._caches == caches.places() else None

    def close(self) -> None:
        while self._pools:
            self._pools.pop().close()
