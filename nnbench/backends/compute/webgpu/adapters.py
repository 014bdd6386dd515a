"""wgpu's adapters, and their limits."""

from functools import cache
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import extras

from nnbench.backends.common import quirks
from nnbench.kernels.language import WGSL
from nnbench.kernels.launch import Limits
from nnbench.support.device import Device

_MOST_BYTES = 2**31 - 4
"""wgpu indexes a binding with 31 bits."""


@cache
def adapters() -> list[Any]:
    """It leaves out those of OpenGL, which would list each GPU a second time."""
    extras.set_instance_extras(backends=["Primary"])
    return list(wgpu.gpu.enumerate_adapters_sync())


def described(backend: str, index: int, adapter: Any) -> Device:
    info = adapter.info
    driver = f"wgpu {wgpu.__version__}, {info['backend_type']} {info['description']}".rstrip()
    return Device(backend, index, info["device"], "cpu" if info["adapter_type"] == "CPU" else "gpu", driver)


def limits_of(adapter: Any, cpu: bool) -> Limits:
    native = adapter.limits
    x, y, z = (native[f"max-compute-workgroup-size-{axis}"] for axis in "xyz")
    return Limits(
        language=WGSL,
        cpu=cpu,
        group_size=native["max-compute-invocations-per-workgroup"],
        group_shape=(x, y, z),
        group_counts=(native["max-compute-workgroups-per-dimension"],) * 3,
        shared_bytes=native["max-compute-workgroup-storage-size"],
        buffer_bytes=min(native["max-storage-buffer-binding-size"], native["max-buffer-size"], _MOST_BYTES),
        memory_bytes=None,
        units=quirks.mesa_threads() if cpu else quirks.UNKNOWN_GPU_UNITS,
        loop_limit=quirks.loop_limit(adapter.info["device"]),
        buffer_count=native["max-storage-buffers-per-shader-stage"] - 1,  # one keeps the dispatches in order
    )
