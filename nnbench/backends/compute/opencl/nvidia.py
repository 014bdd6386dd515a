"""What NVIDIA's OpenCL offers beyond the standard."""

import re

import pyopencl as cl

from nnbench.backends.common import nvidia
from nnbench.kernels.launch import WGMMA_PREFIX, MatrixCores

_VENDOR = 0x10DE
_HOPPER_SHARED_BYTES = 227 * 1024
"""The driver reports 48 KiB, and grants a kernel all that the chip has."""


def is_own_driver(device: cl.Device) -> bool:
    return device.vendor_id == _VENDOR and "cl_nv_compiler_options" in device.extensions


def matrix_cores(device: cl.Device) -> MatrixCores | None:
    if not is_own_driver(device):
        return None
    major = device.compute_capability_major_nv
    return nvidia.matrix_cores(major, _HOPPER_SHARED_BYTES if major == nvidia.HOPPER else device.local_mem_size)


def has_dp4a(device: cl.Device) -> bool:
    return (device.compute_capability_major_nv, device.compute_capability_minor_nv) >= nvidia.FIRST_WITH_DP4A


def for_hopper(ptx: bytes) -> bytes:
    """A program's binary is its PTX, for a target that is portable and so lacks `wgmma`."""
    return re.sub(rb"(?m)^\.target sm_90\b", b".target sm_90a", ptx).replace(WGMMA_PREFIX.encode(), b"")
