"""What a package needs to add a backend or an op. docs/contributing.md and docs/kernels.md show how."""

from nnbench.backends.base import Backend, Program
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.problems.ops.user_op import UserOp
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unavailable, Unsupported
from nnbench.tensors.tensor import Tensor

__all__ = [
    "Backend",
    "CompileError",
    "Device",
    "Op",
    "Program",
    "Span",
    "Tensor",
    "Unavailable",
    "Unsupported",
    "UserOp",
]
