"""What NVIDIA's chips have, whichever API reaches them."""

from nnbench.kernels.launch import MatrixCores
from nnbench.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8

HOPPER = 9
FIRST_WITH_DP4A = (6, 1)


def matrix_cores(major: int, shared_bytes: int) -> MatrixCores | None:
    """They are used from Ampere on, which brought both the shape of `mma` and the kernel's background copies."""
    if major < 8:
        return None
    return MatrixCores(16, 16, 16, 32, shared_bytes, major == HOPPER, (FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8))
