"""Calls made straight to the loader that pyopencl is linked to. If that cannot be reached, pyopencl makes them."""

import ctypes
from collections.abc import Callable
from functools import partial

import pyopencl as cl

from nnbench.kernels.launch import Launch

_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_uint
ENQUEUE_ARGUMENTS = (_POINTER, _POINTER, _COUNT, _POINTER, _POINTER, _POINTER, _COUNT, _POINTER, _POINTER)
_LOADER = ctypes.CDLL(cl._cl.__file__)
if _ENQUEUE := getattr(_LOADER, "clEnqueueNDRangeKernel", None):
    _ENQUEUE.argtypes = ENQUEUE_ARGUMENTS


def without_event(queue: cl.CommandQueue, kernel: cl.Kernel, launch: Launch) -> Callable[[], object]:
    """Returns a function that enqueues the kernel. pyopencl would make an event for every launch."""
    if not (native := _ENQUEUE):
        return partial(cl.enqueue_nd_range_kernel, queue, kernel, launch.items, launch.local)
    sizes = [size and (ctypes.c_size_t * 3)(*size) for size in (launch.items, launch.local)]
    arguments = queue.int_ptr, kernel.int_ptr, 3, None, *sizes, 0, None, None

    def enqueue() -> None:
        if status := native(*arguments):
            raise RuntimeError(f"clEnqueueNDRangeKernel failed with status {status}")

    return enqueue
