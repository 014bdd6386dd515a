"""Plans attention. The queries of the heads that share a head of k are the rows of one problem. See `attention.j2`."""

from dataclasses import dataclass, replace

from nnbench.errors import Unsupported
from nnbench.kernels.core.binding import Binding, bind
from nnbench.kernels.core.builder import Builder, ItemTile, Ways, near
from nnbench.kernels.core.frame import Kernel
from nnbench.kernels.core.sizes import ceil_div, power_of_two
from nnbench.ops import Attention
from nnbench.ops.dtypes import FLOAT32

_MOST_VECTORS = 128
_MOST_SPLITS = 128
_KEYS_A_TURN = 16
"""On a CPU: between two rescalings of the sums."""


@dataclass(frozen=True)
class Division:
    """Each work item or group has one `tile` of rows, against one of `splits` parts of the keys that they see."""

    op: Attention
    tile: ItemTile
    """Its columns are the keys of one turn."""
    splits: int

    @property
    def rows(self) -> int:
        """Of one problem."""
        return self.op.heads // self.op.kv_count * self.op.queries

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.tile.rows)

    @property
    def count(self) -> int:
        return self.op.batch * self.op.kv_count * self.tiles * self.splits


@dataclass(frozen=True)
class RegisterKernel(Kernel):
    template = "attention/attention_register.j2"

    division: Division


@dataclass(frozen=True)
class TiledKernel(Kernel):
    template = "attention/attention_tiled.j2"

    division: Division


@dataclass(frozen=True)
class MergeKernel(Kernel):
    template = "attention/merge_parts.j2"

    division: Division


def ways(builder: Builder, op: Attention) -> Ways:
    """The kernel for CPUs writes a whole head out. A long one, or any on a software GPU, takes minutes to compile."""
    unrolled = builder.limits.cpu_vectors and op.head_size // builder.width(op.head_size) <= _MOST_VECTORS
    return {"flash": lambda: (_in_registers if unrolled else _tiled)(builder, op)}


def _in_registers(builder: Builder, op: Attention) -> None:
    width, rows = builder.width(op.head_size), op.heads // op.kv_count * op.queries
    rule = max(1, min(4, rows, 32 * width // op.head_size))
    tile = builder.choose("tile", [ItemTile(each, _KEYS_A_TURN) for each in near(rule, 1, min(4, rows))])
    division = _divided(builder, op, tile, 4 * builder.limits.units, 3)
    builder.launch_items(RegisterKernel(division), _bindings(builder, division, width), division.count)
    _merge(builder, division, width)


def _tiled(builder: Builder, op: Attention) -> None:
    """Each of a group's work items has one key of a turn."""
    width, limits = builder.width(op.head_size), builder.limits
    most = power_of_two(op.heads // op.kv_count * op.queries)
    sides = [each for each in (128, 64, 256, 32, 16, 4) if each <= min(builder.group, max(32, 2 * op.key_count))]
    tiles = (ItemTile(min(rows, most), keys) for keys in sides for rows in (16, 8, 32, 4, 2, 1))
    fitting = [
        each
        for each in dict.fromkeys(tiles)
        if each.rows <= each.columns
        and 4 * (each.rows * (op.head_size + each.columns + 8) + 2 * each.columns) <= limits.shared_bytes
        and each.rows * op.head_size <= 64 * each.columns
    ]
    if not fitting:
        raise Unsupported("the device has too little shared memory for a head of this size")
    tile = builder.choose("tile", fitting[:6], fitting)
    turn = op.head_size // width + tile.columns + 2 * tile.rows + 8
    division = _divided(builder, op, tile, 4 * limits.units, turn / tile.columns)
    builder.launch(TiledKernel(division), _bindings(builder, division, width), division.count, tile.columns)
    _merge(builder, division, width)


def _divided(builder: Builder, op: Attention, tile: ItemTile, enough: int, loops_a_key: float) -> Division:
    """Few rows against many keys, as in decoding, fill a device only if the keys are cut into parts."""
    whole, limit = Division(op, tile, 1), builder.limits.loop_limit
    least = ceil_div(int(op.key_count * loops_a_key) + 1, limit - 4096) if limit else 1
    most = max(least, min(_MOST_SPLITS, op.key_count // max(tile.columns, 64)))
    rule = max(least, min(most, enough // whole.count))
    return replace(whole, splits=builder.choose("splits", near(rule, least, most)))


def _bindings(builder: Builder, division: Division, width: int) -> list[Binding]:
    op = division.op
    inputs = [bind(each, 1 if each.name == "mask" else width) for each in op.inputs()]
    return inputs + (_parts(builder, division, width, True) if division.splits > 1 else [bind(op.output(), width)])


def _parts(builder: Builder, division: Division, width: int, output: bool) -> list[Binding]:
    """Each part leaves its weighted sums of v, and for each row its peak and the sum of its weights."""
    size = division.splits * division.op.output().size
    sums = builder.scratch("sums", FLOAT32, size)
    totals = builder.scratch("totals", FLOAT32, 2 * size // division.op.head_size)
    return [bind(replace(sums, output=output), width), bind(replace(totals, output=output))]


def _merge(builder: Builder, division: Division, width: int) -> None:
    if division.splits > 1:
        y = division.op.output()
        bindings = [*_parts(builder, division, width, False), bind(y, width)]
        builder.launch_items(MergeKernel(division), bindings, y.size // width)
