"""What an OpenCL device's answers mean, whether it is in this machine or another."""

from collections.abc import Sequence

import pyopencl as cl

from nnbench.backends.common import quirks
from nnbench.backends.compute.opencl import nvidia
from nnbench.kernels.language import OPENCL_C
from nnbench.kernels.launch import Launch, Limits
from nnbench.support.device import Device, Kind
from nnbench.support.errors import CompileError


def kind(native: cl.Device) -> Kind:
    if native.type & cl.device_type.CPU or quirks.is_software(native.name):
        return "cpu"
    return "gpu" if native.type & cl.device_type.GPU else "other"


def described(backend: str, natives: Sequence[cl.Device]) -> list[Device]:
    return [
        Device(backend, index, each.name.strip(), kind(each), f"{each.platform.name} {each.driver_version}")
        for index, each in enumerate(natives)
    ]


def limits_of(native: cl.Device, cpu: bool) -> Limits:
    x, y, z = native.max_work_item_sizes[:3]
    return Limits(
        language=OPENCL_C,
        cpu=cpu,
        group_size=native.max_work_group_size,
        group_shape=(x, y, z),
        group_counts=(2**31 - 1,) * 3,
        shared_bytes=native.local_mem_size,
        buffer_bytes=native.max_mem_alloc_size,
        memory_bytes=native.global_mem_size,
        units=native.max_compute_units,
        lanes=min(16, max(4, native.native_vector_width_float)) if cpu else 4,
        nvidia=nvidia.is_own_driver(native),
        matrix_cores=nvidia.matrix_cores(native),
        packed_dot=_has_packed_dot(native),
    )


def _has_packed_dot(native: cl.Device) -> bool:
    if nvidia.is_own_driver(native):
        return nvidia.has_dp4a(native)
    return bool({"cl_khr_integer_dot_product", "cl_arm_integer_dot_product_int8"} & set(native.extensions.split()))


def largest_group(reported: int, limits: Limits) -> int:
    """NVIDIA's driver says 256 of every kernel, and runs larger groups all the same."""
    return limits.group_size if limits.nvidia else reported


def require_entry(launch: Launch, kernel_names: str) -> None:
    if launch.entry not in (entries := kernel_names.split(";")):
        raise CompileError(f"error: the source has no kernel named {launch.entry}; it has: {', '.join(entries)}")


def require_arguments(launch: Launch, count: int) -> None:
    if count != len(launch.buffers) + (launch.step is not None):
        raise CompileError(f"error: {launch.entry} takes {count} arguments, but is given {', '.join(launch.buffers)}")
