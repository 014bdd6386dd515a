"""Lays quantised weights out so that one load has the same word of several neighbouring lines.

Each line is a row of words: its codes' low bits, their high bits, its sub-blocks' integers, and its floats. Lines are
interleaved word by word, in panels. A kernel then decodes several lines as one vector. See `code_panels.j2`.
"""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nnbench.kernels.builtin.core import Binding, Builder
from nnbench.kernels.builtin.core.compressed import BlockPlanes, GroupScales, in_words, plane_bits
from nnbench.kernels.builtin.gemm.product import Operand, Product
from nnbench.kernels.sizes import ceil_div, round_up
from nnbench.tensors.block_format import HALF, ScaleType
from nnbench.tensors.dtypes import FLOAT16, INT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

PANEL, OCTET = 32, 8
"""A panel has the first number of lines, and a kernel decodes the second number of each line's weights at once."""


class FieldLayout(NamedTuple):
    """From the word `start` of a line on, there is a field every so many `bits`, and so many `octets` share each."""

    name: str
    start: int
    bits: int
    octets: int = 1


@dataclass(frozen=True)
class CodePanels:
    tensor: Tensor
    lines: int
    """Each matrix has this many, which fill whole panels."""
    starts: tuple[int, ...]
    """In a line, its planes start at these words, and the last is its end."""
    code_bits: int
    offset: int | None
    """A code stands for itself less this. With none, it is a float of four bits."""
    group: int
    sub_fields: int
    float_type: ScaleType | None
    """With none, a float is the top `float_bits` of a float32."""
    float_bits: int
    float_span: int
    """This many weights share their floats, of which there are two with a minimum, and else one."""

    @property
    def octets(self) -> int:
        return self.starts[1] // (2 if self.code_bits == 8 else 1)

    @property
    def words(self) -> list[FieldLayout]:
        """They are what an octet needs. Codes of eight bits take a second, `later` word."""
        (low, high, subs, floats, _), whole_bytes = self.starts, self.code_bits == 8
        fields = (
            FieldLayout("low", low, 64 if whole_bytes else 32),
            FieldLayout("later", low + 1, 64 * whole_bytes),
            FieldLayout("high", high, OCTET * (self.code_bits % 4)),
            FieldLayout("subs", subs, 8 * self.sub_fields, self.group // OCTET),
            FieldLayout("floats", floats, self.float_bits * max(1, self.sub_fields), self.float_span // OCTET),
        )
        return [each for each in fields if each.bits]

    def binding(self, width: int) -> Binding:
        return Binding("words", self.tensor.name, INT32, width)


def suit(product: Product) -> bool:
    b = product.b
    return bool(b.scales) and not b.tensor.dtype.is_float and b.run % OCTET == 0


def described(product: Product) -> CodePanels:
    """It adds nothing to the plan."""
    b, scales, k = product.b, product.b.scales, product.k
    if isinstance(scales, BlockPlanes):
        format, type = scales.format, scales.format.scales.type
        span = format.block_size if format.sub_fields else format.group_size
        facts = format.code_bits, format.offset, format.group_size, format.sub_fields, type, 8 * type.nbytes, span
        words = [ceil_div(bits, 32) for bits in plane_bits(format, k)]
    else:
        assert scales
        bits, dtype = b.tensor.dtype.bits, scales.tensor.dtype
        facts = bits, 2 ** (bits - 1), scales.group, 0, HALF if dtype == FLOAT16 else None, dtype.bits, scales.group  # type: ignore[assignment]
        words = [k * bits // 32, 0, 0, ceil_div(k // scales.group * dtype.bits, 32)]
    lines = round_up(b.size, PANEL)
    tensor = Tensor(f"panels of {b.tensor.name}", (product.b_matrices * lines * sum(words),), INT32)
    return CodePanels(tensor, lines, tuple(accumulate(words, initial=0)), *facts)


def packed(builder: Builder, product: Product) -> CodePanels:
    panels, b = described(product), product.b

    def make(inputs: Arrays) -> Array:
        planes = [each.reshape(product.b_matrices, b.size, -1) for each in _planes(b, inputs)]
        lines = np.zeros((product.b_matrices, panels.lines, panels.starts[-1]), np.int32)
        np.concatenate(planes, axis=2, out=lines[:, : b.size])
        return np.ascontiguousarray(lines.reshape(-1, PANEL, lines.shape[2]).swapaxes(1, 2))

    return replace(panels, tensor=builder.pack(panels.tensor.name, INT32, panels.tensor.size, make))


def _planes(b: Operand, inputs: Arrays) -> list[Array]:
    """Each has a row of words for each line. Plain integers are raised so that they have no sign."""
    stored, scales = inputs[b.tensor.name], b.scales
    rows = stored.reshape(-1, stored.shape[-1])
    if isinstance(scales, BlockPlanes):
        return scales.planes(rows)
    assert isinstance(scales, GroupScales)
    raised = rows.astype(np.int8).view(np.uint8) - np.uint8(b.tensor.dtype.limits[0] % 256)
    return [in_words(raised, b.tensor.dtype.bits), in_words(inputs[scales.tensor.name].reshape(len(rows), -1), 8)]
