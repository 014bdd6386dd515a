"""Finds devices, in workers, and chooses those that `-b` asks for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, get_args

from nnbench.backends.common import quirks
from nnbench.backends.registry import registered, sanitizer_of
from nnbench.backends.sanitizers import Sanitizer
from nnbench.options import Config
from nnbench.runner.workers import caches, standby
from nnbench.runner.workers.pool import OpenFailure, WorkerPool
from nnbench.runner.workers.process import START_SECONDS, Failure
from nnbench.runner.workers.service import Service
from nnbench.support.device import Device, Kind
from nnbench.support.errors import InputError, shown, suggest

ALL = "all"

Absent = Callable[[Mapping[str, str]], None]
"""Is told why each backend that was not asked for by name has no device. One whose device is broken gets a note."""


class Request(NamedTuple):
    backend: str
    device: str = ""
    required: bool = True


def parse_requests(texts: Sequence[str]) -> tuple[list[Request], bool]:
    """Returns those that name a backend, and whether the others are wanted too."""
    named = [parse_request(text) for text in texts if text.strip().lower() != ALL]
    return named, len(named) < len(texts) or not texts


def parse_request(text: str) -> Request:
    backend, _, device = (part.strip().lower() for part in text.partition(":"))
    if backend == ALL:
        raise InputError(f"-b {ALL} takes no device; name a backend, as in -b opencl:{device}")
    if backend not in registered():
        raise InputError(f"unknown backend {shown(backend)}; {suggest(backend, [*registered(), ALL])}")
    return Request(backend, device or (ALL if registered()[backend].devices_option else ""))


def _simulator(backend: str, config: Config) -> Sanitizer | None:
    """The sanitizer, if one is wanted and takes the place of the backend's drivers."""
    sanitizer = registered()[backend].sanitizer
    return sanitizer if config.sanitize and sanitizer and sanitizer.device else None


class Lister:
    """Lists the backends' devices side by side. The worker that listed them also serves its backend's first probe."""

    def __init__(
        self,
        pool: WorkerPool[Service],
        backends: Iterable[str],
        config: Config,
        spares: WorkerPool[Service] | None = None,
    ) -> None:
        standby.end()
        for name in (backends := dict.fromkeys(backends)):
            pool.start(name, sanitizer=_simulator(name, config), backend=name)
        self._replies = {name: pool.ready(name).submit(Service.devices, name, config) for name in backends}
        self._pool, self._spares, self._unused = pool, spares, {name: name for name in backends}
        self._found: dict[str, list[Device] | str] = {}

    def devices(self, backend: str) -> list[Device] | str:
        """Returns the backend's devices, or why it has none. It waits only for that backend."""
        if reply := self._replies.pop(backend, None):
            try:
                self._found[backend] = reply.result(START_SECONDS)
            except Failure as failure:
                self._found[backend] = failure.line
        return self._found[backend]

    def all(self) -> dict[str, list[Device] | str]:
        return {backend: self.devices(backend) for backend in [*self._found, *self._replies]}

    def retry_without_cache(self, device: Device, fault: str, note: Callable[[str], None]) -> str:
        """Returns the probe's fault, or nothing if a damaged cache caused it."""
        if not fault or not registered()[device.backend].language:
            return fault
        self.all()
        self._pool.close()  # its idle workers use the same cache
        self._unused.clear()

        def again() -> str:
            with self._pool:
                return self.probe(device)

        return caches.retry_without_cache(fault, again, bool, note)

    def probe(self, device: Device) -> str:
        """Why the device cannot run the smallest kernel, or nothing if it can."""
        key = self._unused.pop(device.backend, device)
        try:
            self._pool.worker(key, device).submit(Service.probe).result(START_SECONDS)
            if self._spares:
                self._pool.release(key, to=self._spares)
        except OpenFailure as failure:
            return failure.cause.line
        except Failure as failure:
            return failure.line
        finally:
            self._pool.end(key)
        return ""


def select(
    requests: Sequence[Request],
    config: Config,
    note: Callable[[str], None],
    spares: WorkerPool[Service] | None = None,
    absent: Absent | None = None,
    software: list[Request] | None = None,
) -> list[Device]:
    """Starting a worker may take seconds, so `spares` is given each one that has tried a device.

    A request that is not required, and has only a software GPU driver, goes into any list of `software` untried.
    """
    chosen: list[Device] = []
    missing: dict[str, str] = {}
    if any(registered()[request.backend].language for request in requests):
        caches.avoid_if_unwritable(note)
    with WorkerPool(Service, config) as pool:
        lister = Lister(pool, (request.backend for request in requests), config, None if config.sanitize else spares)
        for request in requests:
            if software is not None and _has_only_software(request, lister):
                software.append(request)
            elif not isinstance(devices := _working(request, lister, config, note), str):
                chosen += [each for each in devices if each not in chosen]
            elif request.required:
                raise InputError(f"{request.backend} is not available: {devices}")
            elif absent and isinstance(lister.devices(request.backend), str):
                missing[request.backend] = devices
            else:
                note(f"{request.backend} is not available: {devices}")
    if absent and not all(request.required for request in requests):
        absent(missing)
    if config.sanitize:
        _require_sanitizers(chosen, note)
    return chosen


def _has_only_software(request: Request, lister: Lister) -> bool:
    if request.required or request.device or isinstance(devices := lister.devices(request.backend), str):
        return False
    return all(quirks.is_software(each.name) for each in _best(request, devices))


def _working(request: Request, lister: Lister, config: Config, note: Callable[[str], None]) -> list[Device] | str:
    """Returns the devices that it asks for, or why there are none."""
    devices, sanitizer = lister.devices(request.backend), registered()[request.backend].sanitizer
    if sanitizer and devices == sanitizer.missing:
        raise InputError(sanitizer.missing)
    if simulator := _simulator(request.backend, config):
        request = request._replace(device=simulator.device)
    if isinstance(devices, str) or request.device == ALL:
        return devices
    return _first_working(_best(request, devices), lister, note)


def _require_sanitizers(devices: list[Device], note: Callable[[str], None]) -> None:
    if not [watch for sanitizer in map(sanitizer_of, devices) if sanitizer for watch in sanitizer.watches()]:
        tools = ", ".join(f"{name} ({each.sanitizer.name})" for name, each in registered().items() if each.sanitizer)
        raise InputError(f"--sanitize has no tool for these devices; it has one for {tools}")
    for device in devices:
        if not sanitizer_of(device):
            note(f"{device.backend}:{device.index} has no sanitizer, and gets the usual check")


def _best(request: Request, devices: list[Device]) -> list[Device]:
    """The matches of the best kind. Only those may stand in for each other: a CPU must not pass for a GPU."""
    wanted = request.device
    matches = [each for each in devices if wanted in (str(each.index), each.kind)]
    if not wanted.isdigit() or len(wanted) > 2:  # a longer number may be a model's, such as 4090
        matches = matches or [each for each in devices if wanted in each.name.lower()]
        matches = matches or [each for each in devices if wanted in each.driver.lower()]
    if not wanted:
        matches = [each for each in matches if each.kind not in registered()[request.backend].only_by_name] or matches
    if not matches:
        listed = "; ".join(f"{each.index}: {each.name}" for each in devices)
        raise InputError(f"{request.backend} has no device {shown(wanted)}; it has {listed}")
    best = min((each.kind for each in matches), key=get_args(Kind).index)
    return [each for each in matches if each.kind == best]


def _first_working(devices: list[Device], lister: Lister, note: Callable[[str], None]) -> list[Device] | str:
    for device in devices:
        if not (fault := lister.retry_without_cache(device, lister.probe(device), note)):
            return [device]
        reason = f"{device.backend}:{device.index} ({device.name}) cannot run a kernel: {fault}"
        if device is not devices[-1]:
            note(f"{reason}; trying the next")
    return reason
