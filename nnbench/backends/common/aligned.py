"""Host memory for a library to compute on, whose alignment does not depend on what was allocated before."""

import numpy as np

from nnbench.tensors.tensor import Array

_PAGE_BYTES = 4096


def aligned_bytes(nbytes: int) -> Array:
    """Zeros that start on a page.

    NumPy aligns an array only to 16 bytes. Vectors that straddle cache lines can double the time of an addition,
    and an output that lies slightly further into its page than the input adds a third.
    """
    memory = np.zeros(nbytes + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _PAGE_BYTES
    return memory[start : start + nbytes]
