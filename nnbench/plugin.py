"""What a package needs to add a backend or an op. docs/extending.md and docs/own-ops.md show how."""

from nnbench.backends.base import Backend, Program
from nnbench.device import Device
from nnbench.errors import CompileError, Unavailable, Unsupported
from nnbench.measure.sampling import Span
from nnbench.ops import Op
from nnbench.ops.tensor import Tensor
from nnbench.ops.user_op import UserOp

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
