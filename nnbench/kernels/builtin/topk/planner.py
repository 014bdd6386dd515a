"""Cuts each row into runs, keeps the largest of each run in order, and merges the runs until one is left."""

import math

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, bind, bind_output, implements
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.problems.ops import TopK
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Tensor

_MOST_MERGED = 16
_LONGEST_SORT = 1024
_LONGEST_INSERTION, _LEAST_CPU_RUN = 128, 2**15
"""A CPU inserts each element into a list of at most the first length, and a run of the second is worth a core."""


@implements(TopK, "merge")
def plan(builder: Builder, op: TopK) -> None:
    limits, length, rows, x = builder.limits, op.shape[-1], math.prod(op.shape[:-1]), bind(builder.tensors["x"])
    if not limits.cpu_vectors:
        usual = min(_LONGEST_SORT, power_of_two(limits.shared_bytes // 8 + 1) // 2, power_of_two(max(2, length)))
        span = builder.choose("tile", [each for each in (usual, usual // 2, usual // 4) if each > 1])
    elif op.k <= _LONGEST_INSERTION:
        span = max(_LEAST_CPU_RUN, ceil_div(length, ceil_div(limits.units, rows)))
    else:
        span = _LONGEST_INSERTION
    runs, kept = ceil_div(length, span), min(op.k, span)
    lists = _lists(builder, rows, runs, kept)
    if limits.cpu_vectors:
        builder.launch_items(Kernel("topk/insert.j2", length, span, kept), [x, *_written(lists)], rows * runs)
    else:
        kernel = Kernel("topk/bitonic_sort.j2", length, span, kept)
        builder.launch(kernel, [x, *_written(lists)], rows * runs, min(builder.group, span // 2))
    while runs > 1:
        levels = math.ceil(math.log(runs, _MOST_MERGED) - 1e-9)
        together = math.ceil(runs ** (1 / levels) - 1e-9)
        merged, longer = ceil_div(runs, together), min(op.k, kept * together)
        given = [bind(lists[0], 1, "given_keys"), bind(lists[1], 1, "given_indices")]
        lists, kernel = (
            _lists(builder, rows, merged, longer),
            Kernel("topk/merge_runs.j2", runs, kept, together, longer),
        )
        builder.launch_items(kernel, given + _written(lists), rows * merged * together * kept)
        runs, kept = merged, longer


def _lists(builder: Builder, rows: int, runs: int, kept: int) -> list[Tensor]:
    """Returns where each run's largest elements go, and their indices."""
    if runs == 1:
        return builder.op.outputs()
    return [builder.scratch(f"{name} of {runs} runs", INT32, rows * runs * kept) for name in ("keys", "indices")]


def _written(lists: list[Tensor]) -> list[Binding]:
    return [bind_output(lists[0], 1, "y" if lists[0].output else "keys"), bind_output(lists[1], 1, "indices")]
