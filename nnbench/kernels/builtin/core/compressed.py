"""Operands that are stored as codes with scales, and that kernels load as floats. See `compressed.j2`."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from nnbench.kernels.builtin.core.binding import Binding, bind
from nnbench.kernels.builtin.core.builder import Builder
from nnbench.kernels.sizes import ceil_div
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Array, Arrays, Tensor


@dataclass(frozen=True)
class GroupScales:
    """Each run of `group` integers or float8 values is multiplied by one element of `tensor`."""

    tensor: Tensor
    group: int
    matrix: tuple[int, int] | None = None
    """If set, the codes are matrices of this shape, in which `group` neighbouring rows share their scales too."""

    def bindings(self, codes: Tensor, width: int, role: str) -> list[Binding]:
        """No vector may span two groups."""
        offset = (sum(codes.bounds) + 1) // 2 if codes.bounds else 0
        own = Binding(f"{role}_codes", codes.name, codes.dtype, width, offset, decoding=self, decoded_width=width)
        return [own, bind(self.tensor, 1, f"{role}_scales")]


@dataclass(frozen=True)
class BlockPlanes:
    """Weights of a block format, whose fields the host has sorted into planes of words, each in the weights' order.

    GGUF's own blocks are not aligned. The planes are as large, but that a sub-block's six-bit fields take eight.
    """

    format: BlockFormat
    low: Tensor
    """It has the low four bits of each code, or all eight."""
    rest: Tensor
    starts: tuple[int, ...]
    """In `rest`, the codes' high bits, the sub-blocks' integers and the blocks' floats start at these words."""

    @property
    def low_bits(self) -> int:
        return _low_bits(self.format)

    def planes(self, rows: Array) -> list[Array]:
        return _planes(self.format, rows)

    def bindings(self, codes: Tensor, width: int, role: str) -> list[Binding]:
        return [
            replace(bind(self.low, 1, f"{role}_codes"), decoding=self, decoded_width=width),
            bind(self.rest, 1, f"{role}_rest"),
        ]


def _low_bits(format: BlockFormat) -> int:
    return 8 if format.code_bits == 8 else 4


def plane_bits(format: BlockFormat, weights: int) -> list[int]:
    """Returns the size of each of the four planes for so many weights."""
    floats = weights // format.block_size * len(format.scales.usual) * format.scales.type.nbytes
    subs, low = format.sub_fields * weights // format.group_size, _low_bits(format)
    return [weights * low, weights * (format.code_bits - low), 8 * subs, 8 * floats]


def block_planes(builder: Builder, stored: Tensor, format: BlockFormat) -> BlockPlanes:
    builder.require_indexable(stored.name, size := stored.size // format.block_bytes * format.block_size)
    low_words, *others = (ceil_div(each, 32) for each in plane_bits(format, size))
    *starts, end = accumulate(others, initial=0)

    def planes(inputs: Arrays) -> list[Array]:
        return _planes(format, inputs[stored.name].reshape(1, -1))

    codes = builder.pack(f"codes of {stored.name}", INT32, low_words, lambda inputs: planes(inputs)[0])
    rest = builder.pack(f"scales of {stored.name}", INT32, end, lambda inputs: np.hstack(planes(inputs)[1:]))
    return BlockPlanes(format, codes, rest, tuple(starts))


def _planes(format: BlockFormat, rows: Array) -> list[Array]:
    """Given rows of whole blocks, it returns the planes that the format has, each with a row of words for each."""
    blocks, low, scales = rows.reshape(-1, format.block_bytes), _low_bits(format), format.scales
    (codes, *subs), floats = format.unpack(blocks), scales.codes(blocks)
    fields = [(codes, low), *[(codes >> low, format.code_bits - low)] * (format.code_bits > low)]
    if format.sub_fields:
        fields.append((np.stack([each for each in subs if each is not None], 2), 8))
    fields.append((np.where(floats == scales.type.blank, 0, floats).astype(f"<u{scales.type.nbytes}"), 8))
    return [in_words(each.reshape(len(rows), -1), bits) for each, bits in fields]


def in_words(rows: Array, bits: int) -> Array:
    """Packs the low `bits` of each byte, with the first in the lowest bits. Zeros fill up a row's last word."""
    count = 8 // bits
    grouped = np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1, count)
    data = np.zeros((len(rows), 4 * ceil_div(grouped.shape[1], 4)), np.uint8)
    for place in range(count):
        data[:, : grouped.shape[1]] |= (grouped[..., place] & (2**bits - 1)) << place * bits
    return data.view("<i4")
