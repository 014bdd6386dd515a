"""What the host machine has: processors, memory and caches."""

import ctypes
import glob
import math
import os
import platform
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from nnbench.support import cores
from nnbench.support.cores import Cores
from nnbench.support.errors import InputError, Unsupported

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OWN_THREADS, _STATE_BYTES = "/proc/self/task", 64
_PR_SET_PDEATHSIG = 1
_SETTLE_POLLS, _POLL_SECONDS = 60, 0.005
_LEAST_EVICTION = 64 * 2**20


class Machine(NamedTuple):
    """This one, or a remote device."""

    name: str
    platform: str
    cpu: str
    cpus: int
    memory_bytes: int | None
    cache_bytes: int
    emulated: bool = False
    cores: Cores = ()
    """It has the numbers of those that may be used, where the system lets a process choose."""
    little: Collection[int] = ()

    def cores_for(self, wanted: str, threads: int | None = None) -> Cores:
        """`wanted` is the option. More `threads` than there are fast cores get the little ones too."""
        if wanted == cores.FAST:
            fast = tuple(core for core in self.cores if core not in self.little)
            return fast if len(fast) >= (threads or 1) else self.cores
        if not {*(named := self.cores if wanted == cores.ALL else cores.parse(wanted))} <= {*self.cores}:
            fix = f"choose among {cores.spell(self.cores)}" if self.cores else "its system allows no choice"
            raise InputError(f"cores: {self.name} cannot use {wanted}; {fix}")
        return named

    def threads_for(self, wanted: str) -> int:
        """Returns the default number of threads for that choice of cores."""
        unnumbered = self.cpus - len(self.little) * (wanted == cores.FAST)
        return min(self.cpus, len(self.cores_for(wanted)) or unnumbered)

    @property
    def eviction_bytes(self) -> int:
        """Reading this many empties the processor's caches."""
        return max(_LEAST_EVICTION, -(-2 * self.cache_bytes // 2**20) * 2**20)


def machine() -> Machine:
    return _hardware()._replace(name=socket.gethostname(), cpus=usable_cpus(), cores=cores.usable())


@cache
def _hardware() -> Machine:
    memory = int(psutil.virtual_memory().total)
    return Machine("", platform.platform(), cpu_name(), 0, memory, cache_bytes(), little=_little_cores())


def _little_cores() -> Collection[int]:
    """Apple's come first, and a thread that is busy leaves them by itself."""
    files = {path: "".join(_words(Path(path))) for pattern in cores.FILES for path in glob.glob(pattern)}
    apples = range(int(_sysctl("hw.perflevel1.logicalcpu") or 0))
    return cores.little_on_linux(cores.usable(), files) or cores.little_on_windows() or apples


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []


def on_every_core(work: Callable[[_Part], _Result], parts: Sequence[_Part], most: int | None = None) -> list[_Result]:
    """For NumPy's work on the parts of a large array, or on at `most` so many at once."""
    if len(parts) <= 1:
        return list(map(work, parts))
    with ThreadPoolExecutor(most or usable_cpus()) as pool:
        return list(pool.map(work, parts))


def usable_cpus() -> int:
    """Processors this process may use: its affinity, capped by a container's quota."""
    count = len(cores.usable()) or os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        quota = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            count = min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return count


def _cgroups(controller: str) -> list[Path]:
    """This process's group and those above it, under either version. A container sees its own as the root."""
    folders = [_CGROUP, _CGROUP / controller]
    for line in _words(_OWN_CGROUPS):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own, root = Path(path.lstrip("/")), _CGROUP / controller if controllers else _CGROUP
            folders += [root / each for each in (own, *own.parents)]
    return list(dict.fromkeys(folders))


@cache
def _sysctl(name: str) -> str:
    """Returns nothing anywhere but on macOS."""
    if platform.system() != "Darwin":
        return ""
    return subprocess.run(["sysctl", "-n", name], capture_output=True, text=True, check=False).stdout.strip()


def _cpu_fact(key: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(key):
                return line.partition(":")[2].strip()
    return ""


def cpu_name() -> str:
    return _cpu_fact("model name") or _sysctl("machdep.cpu.brand_string") or platform.processor() or platform.machine()


def cpu_flags() -> str:
    return _cpu_fact("flags") or _cpu_fact("Features")


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, even if it is stuck."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def available_memory() -> int:
    """Bytes that can be allocated without swapping, capped by a container's limit."""
    available = int(psutil.virtual_memory().available)
    files = (folder / name for folder in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    return min([available, *(int(word) for file in files for word in _words(file) if word.isdigit())])


def listed_bytes(listing: str, key: str) -> int | None:
    """Reads a size from a file such as /proc/meminfo."""
    found = re.search(rf"^{key}:\s*(\d{{1,15}}) kB", listing, re.MULTILINE)
    return int(found[1]) * 1024 if found else None


def spare_memory() -> int:
    """Bytes that may go to keeping what could also be computed again."""
    return available_memory() // 8


def require_memory(needed: int, purpose: str) -> None:
    if needed > (available := available_memory()):
        raise Unsupported(f"{purpose} needs {size_text(needed)} of host memory; {size_text(available)} is free")


def cache_bytes() -> int:
    """The sum of all distinct processor caches, or 0 where the system does not say."""
    caches = (
        (index.name, "".join(_words(index / "shared_cpu_list")), "".join(_words(index / "size")))
        for index in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*")
    )
    return total_cache(caches) or _mac_cache_bytes()


def total_cache(caches: Iterable[tuple[str, str, str]]) -> int:
    """Each is a level, the processors that share it, and a size such as 512K, as Linux lists them for every core."""
    sizes = {(level, sharers): size.rstrip("K") for level, sharers, size in caches}
    return sum(int(size) * 1024 for size in sizes.values() if size.isdecimal() and len(size) < 8)


def _mac_cache_bytes() -> int:
    """Apple's processors have clusters of each kind of core, and each cluster has a second-level cache."""

    def number(name: str) -> int:
        return int(text) if (text := _sysctl(f"hw.{name}")).isdigit() else 0

    levels = (f"perflevel{level}." for level in range(number("nperflevels")))
    clusters = {each: number(each + "physicalcpu") // max(1, number(each + "cpusperl2")) for each in levels}
    second = sum(count * number(each + "l2cachesize") for each, count in clusters.items())
    return (second or number("l2cachesize") * number("physicalcpu")) + number("l3cachesize")


def settle() -> None:
    """Wait until this process's other threads are idle.

    BLAS and OpenMP threads spin for up to a tenth of a second after their work, on cores that whatever is timed
    next will need.
    """
    for _ in range(_SETTLE_POLLS):
        if _running_threads() == 1:
            return
        used = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - used < _POLL_SECONDS / 10:
            return


def _running_threads() -> int:
    """Counts this process's running threads, the caller included. Only Linux tells, and elsewhere it is 0."""
    running = 0
    for thread in os.listdir(_OWN_THREADS) if os.path.isdir(_OWN_THREADS) else ():
        with suppress(OSError), open(f"{_OWN_THREADS}/{thread}/stat", "rb", buffering=0) as facts:
            running += facts.read(_STATE_BYTES).rpartition(b") ")[2].startswith(b"R")
    return running


def size_text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
