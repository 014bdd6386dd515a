"""Hopper's copy engine fetches whole tiles, from a matrix that a tensor map describes to it."""

from dataclasses import dataclass

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.builtin.gemm.chunks import ChunkedOperand
from nnbench.kernels.builtin.gemm.product import Product
from nnbench.kernels.builtin.gemm.tiling import Tiling
from nnbench.kernels.sizes import ceil_div
from nnbench.tensors.dtypes import INT32

BARRIER_CHUNKS = 8
"""Shared memory ends in this many chunks, which hold two barriers for each of up to eight pages."""
_WORDS = 32
"""One map takes this many words."""
_NAME = "tensor maps"
_LEAST_STEPS, _LEAST_TILE = 8, 128 * 128
"""Reading the maps costs each group about a microsecond, which a smaller share of the work does not repay."""
_SECTOR_BITS = 256
"""Chunks are slow to copy from lines that start within one of the cache's sectors."""


@dataclass(frozen=True)
class TensorMap:
    staged: ChunkedOperand
    sizes: tuple[int, int, int]
    """They count the elements in a line, the lines in a matrix, and the matrices. It reads as zeros beyond them."""
    sharers: int = 1
    """So many groups of a cluster need the same tile. Each copies its share of the lines to them all."""

    @property
    def lines(self) -> int:
        """A tile's lines past the end of y may hold anything, and the engine is slow to fill them with zeros."""
        return min(self.staged.lines, self.sizes[1]) if self.staged.operand.along_k else self.staged.lines

    @property
    def chunks(self) -> int:
        return self.lines * self.staged.pitch


def ways(builder: Builder, product: Product, tiling: Tiling, operands: list[ChunkedOperand]) -> tuple[str, ...]:
    """Returns how a kernel whose warps all multiply may copy its tiles, likeliest first."""
    if not (tiling.tile.wgmma and (maps := possible(builder, product, operands))):
        return ("chunk",)
    ragged = any(each.sizes[0] * each.staged.operand.tensor.dtype.bits % _SECTOR_BITS for each in maps)
    likely = tiling.steps >= _LEAST_STEPS and (ragged or tiling.tile.rows * tiling.tile.columns >= _LEAST_TILE)
    return ("tile", "chunk") if likely else ("chunk", "tile")


def possible(builder: Builder, product: Product, operands: list[ChunkedOperand]) -> tuple[TensorMap, ...]:
    """A convolution's windows are a matrix only where they are the pixels themselves."""
    op, maps = product.conv, []
    plain = not op or (product.taps == op.groups == max(op.stride) == 1 and product.a.along_k)
    for staged in operands if builder.limits.language.tensor_maps else ():
        operand, matrices = staged.operand, product.b_matrices if staged.name == "b" else product.matrices
        if staged.gathered or staged.panels or operand.padded or not (plain or staged.name == "b"):
            continue
        if operand.panel:
            lines, matrices = operand.depth, matrices * ceil_div(operand.size, operand.panel)
        else:
            lines = operand.size if operand.along_k else product.k
        maps.append(TensorMap(staged, (operand.line_length(product.k), lines, matrices)))
    return tuple(maps)


def binding(builder: Builder, maps: tuple[TensorMap, ...]) -> Binding:
    """A map holds its buffer's address and none of its contents, so it is written once, before the timed launches."""
    builder.scratch(_NAME, INT32, 2 * _WORDS)
    bindings = [Binding(each.staged.name, each.staged.operand.tensor.name, INT32) for each in maps]
    written = Binding("maps", _NAME, INT32, reads=False, writes=True)
    builder.launch(Kernel("gemm/tensor_maps.j2", maps), [*bindings, written], 1, 1)
    builder.plan.prepare.append(builder.plan.launches.pop())
    return Binding("maps", _NAME, INT32)
