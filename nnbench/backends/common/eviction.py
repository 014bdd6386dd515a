"""Emptying caches for `--cache cold`, by reading more memory than they hold."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from nnbench.support import host
from nnbench.tensors.tensor import Array

_GPU_BYTES = 256 * 2**20
"""No portable query gives a GPU's last cache. This is twice the largest on a graphics card, and five H100s'."""


def eviction_bytes(cpu: bool, machine: host.Machine | None = None) -> int:
    """A board's GPU shares its memory, of which there may be little."""
    machine = machine or host.machine()
    return machine.eviction_bytes if cpu else min(_GPU_BYTES, (machine.memory_bytes or 2**40) // 8 >> 20 << 20)


@cache
def _sweepers() -> tuple[ThreadPoolExecutor, list[Array]]:
    cpus = host.usable_cpus()
    return ThreadPoolExecutor(cpus), np.array_split(np.ones(eviction_bytes(cpu=True) // 8, np.int64), cpus)


def evict_host() -> None:
    """It reads on every core, since each has caches of its own."""
    pool, parts = _sweepers()
    list(pool.map(np.sum, parts))
