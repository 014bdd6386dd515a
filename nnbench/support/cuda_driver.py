"""NVIDIA's driver, for the few calls that no library has."""

import ctypes
import sys
from contextlib import suppress
from functools import cache


@cache
def driver() -> ctypes.CDLL | None:
    with suppress(OSError):
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return None if cuda.cuInit(0) else cuda
    return None
