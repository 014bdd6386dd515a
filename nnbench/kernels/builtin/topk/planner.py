"""Plans `topk`: by the maxima of blocks where few of many are wanted on a GPU, and otherwise by merging sorted runs."""

import math

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, Variants, bind, bind_output, variants_of
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.problems.ops import TopK
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Tensor

_SPANS, _LARGEST_BLOCK = (128, 256, 512, 1024, 2048, 4096), 64
_MOST_MERGED = 16
_LONGEST_SORT = 1024
_LONGEST_INSERTION, _LEAST_CPU_RUN = 128, 2**15
"""A CPU inserts each element into a list of at most the first length, and a run of the second is worth a core."""


@variants_of(TopK)
def variants(builder: Builder, op: TopK) -> Variants:
    """Three sorts of `span` keys reach as many bundles, where a bundle or a block has up to span / k members."""
    length, most = op.shape[-1], builder.limits.shared_bytes // 8
    spans = [x for x in _SPANS if 2 * op.k <= x <= most and 2 * x < length <= x * min(x // op.k, _LARGEST_BLOCK) ** 2]
    found: Variants = {"merge": lambda: _merge(builder, op)}
    if spans and not builder.limits.cpu:
        return {"select": lambda: _select(builder, op, builder.choose("tile", spans))} | found
    return found


def _select(builder: Builder, op: TopK, span: int) -> None:
    length, rows, x = op.shape[-1], math.prod(op.shape[:-1]), bind(builder.tensors["x"])
    size = min(span // op.k, _LARGEST_BLOCK, length // span)
    blocks = ceil_div(length, size)
    maxima = builder.scratch("maxima", INT32, rows * blocks)
    builder.launch_items(Kernel("topk/maxima.j2", length, blocks, size), [x, bind_output(maxima)], maxima.size)
    builder.require_indexable("a row's places", 2 * span * blocks)
    kernel = Kernel("topk/select_blocks.j2", length, op.k, blocks, span)
    builder.launch(kernel, [x, bind(maxima), *_written(op.outputs())], rows, min(builder.largest_group, span // 4))


def _merge(builder: Builder, op: TopK) -> None:
    """Cuts each row into runs, keeps the largest of each run in order, and merges the runs until one is left."""
    limits, length, rows, x = builder.limits, op.shape[-1], math.prod(op.shape[:-1]), bind(builder.tensors["x"])
    if not limits.cpu_vectors:
        usual = min(_LONGEST_SORT, power_of_two(limits.shared_bytes // 8 + 1) // 2, power_of_two(max(4, length)))
        span = builder.choose("tile", [each for each in (usual, usual // 2, usual // 4) if each >= 4])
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
        builder.launch(kernel, [x, *_written(lists)], rows * runs, min(builder.group, span // 4))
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
