"""What an OpenGL ES device's answers mean, whether it is in this machine or another."""

from collections.abc import Callable, Iterable

from nnbench.backends.common import quirks
from nnbench.kernels.language import GLSL_ES
from nnbench.kernels.launch import Limits, Triple
from nnbench.support.device import Device

REPRO = "compute/gles/repro.py.j2"

_INVOCATIONS, _GROUP_COUNT, _GROUP_SIZE, _SHARED_BYTES, _BLOCK_BYTES = 0x90EB, 0x91BE, 0x91BF, 0x8262, 0x90DE
_SM_COUNT = 0x933B  # NV_shader_thread_group


def described(backend: str, found: Iterable[tuple[str, str]]) -> list[Device]:
    """`found` has each device's renderer and version."""
    return [
        Device(backend, index, name, "cpu" if quirks.is_software(name) else "gpu", version)
        for index, (name, version) in enumerate(found)
    ]


def limits_of(device: Device, vendor: str, integer: Callable[[int], int], triple: Callable[[int], Triple]) -> Limits:
    cpu, nvidia = device.kind == "cpu", "NVIDIA" in vendor
    units = integer(_SM_COUNT) if nvidia else 0
    return Limits(
        language=GLSL_ES,
        cpu=cpu,
        group_size=integer(_INVOCATIONS),
        group_shape=triple(_GROUP_SIZE),
        group_counts=triple(_GROUP_COUNT),
        shared_bytes=integer(_SHARED_BYTES),
        buffer_bytes=integer(_BLOCK_BYTES),
        memory_bytes=None,
        units=units or (quirks.mesa_threads() if cpu else quirks.UNKNOWN_GPU_UNITS),
        loop_limit=quirks.loop_limit(device.name),
        nvidia=nvidia,
    )
