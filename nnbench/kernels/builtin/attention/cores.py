"""Plans attention on matrix cores: Hopper's through PTX, or any GPU's as Vulkan's cooperative matrices."""

from nnbench.kernels.builtin.attention.division import TaskDivision, divide, merge, task_bindings, task_order
from nnbench.kernels.builtin.core import Binding, Builder, ItemTile, Kernel
from nnbench.kernels.builtin.gemm.chunks import ChunkedOperand, cooperative_features
from nnbench.kernels.builtin.gemm.product import dense_operand
from nnbench.kernels.launch import Feature, MatrixCores
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.problems.ops import Attention
from nnbench.tensors.dtypes import INT32

_WIDTH = 8
"""A chunk has this many elements."""
_BLOCK = 64
"""It is both the rows of one `wgmma`, and the elements in a swizzled line."""
_MOST_HEAD_SIZE, _FEW_ROWS = 256, 4
_SPARE_REGISTERS = 40
"""It is what a work item needs besides its logits, weights and sums."""
_NEARLY_ALL = 0.9
"""Tall tiles on this share of the multiprocessors are faster than short ones on all."""
_LONG_PART = 8
"""From this many turns on, a third stage repays its longer start."""


def tiles(builder: Builder, op: Attention) -> list[ItemTile]:
    """Returns the tiles that fit, likeliest first. There are none if the device or the case does not suit."""
    cores = builder.limits.matrix_cores
    if not cores or op.dtype.bits != 16 or op.dtype not in cores.operands or op.kv_dtype:
        return []
    if any(size % _WIDTH or size > _MOST_HEAD_SIZE for size in (op.head_size, op.value_length)):
        return []
    if builder.limits.language.inline_ptx:
        return _hopper_tiles(builder, op, cores) if cores.hopper else []
    return _cooperative_tiles(builder, op, cores)


def likely(builder: Builder, op: Attention) -> bool:
    """A warp of cooperative matrices has no registers for long heads, and a few rows gain nothing from it."""
    few = TaskDivision(op, ItemTile(1, 1), 1).rows <= _FEW_ROWS and op.head_size > _MOST_HEAD_SIZE // 2
    return not builder.limits.cpu and (builder.limits.language.inline_ptx or not few)


def plan(builder: Builder, op: Attention) -> None:
    cores, tile = builder.limits.matrix_cores, builder.choose("tile", tiles(builder, op))
    assert cores
    division = (_hopper if cores.hopper else _cooperative)(builder, op, cores, tile)
    merge(builder, division, 1 if cores.hopper and op.output().size < builder.group * builder.limits.units else 4)


def _fills_device(builder: Builder, op: Attention, rows: int) -> bool:
    tall = TaskDivision(op, ItemTile(rows, 1), 1)
    return 2 * tall.rows > rows and tall.count >= _NEARLY_ALL * builder.limits.units


def _hopper_tiles(builder: Builder, op: Attention, cores: MatrixCores) -> list[ItemTile]:
    """With short heads and turns, two groups fit a multiprocessor, and one's softmax hides behind the other's sums."""

    def fits(tile: ItemTile) -> bool:
        has_registers = _hopper_registers(op, tile) <= min(255, 2**15 // tile.rows)
        return has_registers and _hopper_bytes(op, tile, 2) <= cores.shared_bytes

    heights = (128, 192, 64) if (tall := _fills_device(builder, op, 128)) else (64, 128)
    short_turns = op.head_size <= _BLOCK if tall else op.queries == 1 < op.batch
    keys = (64,) if op.key_count <= _BLOCK else (64, 128) if short_turns else (128, 64)
    return list(filter(fits, (ItemTile(rows, each) for rows in heights for each in keys)))


def _hopper(builder: Builder, op: Attention, cores: MatrixCores, tile: ItemTile) -> TaskDivision:
    division = divide(builder, op, tile, builder.limits.units, 0)
    depths = (3, 2, 4) if ceil_div(op.key_count, division.splits * tile.columns) >= _LONG_PART else (2, 3, 4)
    stages = builder.choose("stages", [n for n in depths if _hopper_bytes(op, tile, n) <= cores.shared_bytes])
    q, k, v = _hopper_operands(op, tile)
    kernel = Kernel("attention/attention_hopper.j2", division, q, k, v, stages)
    bindings, shared = _bindings(builder, division), _hopper_bytes(op, tile, stages)
    half = 2**15 // q.local
    two_fit = q.local > 128 and _hopper_registers(op, tile) <= half and 2 * shared < cores.shared_bytes
    options = builder.choose_registers(half, 0) if two_fit else ()
    needs = (Feature.WGMMA,)
    builder.launch(kernel, bindings, division.count, q.local, options=options, needs=needs, large_shared=shared)
    return division


def _hopper_operands(op: Attention, tile: ItemTile) -> list[ChunkedOperand]:
    return _operands(op, tile, "qkv", _BLOCK, 2 * tile.rows, 0)


def _hopper_registers(op: Attention, tile: ItemTile) -> int:
    return _padded(op.value_length, _BLOCK) // 2 + 3 * tile.columns // 4 + _SPARE_REGISTERS


def _hopper_bytes(op: Attention, tile: ItemTile, stages: int) -> int:
    q, k, v = _hopper_operands(op, tile)
    return 16 * (q.chunks + stages * (k.chunks + v.chunks))


def _cooperative_tiles(builder: Builder, op: Attention, cores: MatrixCores) -> list[ItemTile]:
    def fits(tile: ItemTile) -> bool:
        k, v = _cooperative_operands(op, cores, tile)
        chunks = k.chunks + v.chunks + tile.rows * (tile.columns // 4 + 1)
        lanes_fit = cores.m <= cores.items <= cores.m * tile.columns // _WIDTH and tile.columns >= 2 * cores.n
        return lanes_fit and k.local <= builder.largest_group and 16 * chunks <= cores.shared_bytes

    tall = (8, 4, 2) if op.head_size > _BLOCK else (4, 8, 2)
    warps = tall if _fills_device(builder, op, 8 * cores.m) else (2, 4, 8)
    return list(filter(fits, (ItemTile(each * cores.m, keys * cores.n) for keys in (2, 4) for each in warps)))


def _cooperative(builder: Builder, op: Attention, cores: MatrixCores, tile: ItemTile) -> TaskDivision:
    division = divide(builder, op, tile, 2 * builder.limits.units, (cores.n + 1) / tile.columns)
    k, v = _cooperative_operands(op, cores, tile)
    kernel = Kernel("attention/attention_cooperative.j2", division, cores, k, v)
    builder.launch(kernel, _bindings(builder, division), division.count, k.local, needs=cooperative_features(op.dtype))
    return division


def _cooperative_operands(op: Attention, cores: MatrixCores, tile: ItemTile) -> list[ChunkedOperand]:
    return _operands(op, tile, "kv", max(cores.n, cores.k), tile.rows // cores.m * cores.items, 1)


def _padded(size: int, least: int) -> int:
    """Returns a head's size in shared memory, where a group's work items load whole lines."""
    return max(least, power_of_two(size))


def _operands(op: Attention, tile: ItemTile, names: str, least: int, local: int, spare: int) -> list[ChunkedOperand]:
    """The second product sums over the keys, across v's lines. Each line ends in `spare` chunks."""
    found: list[ChunkedOperand] = []
    for tensor in (each for each in op.inputs()[:3] if each.name in names):
        padded = _padded(tensor.shape[-1], least)
        sides = {"q": (tile.rows, padded), "k": (tile.columns, padded), "v": (padded, tile.columns)}
        operand, first = dense_operand(tensor, *sides[tensor.name], tensor.name != "v"), sum(x.chunks for x in found)
        shape = *sides[tensor.name], local, _WIDTH
        found.append(ChunkedOperand(tensor.name, operand, *shape, False, padded // _WIDTH + spare, first))
    return found


def _bindings(builder: Builder, division: TaskDivision) -> list[Binding]:
    """q, k and v are moved as the words that hold them."""
    words = [Binding(name, name, INT32, 4) for name in "qkv"]
    return words + task_order(builder, division) + task_bindings(builder, division, 4)[3:]
