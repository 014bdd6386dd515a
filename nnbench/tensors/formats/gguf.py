"""The formats in which GGUF files store their weights."""

from nnbench.tensors.array_api import as_bits, namespace
from nnbench.tensors.block_format import (
    HALF,
    HALVED_E8M0,
    HALVED_UE4M3,
    BlockCodes,
    BlockFormat,
    ScaleField,
    bit_fields,
)
from nnbench.tensors.dtypes import Array


def _six_bit_fields(blocks: Array) -> list[Array]:
    """Twelve bytes hold eight scales and eight minimums. The last four of each borrow the top bits of the first."""
    firsts, lows = (blocks[:, 4:8], blocks[:, 8:12]), (blocks[:, 12:16] & 15, blocks[:, 12:16] >> 4)
    halves = ([first & 63, first >> 6 << 4 | low] for first, low in zip(firsts, lows, strict=True))
    return [as_bits(namespace(blocks).concat(each, axis=1)) for each in halves]


def _q4_k(blocks: Array) -> BlockCodes:
    return BlockCodes(bit_fields(blocks[:, 16:], 4, 32), *_six_bit_fields(blocks))


def _q5_k(blocks: Array) -> BlockCodes:
    codes = bit_fields(blocks[:, 48:], 4, 32) | bit_fields(blocks[:, 16:48], 1, 32) << 4
    return BlockCodes(codes, *_six_bit_fields(blocks))


def _q6_k(blocks: Array) -> BlockCodes:
    codes = bit_fields(blocks[:, :128], 4, 64) | bit_fields(blocks[:, 128:192], 2, 32) << 4
    return BlockCodes(codes, as_bits(blocks[:, 192:208]))


Q4_0 = BlockFormat("q4_0", 32, 18, 4, 8, ScaleField(0, HALF, (0.2,)), lambda x: BlockCodes(bit_fields(x[:, 2:], 4, 16)))
Q8_0 = BlockFormat("q8_0", 32, 34, 8, 128, ScaleField(0, HALF, (0.012,)), lambda x: BlockCodes(x[:, 2:] ^ 128))
Q4_K = BlockFormat("q4_k", 256, 144, 4, 0, ScaleField(0, HALF, (0.0033, 0.025)), _q4_k)
Q5_K = BlockFormat("q5_k", 256, 176, 5, 0, ScaleField(0, HALF, (0.0016, 0.025)), _q5_k)
Q6_K = BlockFormat("q6_k", 256, 210, 6, 32, ScaleField(208, HALF, (0.00065,)), _q6_k)
MXFP4 = BlockFormat(
    "mxfp4", 32, 17, 4, None, ScaleField(0, HALVED_E8M0, (0.11,)), lambda x: BlockCodes(bit_fields(x[:, 1:], 4, 16))
)
NVFP4 = BlockFormat(
    "nvfp4", 64, 36, 4, None, ScaleField(0, HALVED_UE4M3, (0.14,) * 4), lambda x: BlockCodes(bit_fields(x[:, 4:], 4, 8))
)
