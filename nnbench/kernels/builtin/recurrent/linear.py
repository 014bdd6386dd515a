"""The linear recurrences. A few work items keep each slice of the state in their registers through all the steps."""

from nnbench.kernels.builtin.core import Builder, Kernel, around, bind, bind_output, implements
from nnbench.kernels.builtin.core.reduction import Reduction, reduction_group, reduction_items
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.problems.ops import GatedDelta, SelectiveScan
from nnbench.problems.ops.gated_delta import EPSILON
from nnbench.tensors.dtypes import FLOAT32


def _sharers(builder: Builder, vectors: int, each: int) -> int:
    """Returns how many work items share so many vectors of the state, where each should have about `each`."""
    if builder.limits.cpu_vectors:
        return 1
    most = min(builder.largest_group, power_of_two(vectors))
    return builder.choose("sharers", around(min(most, power_of_two(ceil_div(vectors, each))), 1, most))


@implements(GatedDelta, "recurrent")
def gated_delta(builder: Builder, op: GatedDelta) -> None:
    q, k, v, g, beta, state, y, next_state = op.all_tensors()
    builder.require_loops(op.steps)
    rows, width = q.size // op.head_size, builder.width(op.head_size)
    factors = builder.scratch("factors", FLOAT32, 4 * rows)
    items = reduction_items(builder, rows, op.head_size // width, interleaved=False)
    by_row = Reduction(rows, items, reduction_group(builder, items))
    kernel = Kernel("recurrent/delta_factors.j2", by_row, op.head_size, EPSILON)
    builder.launch(kernel, [bind(q, width), bind(k, width), bind_output(factors, 4)], by_row.groups, by_row.local)

    width, items = builder.width(op.value_length), _sharers(builder, op.head_size, 8)
    reduction = Reduction(state.size // op.head_size // width, items, reduction_group(builder, items), interleaved=True)
    key_width = 1 if op.head_size % (4 * items) or builder.limits.cpu_vectors else 4
    bindings = [bind(q, key_width), bind(k, key_width), bind(factors, 4), bind(g), bind(beta)]
    bindings += [bind(each, width) for each in (v, state, next_state, y)]
    builder.launch(Kernel("recurrent/gated_delta.j2", op, reduction), bindings, reduction.groups, reduction.local)


@implements(SelectiveScan, "recurrent")
def selective_scan(builder: Builder, op: SelectiveScan) -> None:
    builder.require_loops(op.steps)
    width = builder.width(op.d_state)
    items = _sharers(builder, op.d_state // width, max(1, 16 // width))
    reduction = Reduction(op.batch * op.channels, items, reduction_group(builder, items))
    along_state = ("b", "c", "state", "next_state", *"a" * (not op.head_size))
    bindings = [bind(each, width if each.name in along_state else 1) for each in op.all_tensors()]
    builder.launch(Kernel("recurrent/selective_scan.j2", op, reduction), bindings, reduction.groups, reduction.local)
