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
        return 8 if self.format.code_bits == 8 else 4

    def bindings(self, codes: Tensor, width: int, role: str) -> list[Binding]:
        return [
            replace(bind(self.low, 1, f"{role}_codes"), decoding=self, decoded_width=width),
            bind(self.rest, 1, f"{role}_rest"),
        ]


def block_planes(builder: Builder, stored: Tensor, format: BlockFormat) -> BlockPlanes:
    blocks, scales = stored.size // format.block_bytes, format.scales
    size, low_bits = blocks * format.block_size, 8 if format.code_bits == 8 else 4
    builder.require_indexable(stored.name, size)
    high_bits = format.code_bits - low_bits
    bits = size * high_bits, 8 * format.sub_fields * size // format.group_size
    *starts, end = accumulate(
        (ceil_div(x, 32) for x in (*bits, 8 * blocks * len(scales.usual) * scales.type.nbytes)), initial=0
    )

    def low(inputs: Arrays) -> Array:
        return _in_words(format.unpack(inputs[stored.name].reshape(blocks, -1)).codes, low_bits)

    def rest(inputs: Arrays) -> Array:
        data = inputs[stored.name].reshape(blocks, -1)
        (codes, *subs), floats = format.unpack(data), scales.codes(data)
        planes = [_in_words(codes >> low_bits, high_bits)] if high_bits else []
        if format.sub_fields:
            planes.append(_in_words(np.stack([each for each in subs if each is not None], 2), 8))
        floats = np.where(floats == scales.type.blank, 0, floats).astype(f"<u{scales.type.nbytes}")
        return np.concatenate([*planes, _in_words(floats, 8)])

    codes = builder.pack(f"codes of {stored.name}", INT32, size * low_bits // 32, low)
    return BlockPlanes(format, codes, builder.pack(f"scales of {stored.name}", INT32, end, rest), tuple(starts))


def _in_words(fields: Array, bits: int) -> Array:
    """Packs the low `bits` of each byte, with the first in the lowest bits."""
    count = 8 // bits
    grouped = np.ascontiguousarray(fields).view(np.uint8).reshape(-1, count)
    data = np.zeros(4 * ceil_div(len(grouped), 4), np.uint8)
    for place in range(count):
        data[: len(grouped)] |= (grouped[:, place] & (2**bits - 1)) << place * bits
    return data.view("<i4")
