"""Reads the files in which Linux shows a chip's sensors."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from nnbench.measure.meters.base import ReadFiles

_NOT_THE_CHIP = re.compile(r"lmh|dcvs|limit|bcl|fan|trip", re.I)
"""Phones also list limits, trip points, voltages and the battery's charge as thermal zones."""
_MOST_SENSORS = 60


def numbers(texts: Iterable[str], base: int = 10) -> list[int]:
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(int(text[:16], base))
    return found


def thermal(read: ReadFiles, folders: str, wanted: re.Pattern[str], name: str) -> list[int]:
    """Reads the file of that name in each of those thermal folders whose type is wanted."""
    return numbers(read(*_paths(read, folders, wanted, name)).values())


@cache
def _paths(read: ReadFiles, folders: str, wanted: re.Pattern[str], name: str) -> list[str]:
    types = read(f"/sys/class/thermal/{folders}/type")
    kept = (path for path, kind in types.items() if wanted.search(kind) and not _NOT_THE_CHIP.search(kind))
    return [path.removesuffix("type") + name for path in kept][:_MOST_SENSORS]
