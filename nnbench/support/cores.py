"""Which of a processor's cores are the fast ones, and how a choice of cores is written."""

import ctypes
import os
import re
import struct
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import groupby

import psutil

from nnbench.support.errors import shown

Cores = tuple[int, ...]

FAST, ALL = "fast", "all"
_MOST_CORES = 4096
_EACH = "/sys/devices/system/cpu/cpu{}/"
_SPEEDS = {"cpu_capacity": 0.7, "cpufreq/cpuinfo_max_freq": 0.85}
"""By the first of these files that tells cores apart, the slowest kind is little below this share of the fastest."""
_INTELS_LITTLE = "/sys/devices/cpu_atom/cpus"
FILES = (_INTELS_LITTLE, *(_EACH.format("[0-9]*") + name for name in _SPEEDS))
"""Linux describes the cores in the files that match these patterns."""


def parse(text: str) -> Cores:
    """Reads a list such as `0-3,6`. Raises ValueError."""
    cores = set[int]()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part, re.ASCII)
        if not found or not int(found[1]) <= (last := int(found[2] or found[1])) < _MOST_CORES:
            raise ValueError(f"expected {FAST}, {ALL}, or the cores' numbers, such as 0-3,6; got {shown(text)}")
        cores.update(range(int(found[1]), last + 1))
    return tuple(sorted(cores))


def spell(cores: Iterable[int]) -> str:
    runs = ([core for _, core in run] for _, run in groupby(enumerate(cores), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def little_on_linux(cores: Cores, files: Mapping[str, str]) -> Collection[int]:
    """`files` holds the text of each of `FILES`, by its path."""
    with suppress(KeyError, ValueError):
        return parse(files[_INTELS_LITTLE])
    for name, share in _SPEEDS.items():
        with suppress(KeyError, ValueError):
            speeds = {core: int(files[_EACH.format(core) + name]) for core in cores}
            if (slowest := min(speeds.values())) < (fastest := max(speeds.values())):
                return [core for core, speed in speeds.items() if speed == slowest < share * fastest]
    return ()


def little_on_windows() -> Collection[int]:
    if sys.platform == "win32":
        records, size = ctypes.create_string_buffer(32 * _MOST_CORES), ctypes.c_ulong()
        if ctypes.windll.kernel32.GetSystemCpuSetInformation(records, len(records), ctypes.byref(size), None, 0):
            return little_in_cpu_sets(records.raw[: size.value])
    return ()


def little_in_cpu_sets(records: bytes) -> list[int]:
    """Each of Windows' records has a group, a core's number in it, and a class that is highest for the fastest."""
    classes = {core: rank for group, core, rank in struct.iter_unpack("<12xHB3xB13x", records) if not group}
    return [core for core, rank in classes.items() if rank < max(classes.values())]


def usable() -> Cores:
    """It is empty on macOS, where a process cannot choose its cores."""
    if hasattr(os, "sched_getaffinity"):
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(psutil.Process().cpu_affinity()) if sys.platform == "win32" else ()


def keep_to(cores: Cores) -> None:
    """Confines this process, with the threads that libraries have already started."""
    if sys.platform == "linux":
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)
    elif sys.platform == "win32":
        psutil.Process().cpu_affinity(list(cores))
