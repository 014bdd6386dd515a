"""Finds devices, in workers, and chooses those that `-b` asks for."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, get_args

from nnbench import host
from nnbench.backends import BACKENDS, Device
from nnbench.backends.base import Kind
from nnbench.errors import InputError, shown, suggest
from nnbench.runner.process import START_SECONDS, Failure, Worker


class Request(NamedTuple):
    backend: str
    device: str = ""
    required: bool = True


def parse_request(text: str) -> Request:
    backend, _, device = (part.strip().lower() for part in text.partition(":"))
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {shown(backend)}; {suggest(backend, BACKENDS)}")
    return Request(backend, device)


def discover(backends: Iterable[str], threads: int) -> dict[str, list[Device] | str]:
    """Each backend's devices, or why it has none."""
    found: dict[str, list[Device] | str] = {}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(threads)) for name in dict.fromkeys(backends)}
        for name, worker in workers.items():
            worker.send("devices", name, threads)
        for name, worker in workers.items():
            try:
                found[name] = worker.wait(START_SECONDS)
            except Failure as failure:
                found[name] = failure.line
    return found


def probe(device: Device, threads: int) -> str:
    """Why the device cannot run the smallest kernel, or nothing if it can."""
    with Worker(threads) as worker:
        try:
            worker.call(START_SECONDS, "open", device, threads)
            worker.call(START_SECONDS, "probe")
        except Failure as failure:
            return failure.line
    return ""


def select(requests: Sequence[Request], threads: int, note: Callable[[str], None]) -> list[Device]:
    found = discover((request.backend for request in requests), threads)
    chosen: list[Device] = []
    for request in requests:
        devices = found[request.backend]
        if not isinstance(devices, str):
            chosen += _choose(request, devices, threads, note)
        elif request.required:
            raise InputError(f"{request.backend} is not available: {devices}")
        else:
            note(f"{request.backend} is not available: {devices}")
    return list(dict.fromkeys(chosen))


def _choose(request: Request, devices: list[Device], threads: int, note: Callable[[str], None]) -> list[Device]:
    wanted = request.device
    if wanted == "all":
        return devices
    matches = [each for each in devices if wanted in (str(each.index), each.kind)]
    if not wanted.isdigit() or len(wanted) > 2:  # a longer number may be a model's, such as 4090
        matches = matches or [each for each in devices if wanted in each.name.lower()]
        matches = matches or [each for each in devices if wanted in each.driver.lower()]
    if not matches:
        listed = "; ".join(f"{each.index}: {each.name}" for each in devices)
        raise InputError(f"{request.backend} has no device {shown(wanted)}; it has {listed}")
    matches.sort(key=lambda each: get_args(Kind).index(each.kind))
    # Only a device of the same kind may stand in for a broken one: a CPU's times must not pass for a GPU's.
    peers = [each for each in matches if each.kind == matches[0].kind]
    for device in peers[:-1]:
        if not (fault := probe(device, threads)):
            return [device]
        note(f"{request.backend}:{device.index} ({device.name}) cannot run a kernel, so it is passed over: {fault}")
    return peers[-1:]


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
    found = discover(BACKENDS, threads)
    devices = [device for each in found.values() if not isinstance(each, str) for device in each]
    with ThreadPoolExecutor(threads) as pool:
        faults = dict(zip(devices, pool.map(lambda device: probe(device, threads), devices), strict=True))
    for backend, each in found.items():
        if isinstance(each, str):
            findings.append(Finding(backend, False, each))
        else:
            findings += [Finding(backend, not faults[d], faults[d], d.index, d.name, d.kind, d.driver) for d in each]
    return findings
