"""The workers of a run, a search, a survey or a conformance check."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Self

from nnbench.backends.registry import builtin_module, sanitizer_of
from nnbench.backends.remote.machine import machine_of
from nnbench.backends.sanitizers import Sanitizer
from nnbench.options import Config
from nnbench.runner.workers import presence
from nnbench.runner.workers.process import START_SECONDS, Failure, Reply, Served, Worker, ignore
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device

WORKER_BYTES = 2**29
WORKER_COPIES = 4
"""A worker may hold a case's tensors as generated, in the device's order, packed, and on the device."""
_SANITIZER_SLOWNESS = 10


def most_workers(config: Config) -> int:
    """Each holds a context on its device. By default, sshd begins to drop new connections at ten."""
    return 8 if config.remote else 16


def memory_budget(config: Config, *device_bytes: int | None) -> int:
    """Returns the bytes that work side by side may take, of the host's memory and of each device's alike."""
    return min([host.available_memory(), *filter(None, (machine_of(config).memory_bytes, *device_bytes))]) // 2


class OpenFailure(Failure):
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
    open_failure: OpenFailure | None = None


class WorkerPool(Generic[Served]):
    """Keeps one worker under each key. It starts when first wanted, and is replaced after a fatal failure.

    A spare has its device open and has timed nothing, so any key that wants that device may take it.
    A device that could not be opened is not tried again under the same key until the pool has been closed.
    """

    def __init__(
        self, service: type[Served], config: Config, printed: Callable[[str], None] = ignore, tool: int = 0
    ) -> None:
        """Under `sanitize`, `tool` picks one of each sanitizer's."""
        self._service, self._config, self._printed, self._tool = service, config, printed, tool
        self._slots: dict[Hashable, _Slot[Served]] = {}
        self._spares = defaultdict[Device, list[_Slot[Served]]](list)
        self._forks = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def use_forks(self, wanted: bool) -> None:
        """Says whether workers may be forks, or must be new interpreters. A change ends those that there are."""
        if wanted != self._forks:
            self.close()
        self._forks = wanted

    def worker(self, key: Hashable, device: Device | None = None) -> Worker[Served]:
        """Returns a worker with the device open, if one is given. Raises OpenFailure."""
        self.start(key, device)
        return self.ready(key)

    def open(self, devices: Mapping[Hashable, Device], wait: bool = True) -> None:
        """They load side by side. With `wait`, all are idle again when this returns."""
        for key, device in devices.items():
            self.start(key, device)
        for key in devices if wait else ():
            with suppress(OpenFailure):
                self.ready(key)

    def start(
        self,
        key: Hashable,
        device: Device | None = None,
        sanitizer: Sanitizer | None = None,
        new: bool = False,
        backend: str = "",
    ) -> Worker[Served]:
        """Takes a spare unless it must be `new`, and returns at once. Without a device, it can still load `backend`."""
        if device and not new and self._spares[device] and key not in self._slots:
            self._slots[key] = self._spares[device].pop()
        slot, config = self._slots.get(key), self._config
        if not slot or (slot.worker.closed and not slot.open_failure):
            sanitizer = sanitizer_of(device) if device and config.sanitize else sanitizer
            timeout = config.timeout * (_SANITIZER_SLOWNESS if sanitizer else 1)
            own = () if config.remote else config.device_env
            module = builtin_module(device.backend if device else backend, config.remote) if self._forks else None
            threads = config.threads or 1
            worker = Worker(self._service, threads, timeout, self._printed, sanitizer, self._tool, own, module)
            slot = self._slots[key] = _Slot(worker)
        if device and not slot.device:
            slot.device = device
            slot.opening = slot.worker.submit(Service.open, device, config)
            slot.worker.mark = presence.announce(device, config.remote)
        return slot.worker

    def ready(self, key: Hashable) -> Worker[Served]:
        """Waits for a worker that was started. Raises OpenFailure."""
        slot = self._slots[key]
        opening, slot.opening = slot.opening, None
        if opening:
            try:
                opening.result(max(START_SECONDS, self._config.timeout))
            except Failure as failure:
                slot.open_failure = OpenFailure(failure)
                slot.worker.close()
        if slot.open_failure:
            raise slot.open_failure
        return slot.worker

    def release(self, key: Hashable, to: "WorkerPool[Served] | None" = None) -> bool:
        """Makes an idle worker a spare, of this pool or of another. Returns false if it has ended."""
        to, slot = to or self, self._slots.pop(key)
        if alive := not slot.worker.closed:
            assert slot.device
            to._spares[slot.device].append(slot)
            slot.worker.printed = to._printed
        return alive

    def split_off(self) -> "WorkerPool[Served]":
        """Moves every worker but the spares to a new pool."""
        other = WorkerPool(self._service, self._config)
        other._slots, self._slots = self._slots, {}
        return other

    def spares(self, device: Device) -> int:
        return len(self._spares[device])

    def keep_spares(self, counts: Mapping[Device, int]) -> None:
        """Ends all but that many on each device."""
        _end([each.pop() for device, each in self._spares.items() for _ in each[counts.get(device, 0) :]])

    def end(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            slot.worker.close()

    def end_all(self) -> None:
        """Ends every worker but the spares."""
        slots, self._slots = list(self._slots.values()), {}
        _end(slots)

    def close(self) -> None:
        """The pool can be used again afterwards, with fresh workers."""
        self.end_all()
        self.keep_spares({})


def _end(slots: Sequence[_Slot[Served]]) -> None:
    for slot in slots:
        slot.worker.kill()  # a GPU's driver is slow to let a process go, so they end side by side
    for slot in slots:
        slot.worker.close()
