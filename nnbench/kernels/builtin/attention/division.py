"""Divides attention into tasks. The queries of the heads that share a head of k are the rows of one problem."""

from dataclasses import dataclass, replace

import numpy as np

from nnbench.kernels.builtin.core import Binding, Builder, ItemTile, Kernel, around, bind
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops import Attention
from nnbench.tensors.dtypes import FLOAT32, INT32
from nnbench.tensors.tensor import Array

_MOST_SPLITS = 128
_LONG_HEAD = 4
"""A head whose queries fill this many tiles has tiles of its own."""
_RAGGED_TASKS = 4
"""Sequences of different lengths get this many times more tasks, so that the longest is not left to run alone."""
_CACHED_BYTES = 2**24
"""The tasks that run together should read no more keys and values than this."""


@dataclass(frozen=True)
class TaskDivision:
    """Each work item or group has one `tile` of rows, against one of `splits` parts of the keys that they see."""

    op: Attention
    tile: ItemTile
    """Its columns are the keys of one turn."""
    splits: int

    @property
    def rows(self) -> int:
        """It counts the rows of one problem."""
        return self.op.heads // self.op.kv_count * self.op.queries

    @property
    def strip(self) -> int:
        """No tile crosses the end of so many rows. Under a causal mask, one with the ends of two heads is wasteful."""
        return self.op.queries if self.op.causal and self.op.queries >= _LONG_HEAD * self.tile.rows else self.rows

    @property
    def strip_tiles(self) -> int:
        return ceil_div(self.strip, self.tile.rows)

    @property
    def tiles(self) -> int:
        return self.rows // self.strip * self.strip_tiles

    @property
    def count(self) -> int:
        return self.op.batch * self.op.kv_count * self.tiles * self.splits


def divide(builder: Builder, op: Attention, tile: ItemTile, enough: int, loops_a_key: float) -> TaskDivision:
    """Few rows against many keys, as in decoding, fill a device only if the keys are cut into parts."""
    whole, limit = TaskDivision(op, tile, 1), builder.limits.loop_limit
    least = ceil_div(int(op.key_count * loops_a_key) + 1, limit - 4096) if limit else 1
    most = max(least, min(_MOST_SPLITS, op.key_count // max(tile.columns, 64)))
    enough *= _RAGGED_TASKS if op.ragged and op.batch > 1 else 1
    rule = max(least, min(most, enough // whole.count))
    return replace(whole, splits=builder.choose("splits", around(rule, least, most)))


def task_order(builder: Builder, division: TaskDivision) -> list[Binding]:
    """Under a causal mask the longest tasks start first, so that none is left to run alone at the end."""
    op, height = division.op, division.tile.rows
    if not op.causal or op.queries <= height or division.count <= builder.limits.units:
        return []

    def make(_: object) -> Array:
        problem, rank = np.divmod(np.arange(division.count) // division.splits, division.tiles)
        together = max(1, _CACHED_BYTES // (op.key_count * (op.head_size + op.value_length) * op.dtype.bits // 8))
        last_query = np.minimum(rank % division.strip_tiles * height % op.queries + height, op.queries)
        return np.lexsort((-last_query, problem // together)).astype(np.int32)

    return [bind(builder.pack("order", INT32, division.count, make))]


def task_bindings(builder: Builder, division: TaskDivision, width: int) -> list[Binding]:
    op = division.op
    inputs = [bind(x, width if x.name in ("q", "k", "v") else 1) for x in op.inputs() if x.name != "sinks"]
    return inputs + (_parts(builder, division, width, True) if division.splits > 1 else _results(builder, width))


def _results(builder: Builder, width: int) -> list[Binding]:
    """The sinks count once, in the launch that stores y."""
    sinks = builder.tensors.get("sinks")
    return [*([bind(sinks)] if sinks else []), bind(builder.tensors["y"], width)]


def _parts(builder: Builder, division: TaskDivision, width: int, output: bool) -> list[Binding]:
    """Each part leaves its weighted sums of v, and for each row its peak and the sum of its weights."""
    size = division.splits * division.op.output().size
    sums = builder.scratch("sums", FLOAT32, size)
    totals = builder.scratch("totals", FLOAT32, 2 * size // division.op.value_length)
    return [bind(replace(sums, output=output), width), bind(replace(totals, output=output))]


def merge(builder: Builder, division: TaskDivision, width: int) -> None:
    if division.splits > 1:
        y = division.op.output()
        bindings = [*_parts(builder, division, width, False), *_results(builder, width)]
        builder.launch_items(Kernel("attention/merge_parts.j2", division), bindings, y.size // width)
