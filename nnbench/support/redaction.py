"""Keeps the values of the user's variables, which may be secrets, out of everything that nnbench writes."""

import hashlib
import re
import shlex
from functools import cache

_DRIVER_VARIABLE = re.compile(
    r"(VK|POCL|OCL|PYOPENCL|CLVK|RUSTICL|MESA|GALLIUM|LP|RADV|ACO|ANV|EGL|__EGL|__GL|WGPU|CUDA|CUBLAS|CUDNN|NVIDIA_TF32"
    r"|HIP|ROCR|HSA|MIOPEN|ONEDNN|DNNL|MKL|OMP|KMP|OPENBLAS|ATEN|TRITON|QEMU)_\w+"
    r"|(DY)?LD_(LIBRARY_PATH|PRELOAD)|PYTHONPATH|PATH"
)
_SECRET_WORD = re.compile(r"KEY|TOKEN|SECRET|PASSW|PWD|CRED|AUTH|LICEN[CS]E|COOKIE|URL|PROXY")


@cache
def redacted(assignment: str) -> str:
    """A driver's `NAME=VALUE` as it is, and any other with a digest for its value, so that a change still shows."""
    name, _, value = assignment.partition("=")
    if _DRIVER_VARIABLE.fullmatch(name) and not _SECRET_WORD.search(name):
        return assignment
    # It is slow and short on purpose: guesses at the value cost time, and many fit.
    digest = hashlib.scrypt(value.encode(errors="surrogateescape"), salt=name.encode(), n=2**14, r=8, p=1, dklen=4)
    return f"{name}=#{digest.hex()}"


def for_shell(assignment: str) -> str:
    """The assignment as a word of a command. A value that may be secret comes from the reader's own variable."""
    name = assignment.partition("=")[0]
    return shlex.quote(assignment) if redacted(assignment) == assignment else f'"{name}=${name}"'
