"""Buffers as kernels see them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Tensor

if TYPE_CHECKING:
    from nnbench.kernels.builtin.core.compressed import BlockPlanes, GroupScales


@dataclass(frozen=True)
class Binding:
    """A buffer as one kernel sees it: `load_<role>(i)` or `store_<role>(i, value)` moves `width` elements."""

    role: str
    buffer: str
    dtype: DType
    width: int = 1
    zero_point: int = 0
    reads: bool = True
    writes: bool = False
    decoding: "GroupScales | BlockPlanes | None" = None
    """If set, its role is `<name>_codes`, and `load_<name>` gives the floats that the codes stand for."""
    decoded_width: int = 0

    @property
    def loaded_as(self) -> str:
        """It is the C type that a load gives: floats, or integers less the zero point."""
        return f"{self.dtype.kind}{self.width}"

    @property
    def stored_from(self) -> str:
        """It is the C type that a store takes. Narrow integers are stored from floats, in steps of the scale."""
        return self.loaded_as if self.dtype.bits == 32 else f"float{self.width}"


def bind(tensor: Tensor, width: int = 1, role: str = "") -> Binding:
    zero_point, output = tensor.quant.zero_point if tensor.quant else 0, tensor.output
    return Binding(role or tensor.name, tensor.name, tensor.dtype, width, zero_point, not output, output)


def bind_output(tensor: Tensor, width: int = 1, role: str = "") -> Binding:
    """Binds any tensor for writing, as `bind` does an output of the op."""
    return replace(bind(tensor, width, role), reads=False, writes=True)
