"""Lets the nnbench processes of one machine see which devices the others are using.

Each leaves an empty file for each open device in a folder that all users share. The file's name says everything.
"""

import hashlib
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from nnbench.support import address
from nnbench.support.device import Device

_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


class _Use(NamedTuple):
    pid: str
    start_time: str
    """When the process began, since its number is used again."""
    chip: str
    backend: str
    place: str
    """Tells a backend's equal chips apart."""


def announce(device: Device, remote: str = "") -> Path:
    """The caller removes the file when it is done."""
    path = _folder() / "_".join([*_use(device, remote), uuid.uuid4().hex[:8]])
    with suppress(OSError):
        path.parent.mkdir()
        path.parent.chmod(0o1777)
    with suppress(OSError):
        path.touch(exist_ok=False)
    return path


def contended(device: Device, remote: str = "") -> bool:
    """On a CPU, any other nnbench that may use the same cores counts, since each computes its references there."""
    own = _use(device, remote)
    with suppress(OSError):
        for path in _folder().iterdir():
            fields = path.name.split("_")[:-1]
            if len(fields) != len(own) or (other := _Use(*fields)).pid == own.pid:
                continue
            if process := _running(other, path):
                same_chip = other.chip == own.chip and (other.backend != own.backend or other.place == own.place)
                if same_chip if device.kind == "gpu" or _elsewhere(remote) else _shares_cores(process):
                    return True
    return False


def _running(use: _Use, path: Path) -> psutil.Process | None:
    with suppress(psutil.Error, ValueError):
        if (
            _start_time(process := psutil.Process(int(use.pid))) == use.start_time
            and process.status() != psutil.STATUS_ZOMBIE
        ):
            return None if process.status() == psutil.STATUS_STOPPED else process
    with suppress(OSError):
        path.unlink()  # its process was killed
    return None


def _shares_cores(other: psutil.Process) -> bool:
    with suppress(psutil.Error, AttributeError):  # macOS has no affinity
        return not set(other.cpu_affinity() or ()).isdisjoint(psutil.Process().cpu_affinity() or ())
    return True


def _elsewhere(remote: str) -> bool:
    return bool(remote) and address.parse(remote).elsewhere


def _use(device: Device, remote: str) -> _Use:
    chip = device.name.partition("/")[0]  # OpenGL adds /PCIe/SSE2
    place = repr([device.index, *map(os.environ.get, _VISIBLE)])
    if _elsewhere(remote):  # a phone's processors share its memory and its heat
        chip, place = remote, ""
    digests = (hashlib.sha256(each.encode()).hexdigest()[:8] for each in (chip, device.backend, place))
    return _Use(str(os.getpid()), _start_time(psutil.Process()), *digests)


def _start_time(process: psutil.Process) -> str:
    return f"{process.create_time():.0f}"


def _folder() -> Path:
    return Path(tempfile.gettempdir(), "nnbench-in-use")
