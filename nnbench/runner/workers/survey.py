"""Lists every device of every backend, and tries each with a kernel."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nnbench.backends.registry import reachable
from nnbench.backends.remote.machine import threads_of
from nnbench.options import Config
from nnbench.runner.workers import caches
from nnbench.runner.workers.discovery import Lister
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service


@dataclass(frozen=True)
class Finding:
    backend: str
    available: bool
    message: str
    """It says why the device is not available, and how to get it."""
    device_index: int | None = None
    device: str | None = None
    device_kind: str | None = None
    driver: str | None = None


def survey(note: Callable[[str], None], config: Config | None = None) -> list[Finding]:
    """Each device is tried in a worker of its own. `config` says how devices are reached."""
    config = config or Config()
    config, findings = config.model_copy(update={"threads": threads_of(config)}), []
    caches.avoid_if_unwritable(note)
    with WorkerPool(Service, config) as pool, ThreadPoolExecutor(config.threads) as threads:
        lister = Lister(pool, reachable(config.remote), config)
        found = map(lister.devices, reachable(config.remote))
        devices = (device for each in found if not isinstance(each, str) for device in each)
        faults = dict(threads.map(lambda device: (device, lister.probe(device)), devices))
        faults = {device: lister.retry_without_cache(device, fault, note) for device, fault in faults.items()}
    for backend in reachable(config.remote):
        if isinstance(each := lister.devices(backend), str):
            findings.append(Finding(backend, False, each))
            continue
        for device in each:
            fault = faults.get(device, "")
            findings.append(Finding(backend, not fault, fault, device.index, device.name, device.kind, device.driver))
    return findings
