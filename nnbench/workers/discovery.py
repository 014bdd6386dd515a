"""Finds devices, in workers, and chooses those that `-b` asks for."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, get_args

from nnbench import host
from nnbench.backends.registry import registered
from nnbench.config import Config
from nnbench.device import Device, Kind
from nnbench.errors import InputError, shown, suggest
from nnbench.workers.process import START_SECONDS, Failure, Worker


class Request(NamedTuple):
    backend: str
    device: str = ""
    required: bool = True


def parse_request(text: str) -> Request:
    backend, _, device = (part.strip().lower() for part in text.partition(":"))
    if backend not in registered():
        raise InputError(f"unknown backend {shown(backend)}; {suggest(backend, registered())}")
    return Request(backend, device or ("all" if registered()[backend].devices_option else ""))


class Scout:
    """Asks workers about devices. The worker that listed a backend's devices also serves its first probe."""

    def __init__(self, backends: Iterable[str], config: Config) -> None:
        self._config, self._threads = config, config.threads or 1
        self._idle = {name: Worker(self._threads) for name in dict.fromkeys(backends)}
        for name, worker in self._idle.items():
            worker.send("devices", name, config)

    def devices(self, backend: str) -> list[Device] | str:
        """Or why there are none. Ask once for each backend."""
        try:
            found: list[Device] = self._idle[backend].wait(START_SECONDS)
        except Failure as failure:
            return failure.line
        return found

    def probe(self, device: Device) -> str:
        """Why the device cannot run the smallest kernel, or nothing if it can."""
        with self._idle.pop(device.backend, None) or Worker(self._threads) as worker:
            try:
                worker.call(START_SECONDS, "open", device, self._config)
                worker.call(START_SECONDS, "probe")
            except Failure as failure:
                return failure.line
        return ""

    def close(self) -> None:
        for worker in self._idle.values():
            worker.close()


def select(requests: Sequence[Request], config: Config, note: Callable[[str], None]) -> list[Device]:
    backends = dict.fromkeys(request.backend for request in requests)
    chosen: list[Device] = []
    with closing(Scout(backends, config)) as scout:
        found = {name: scout.devices(name) for name in backends}
        for request in requests:
            devices = found[request.backend]
            if not isinstance(devices, str):
                devices = devices if request.device == "all" else _first_working(_best(request, devices), scout, note)
            if not isinstance(devices, str):
                chosen += devices
            elif request.required:
                raise InputError(f"{request.backend} is not available: {devices}")
            else:
                note(f"{request.backend} is not available: {devices}")
    return list(dict.fromkeys(chosen))


def _best(request: Request, devices: list[Device]) -> list[Device]:
    """The matches of the best kind. Only those may stand in for each other: a CPU must not pass for a GPU."""
    wanted = request.device
    matches = [each for each in devices if wanted in (str(each.index), each.kind)]
    if not wanted.isdigit() or len(wanted) > 2:  # a longer number may be a model's, such as 4090
        matches = matches or [each for each in devices if wanted in each.name.lower()]
        matches = matches or [each for each in devices if wanted in each.driver.lower()]
    if not matches:
        listed = "; ".join(f"{each.index}: {each.name}" for each in devices)
        raise InputError(f"{request.backend} has no device {shown(wanted)}; it has {listed}")
    best = min((each.kind for each in matches), key=get_args(Kind).index)
    return [each for each in matches if each.kind == best]


def _first_working(devices: list[Device], scout: Scout, note: Callable[[str], None]) -> list[Device] | str:
    for device in devices:
        if not (fault := scout.probe(device)):
            return [device]
        reason = f"{device.backend}:{device.index} ({device.name}) cannot run a kernel: {fault}"
        if device is not devices[-1]:
            note(f"{reason}; trying the next")
    return reason


@dataclass(frozen=True)
class Finding:
    backend: str
    available: bool
    message: str
    """Why not, and how to get it."""
    device_index: int | None = None
    device: str | None = None
    device_kind: str | None = None
    driver: str | None = None


def survey() -> list[Finding]:
    """Every device of every backend, each tried with a kernel."""
    threads, findings = host.usable_cpus(), []
    with closing(Scout(registered(), Config(threads=threads))) as scout, ThreadPoolExecutor(threads) as pool:
        found = {name: scout.devices(name) for name in registered()}
        devices = [device for each in found.values() if not isinstance(each, str) for device in each]
        faults = dict(zip(devices, pool.map(scout.probe, devices), strict=True))
    for backend, each in found.items():
        if isinstance(each, str):
            findings.append(Finding(backend, False, each))
        else:
            findings += [Finding(backend, not faults[d], faults[d], d.index, d.name, d.kind, d.driver) for d in each]
    return findings
