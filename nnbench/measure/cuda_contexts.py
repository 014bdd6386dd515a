"""CUDA contexts that do no work of their own, and serve to keep an NVIDIA GPU in one state while it is timed."""

import ctypes
from functools import cache

from nnbench.support.cuda_driver import driver

_STACK_LIMIT = 0
"""CU_LIMIT_STACK_SIZE. The stacks are half of a context's memory."""
_WORDS = 1024


@cache
def keep_awake(bus: str) -> None:
    """Opens a context that holds the GPU at its working clock.

    Under a graphics API alone, short kernels are too light a load, and an H100 falls to a sixth of that clock.
    """
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if (cuda := driver()) and not cuda.cuDeviceGetByPCIBusId(ctypes.byref(device), bus.encode()):
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def switch_context() -> None:
    """Has the current context's GPU run something in another context, if it allows a second.

    After some work, such as cuDNN's trial of its algorithms, an H100 takes longer over every launch until it has done
    that. A row's time would otherwise depend on the case before, and on whether another backend ran between them.
    """
    device = ctypes.c_int()
    if (cuda := driver()) and not cuda.cuCtxGetDevice(ctypes.byref(device)) and (spare := _spare(cuda, device.value)):
        context, memory = spare
        if not cuda.cuCtxPushCurrent_v2(context):
            cuda.cuMemsetD32_v2(memory, 0, ctypes.c_size_t(_WORDS))
            cuda.cuCtxSynchronize()
            cuda.cuCtxPopCurrent_v2(None)


@cache
def _spare(cuda: ctypes.CDLL, device: int) -> tuple[ctypes.c_void_p, ctypes.c_uint64] | None:
    context, memory = ctypes.c_void_p(), ctypes.c_uint64()
    if cuda.cuCtxCreate_v2(ctypes.byref(context), 0, device):
        return None
    cuda.cuCtxSetLimit(_STACK_LIMIT, ctypes.c_size_t(0))
    failed = cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4 * _WORDS))
    cuda.cuCtxPopCurrent_v2(None)
    if failed:
        cuda.cuCtxDestroy_v2(context)
        return None
    return context, memory
