"""The memory of a GPU on which PyTorch holds arrays, and the way that they get from one process to another."""

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnbench.support.cuda_driver import driver
from nnbench.tensors.array_api import device_of, dtype_of, empty, namespace_on, on_host, to_device
from nnbench.tensors.dtypes import Array, DType
from nnbench.tensors.tensor import Arrays

_LAZY_PEER_ACCESS = 1


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class IpcArray(NamedTuple):
    """It tells another process where an array lies. Where the driver shares no memory, it holds the elements."""

    device: str
    shape: tuple[int, ...]
    dtype: DType
    handle: bytes = b""
    offset: int = 0
    elements: Array | None = None


Shared = dict[str, Array | IpcArray]


def total(device: str) -> int:
    return int(_cuda().mem_get_info(device)[1])


def free(device: str) -> int:
    return int(_cuda().mem_get_info(device)[0])


def release() -> None:
    """Hands back to the driver what no array uses, since a worker may need it."""
    _cuda().empty_cache()


def shared(arrays: Arrays) -> Shared:
    """Returns what to send. The caller keeps the arrays, unchanged, until the other process has `received` them."""
    return {name: _share(each) if device_of(each) else each for name, each in arrays.items()}


def received(arrays: Mapping[str, Array | IpcArray]) -> Arrays:
    """Each is copied, so that nothing that happens in one process afterwards can reach the other's memory."""
    return {name: _copy(each) if isinstance(each, IpcArray) else each for name, each in arrays.items()}


def _share(array: Any) -> IpcArray:
    described = IpcArray(device_of(array), tuple(array.shape), dtype_of(array))
    if array.is_cuda and array.is_contiguous() and (cuda := driver()):
        base, handle, address = ctypes.c_uint64(), _IpcHandle(), ctypes.c_uint64(array.data_ptr())
        with _cuda().device(array.device):
            _cuda().synchronize()
            found = not cuda.cuMemGetAddressRange_v2(ctypes.byref(base), None, address)
            if found and not cuda.cuIpcGetMemHandle(ctypes.byref(handle), base):
                return described._replace(handle=bytes(handle), offset=address.value - base.value)
    return described._replace(elements=on_host(array))


def _copy(array: IpcArray) -> Array:
    if array.elements is not None:
        return to_device(array.elements, array.device)
    copy: Any = empty(array.shape, array.dtype, array.device)
    base, cuda = ctypes.c_uint64(), driver()
    assert cuda
    with _cuda().device(array.device):
        _cuda().synchronize()  # the driver copies on a stream of its own
        handle = _IpcHandle.from_buffer_copy(array.handle)
        if not (code := cuda.cuIpcOpenMemHandle_v2(ctypes.byref(base), handle, _LAZY_PEER_ACCESS)):
            places = ctypes.c_uint64(copy.data_ptr()), ctypes.c_uint64(base.value + array.offset)
            code = cuda.cuMemcpyDtoD_v2(*places, ctypes.c_size_t(copy.nbytes)) or cuda.cuCtxSynchronize()
            cuda.cuIpcCloseMemHandle(base)
    if code:
        raise ConnectionError(f"CUDA's error {code} kept a tensor from being passed between processes")
    result: Array = copy
    return result


def _cuda() -> Any:
    return namespace_on("cuda").cuda
