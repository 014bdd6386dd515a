"""Keeps the workers of one check that passed, so that the next check of that function need not open its device."""

import atexit
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize
from typing import NamedTuple

from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.support.device import Device


class _Standby(NamedTuple):
    purpose: object
    devices: Mapping[int, Device]
    pool: WorkerPool[Service]


_kept: dict[int, _Standby] = {}
"""The key is the process that owns them, since a fork of the user's program must leave them alone."""


def keep(purpose: object, pool: WorkerPool[Service], devices: Mapping[int, Device]) -> None:
    """Takes the idle workers that the pool has under those keys. They have timed nothing."""
    end()
    kept = _Standby(purpose, devices, pool.split_off())
    with suppress(Failure):
        for key, device in devices.items():
            (worker := kept.pool.worker(key, device)).call(Service.forget_inputs)
            worker.announce(False)
    if _kept.setdefault(os.getpid(), kept) is not kept:  # another thread came first
        kept.pool.close()
    _end_at_exit(os.getpid())


def take(purpose: object, pool: WorkerPool[Service]) -> list[Device]:
    """Gives the pool as spares any workers that were kept for an equal purpose, and returns their devices."""
    if not (kept := _kept.pop(os.getpid(), None)):
        return []
    with kept.pool, suppress(Failure):  # one may have died meanwhile, which is no fault of this check's
        if kept.purpose == purpose:
            for key in kept.devices:
                (worker := kept.pool.ready(key)).call(Service.forget_inputs)
                worker.announce(True)
                kept.pool.release(key, to=pool)
            return list(kept.devices.values())
    return []


def end() -> None:
    """A GPU may admit only one process, or need all its memory, so this comes before any other use of a device."""
    if kept := _kept.pop(os.getpid(), None):
        kept.pool.close()


@cache
def _end_at_exit(process: int) -> None:
    """It must come after a worker has started, since the last handler to be registered is the first to run."""
    atexit.register(end)
    Finalize(None, end, exitpriority=0)  # a child of multiprocessing ignores atexit
