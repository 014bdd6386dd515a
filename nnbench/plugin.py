"""What a package needs to add a backend. docs/extending.md shows how."""

from nnbench.backends.base import Backend, Program
from nnbench.device import Device
from nnbench.errors import CompileError, Unavailable, Unsupported
from nnbench.measure.sampling import Span
from nnbench.ops import Op
from nnbench.ops.tensor import Tensor

__all__ = ["Backend", "CompileError", "Device", "Op", "Program", "Span", "Tensor", "Unavailable", "Unsupported"]
