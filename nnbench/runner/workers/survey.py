"""Lists every device of every backend, and tries each with a kernel."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import get_ident

from nnbench.backends.registry import reachable, registered
from nnbench.backends.remote.machine import machine_of
from nnbench.options import Config
from nnbench.runner.workers import caches, presence
from nnbench.runner.workers.discovery import Lister
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import START_SECONDS, Failure
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Unavailable

Found = dict[str, list[Device] | str]
"""Each backend's devices, or why it has none."""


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


class SurveyService(Service):
    """The worker's side. It loads no driver itself, so each fork of it is as good as a new worker, and far cheaper."""

    def try_backend(self, backend: str, config: Config) -> None:
        """Its news is the backend's devices if they all work, or why it has none. After a fault there is no news."""
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            host.die_with_parent()
            self._send({backend: self._working_devices(backend, config)})
        finally:
            os._exit(0)

    def _working_devices(self, backend: str, config: Config) -> list[Device] | str:
        try:
            devices = self.devices(backend, config)
        except Unavailable as error:
            return Failure("unsupported", str(error)).line
        for device in devices:
            mark = presence.announce(device)
            self.open(device, config)
            self.probe()
            mark.unlink(missing_ok=True)
        return devices


def _survey_in_forks(config: Config) -> Found:
    """Only Linux allows a fork to load drivers."""
    found: Found = {}

    def on_message(message: object) -> None:
        if isinstance(message, dict):
            found.update(message)

    def try_backend(backend: str) -> None:
        with suppress(Failure):
            pool.worker(get_ident()).submit(SurveyService.try_backend, backend, config).result(
                START_SECONDS, on_message
            )

    with WorkerPool(SurveyService, config) as pool, ThreadPoolExecutor(config.threads) as threads:
        list(threads.map(try_backend, registered() if sys.platform == "linux" else ()))
    return found


def survey(note: Callable[[str], None], config: Config | None = None) -> list[Finding]:
    """A backend with a fault is tried again with a worker for each device, which tells what the fault is.

    `config` says how devices are reached.
    """
    config = config or Config()
    config, findings = config.model_copy(update={"threads": machine_of(config).cpus}), []
    caches.avoid_if_unwritable(note)
    found = {} if config.remote else _survey_in_forks(config)
    with WorkerPool(Service, config) as pool, ThreadPoolExecutor(config.threads) as threads:
        lister = Lister(pool, (backend for backend in reachable(config.remote) if backend not in found), config)
        devices = [device for each in lister.all().values() if not isinstance(each, str) for device in each]
        faults = dict(zip(devices, threads.map(lister.probe, devices), strict=True))
        faults = {device: lister.retry_without_cache(device, fault, note) for device, fault in faults.items()}
    for backend in reachable(config.remote):
        if isinstance(each := (found | lister.all())[backend], str):
            findings.append(Finding(backend, False, each))
            continue
        for device in each:
            fault = faults.get(device, "")
            findings.append(Finding(backend, not fault, fault, device.index, device.name, device.kind, device.driver))
    return findings
