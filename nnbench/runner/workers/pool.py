"""The workers of a run, a search, a survey or a conformance check."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Self

from nnbench.backends.registry import sanitizer_of
from nnbench.backends.remote.machine import machine_of
from nnbench.backends.sanitizers import Sanitizer
from nnbench.options import Config
from nnbench.runner.workers import presence
from nnbench.runner.workers.process import START_SECONDS, Failure, Reply, Served, Worker, ignore
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device

MOST_CONNECTIONS = 8
"""To a remote device at once. By default, sshd begins to drop new ones at ten."""

_SANITIZER_SLOWNESS = 10
_WORKER_BYTES = 2**29
_COPIES = 4
"""Of a case's tensors, that a worker may hold: as generated, in the device's order, packed, and on the device."""


def room_for_workers(config: Config, nbytes: int, device_bytes: int | None = None) -> int:
    """How many may each hold a case of this size at once."""
    memory = min(host.available_memory(), device_bytes or math.inf, machine_of(config).memory_bytes or math.inf)
    room = int(memory / 2 / (_WORKER_BYTES + _COPIES * nbytes))
    return min(room, MOST_CONNECTIONS) if config.remote else room


class Unopened(Failure):
    """What each row of a device that could not be opened reports. Such a row must not pass as unsupported."""

    def __init__(self, cause: Failure) -> None:
        status = "run_error" if cause.status == "unsupported" else cause.status
        super().__init__(status, f"the device could not be opened: {cause.line}")
        self.cause = cause


@dataclass
class _Slot(Generic[Served]):
    worker: Worker[Served]
    device: Device | None = None
    opening: Reply[None] | None = None
    unopened: Unopened | None = None


class Pool(Generic[Served]):
    """Keeps one worker under each key. It starts when first wanted, and is replaced after a fatal failure.

    A device that could not be opened is not tried again under the same key until the pool has been closed.
    """

    def __init__(
        self, service: type[Served], config: Config, printed: Callable[[str], None] = ignore, watch: int = 0
    ) -> None:
        """Under `sanitize`, `watch` picks one of each sanitizer's."""
        self._service, self._config, self._printed, self._watch = service, config, printed, watch
        self._slots: dict[Hashable, _Slot[Served]] = {}
        self._spares: dict[Device, _Slot[Served]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def worker(self, key: Hashable, device: Device | None = None) -> Worker[Served]:
        """With the device open, if one is given. Raises Unopened."""
        self.start(key, device)
        return self.ready(key)

    def open(self, devices: Mapping[Hashable, Device], wait: bool = True) -> None:
        """They load side by side. With `wait`, all are idle again when this returns."""
        for key, device in devices.items():
            self.start(key, device)
        for key in devices if wait else ():
            with suppress(Unopened):
                self.ready(key)

    def start(self, key: Hashable, device: Device | None = None, sanitizer: Sanitizer | None = None) -> Worker[Served]:
        """Returns at once. On Linux, the worker dies with the thread that calls this."""
        if key not in self._slots and device in self._spares:
            self._slots[key] = self._spares.pop(device)
        slot, config = self._slots.get(key), self._config
        if not slot or (slot.worker.closed and not slot.unopened):
            sanitizer = sanitizer_of(device) if device and config.sanitize else sanitizer
            timeout = config.timeout * (_SANITIZER_SLOWNESS if sanitizer else 1)
            own = () if config.remote else config.device_env
            worker = Worker(self._service, config.threads or 1, timeout, self._printed, sanitizer, self._watch, own)
            slot = self._slots[key] = _Slot(worker)
        if device and not slot.device:
            slot.device, slot.opening = device, slot.worker.submit(Service.open, device, config)
            slot.worker.leavings.append(presence.announce(device, config.remote))
        return slot.worker

    def ready(self, key: Hashable) -> Worker[Served]:
        """Waits for a worker that was started. Raises Unopened."""
        slot = self._slots[key]
        if opening := slot.opening:
            slot.opening = None
            try:
                opening.result(max(START_SECONDS, self._config.timeout))
            except Failure as failure:
                slot.unopened = Unopened(failure)
                slot.worker.close()
        if slot.unopened:
            raise slot.unopened
        return slot.worker

    def idle(self, keys: Iterable[Hashable]) -> list[Worker[Served]]:
        """Those of their workers that are running, and have their devices open."""
        slots = (self._slots[key] for key in keys if key in self._slots)
        return [slot.worker for slot in slots if not (slot.opening or slot.worker.closed)]

    def rename(self, old: Hashable, new: Hashable) -> bool:
        """Whether there was a worker under the old key."""
        if found := old in self._slots:
            self._slots[new] = self._slots.pop(old)
        return found

    def adopt(self, other: "Pool[Served]", key: Hashable) -> None:
        """Takes over another pool's idle worker, for the first key that wants its device."""
        if (device := other._slots[key].device) and device not in self._spares:
            self._spares[device] = slot = other._slots.pop(key)
            slot.worker.printed = self._printed

    def end(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            slot.worker.close()

    def close(self) -> None:
        """The pool can be used again afterwards, with fresh workers."""
        for slot in (*self._slots.values(), *self._spares.values()):
            slot.worker.kill()  # a GPU's driver is slow to let a process go, so they end side by side
        for slots in (self._slots, self._spares):
            while slots:
                slots.popitem()[1].worker.close()
