"""Plans attention. See `attention.j2`."""

from nnbench.kernels.builtin.attention import cores
from nnbench.kernels.builtin.attention.division import divide, merge, task_bindings, task_order
from nnbench.kernels.builtin.core import Builder, ItemTile, Kernel, Variants, around, preferring, variants_of
from nnbench.kernels.sizes import power_of_two
from nnbench.problems.ops import Attention
from nnbench.support.errors import Unsupported

_MOST_VECTORS = 128
_KEYS_A_TURN = 16
"""On a CPU, this many keys lie between two rescalings of the sums."""


@variants_of(Attention)
def variants(builder: Builder, op: Attention) -> Variants:
    """The kernel for CPUs writes a whole head out. A long one, or any on a software GPU, takes minutes to compile."""
    unrolled = builder.limits.cpu_vectors and _longer(op) // _width(builder, op) <= _MOST_VECTORS
    found: Variants = {"flash": lambda: (_in_registers if unrolled else _tiled)(builder, op)}
    if cores.tiles(builder, op):
        found["flash_cores"] = lambda: cores.plan(builder, op)
    return preferring(found, "flash_cores") if cores.likely(builder, op) else found


def _width(builder: Builder, op: Attention) -> int:
    return builder.width(op.head_size, op.value_length)


def _longer(op: Attention) -> int:
    return max(op.head_size, op.value_length)


def _in_registers(builder: Builder, op: Attention) -> None:
    width, rows = _width(builder, op), op.heads // op.kv_count * op.queries
    rule = max(1, min(4, rows, 32 * width // _longer(op)))
    tile = builder.choose("tile", [ItemTile(each, _KEYS_A_TURN) for each in around(rule, 1, min(4, rows))])
    division = divide(builder, op, tile, 4 * builder.limits.units, 3)
    kernel = Kernel("attention/attention_register.j2", division)
    builder.launch_items(kernel, task_bindings(builder, division, width), division.count)
    merge(builder, division, width)


def _tiled(builder: Builder, op: Attention) -> None:
    """Each of a group's work items has one key of a turn."""
    width, limits = _width(builder, op), builder.limits
    most = power_of_two(op.heads // op.kv_count * op.queries)
    sides = [each for each in (128, 64, 256, 32, 16, 4) if each <= min(builder.group, max(32, 2 * op.key_count))]
    tiles = (ItemTile(min(rows, most), keys) for keys in sides for rows in (16, 8, 32, 4, 2, 1))
    fitting = [
        each
        for each in dict.fromkeys(tiles)
        if each.rows <= each.columns
        and 4 * (each.rows * (op.head_size + each.columns + 8) + 2 * each.columns) <= limits.shared_bytes
        and each.rows * _longer(op) <= 64 * each.columns
    ]
    if not fitting:
        raise Unsupported("the device has too little shared memory for a head of this size")
    tile = builder.choose("tile", fitting[:6], fitting)
    turn = op.head_size // width + tile.columns + 2 * tile.rows + 8
    division = divide(builder, op, tile, 4 * limits.units, turn / tile.columns)
    kernel = Kernel("attention/attention_tiled.j2", division)
    bindings = task_order(builder, division) + task_bindings(builder, division, width)
    builder.launch(kernel, bindings, division.count, tile.columns)
    merge(builder, division, width)
