"""Plans attention on Hopper's matrix cores."""

from dataclasses import dataclass

from nnbench.kernels.attention.division import Division, divide, merge, task_bindings
from nnbench.kernels.core.binding import Binding
from nnbench.kernels.core.builder import Builder, ItemTile
from nnbench.kernels.core.frame import Kernel
from nnbench.kernels.core.launch import Feature
from nnbench.kernels.core.sizes import power_of_two
from nnbench.kernels.gemm.chunks import ChunkedOperand
from nnbench.kernels.gemm.product import dense_operand
from nnbench.ops import Attention
from nnbench.ops.dtypes import BFLOAT16, FLOAT16, INT32

_WIDTH = 8
"""The elements in a chunk."""
_BLOCK = 64
"""Both the rows of one `wgmma`, and the elements in a swizzled line."""
_MOST_HEAD_SIZE = 256
_SPARE_REGISTERS = 40
"""What a work item needs besides its logits, weights and sums."""


@dataclass(frozen=True)
class HopperKernel(Kernel):
    template = "attention/attention_hopper.j2"

    division: Division
    q: ChunkedOperand
    k: ChunkedOperand
    v: ChunkedOperand
    stages: int


def suits(builder: Builder, op: Attention) -> bool:
    cores = builder.limits.matrix_cores
    shaped = op.head_size % _WIDTH == 0 and op.head_size <= _MOST_HEAD_SIZE
    return bool(cores and cores.hopper) and op.dtype in (FLOAT16, BFLOAT16) and shaped


def plan(builder: Builder, op: Attention) -> None:
    cores, units = builder.limits.matrix_cores, builder.limits.units
    assert cores

    def shared_bytes(tile: ItemTile, stages: int) -> int:
        q, k, v = _operands(op, tile)
        return 16 * (q.chunks + stages * (k.chunks + v.chunks))

    def fits(tile: ItemTile) -> bool:
        registers = _padded(op) // 2 + 3 * tile.columns // 4 + _SPARE_REGISTERS
        return shared_bytes(tile, 2) <= cores.shared_bytes and registers <= min(255, 2**15 // tile.rows)

    tall = Division(op, ItemTile(2 * _BLOCK, _BLOCK), 1)
    heights = (128, 192, 64) if tall.rows > _BLOCK and tall.count >= units else (64, 128)
    keys = (128, 64) if op.key_count > _BLOCK else (64,)
    tile = builder.choose("tile", list(filter(fits, (ItemTile(rows, each) for rows in heights for each in keys))))
    division = divide(builder, op, tile, units, 0)
    stages = builder.choose("stages", [n for n in (2, 3, 4) if shared_bytes(tile, n) <= cores.shared_bytes])
    q, k, v = _operands(op, tile)
    bindings = [Binding(each.name, each.name, INT32, 4) for each in (q, k, v)] + task_bindings(builder, division, 4)[3:]
    kernel, shared = HopperKernel(division, q, k, v, stages), shared_bytes(tile, stages)
    builder.launch(kernel, bindings, division.count, q.local, needs=(Feature.WGMMA,), large_shared=shared)
    merge(builder, division, 4)


def _padded(op: Attention) -> int:
    """A head's size in shared memory, where a group's work items load whole lines."""
    return max(_BLOCK, power_of_two(op.head_size))


def _operands(op: Attention, tile: ItemTile) -> list[ChunkedOperand]:
    """The tile of q comes first, and then the pages. The second product sums over the keys, across v's lines."""
    padded, found = _padded(op), list[ChunkedOperand]()
    sides = (tile.rows, padded), (tile.columns, padded), (padded, tile.columns)
    for tensor, (extent, depth) in zip(op.inputs(), sides, strict=False):
        operand, first = dense_operand(tensor, extent, depth, tensor.name != "v"), sum(each.chunks for each in found)
        shape = extent, depth, 2 * tile.rows, _WIDTH
        found.append(ChunkedOperand(tensor.name, operand, *shape, False, padded // _WIDTH, first))
    return found
