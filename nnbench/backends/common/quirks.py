"""What drivers do that their APIs do not reveal."""

import os
import shutil
from dataclasses import replace

from nnbench.kernels.launch import Launch
from nnbench.kernels.sizes import round_up
from nnbench.problems.ops import Deconv, Op
from nnbench.problems.ops.conv import Convolution

UNKNOWN_GPU_UNITS = 16
"""Multiprocessors to assume where a driver does not say."""
OPENCL_THREAD_VARIABLES = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "DPCPP_CPU_NUM_CUS")
MESA_THREAD_VARIABLE = "LP_NUM_THREADS"
_POCL_LONG_AXIS = 65_535


def pin_pocl_threads(threads: int) -> None:
    """PoCL's threads sleep between launches, and may then share one core for a whole round, at half the speed.

    It can pin them only to the first processors, so that is asked for only when those are all that may be used.
    """
    if hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == set(range(threads)):
        os.environ.setdefault("POCL_AFFINITY", "1")


def least_grid(launch: Launch) -> Launch:
    """Keeps the fewest work groups for which a driver compiles the same code. PoCL has a version for long axes."""
    if not launch.local:
        return launch
    x, y, z = (
        min(items, round_up(_POCL_LONG_AXIS, local)) if items >= _POCL_LONG_AXIS else local
        for items, local in zip(launch.items, launch.local, strict=True)
    )
    return replace(launch, items=(x, y, z))


def mesa_threads() -> int:
    return int(os.environ.get(MESA_THREAD_VARIABLE, 1))


def is_software(device_name: str) -> bool:
    return any(word in device_name.lower() for word in ("llvmpipe", "softpipe", "swiftshader", "basic render"))


def lacks_linker(opencl_driver: str) -> bool:
    """PoCL 3, which is what pip has, aborts the process at its first launch if it finds no linker."""
    return opencl_driver.startswith("Portable Computing Language 3.") and not shutil.which("ld")


def loop_limit(device_name: str) -> int | None:
    """llvmpipe, which also runs lavapipe's shaders, ends a shader's loops after this many iterations in all."""
    return 65_535 if "llvmpipe" in device_name else None


def cudnn_may_transform(op: Op) -> bool:
    """cuDNN does not say what it chose; these are the cases for which it has FFT and Winograd."""
    if not isinstance(op, Convolution | Deconv):
        return False
    return max(*op.stride, *op.dilation) == 1 < max(op.kernel) and op.channels > getattr(op, "groups", op.channels)
