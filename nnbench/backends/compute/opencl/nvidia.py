"""What NVIDIA's OpenCL offers beyond the standard."""

import re

import pyopencl as cl

from nnbench.kernels.core.launch import WGMMA_PREFIX, MatrixCores
from nnbench.ops.dtypes import BFLOAT16, FLOAT16, INT8, UINT8

_VENDOR = 0x10DE
_HOPPER_SHARED_BYTES = 227 * 1024
"""The driver reports 48 KiB, and grants a kernel all that the chip has."""


def is_own_driver(device: cl.Device) -> bool:
    return device.vendor_id == _VENDOR and "cl_nv_compiler_options" in device.extensions


def matrix_cores(device: cl.Device) -> MatrixCores | None:
    """From Ampere on, which brought both the shape of `mma` and the background copies that the kernel uses."""
    if not is_own_driver(device) or device.compute_capability_major_nv < 8:
        return None
    hopper = device.compute_capability_major_nv == 9
    shared_bytes = _HOPPER_SHARED_BYTES if hopper else device.local_mem_size
    return MatrixCores(16, 16, 16, 32, shared_bytes, hopper, (FLOAT16, BFLOAT16, INT8, UINT8))


def for_hopper(ptx: bytes) -> bytes:
    """A program's binary is its PTX, for a target that is portable and so lacks `wgmma`."""
    return re.sub(rb"(?m)^\.target sm_90\b", b".target sm_90a", ptx).replace(WGMMA_PREFIX.encode(), b"")
