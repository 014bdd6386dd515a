"""Running sums. A long line with few beside it is cut into parts, whose totals a first launch finds."""

import math

from nnbench.kernels.builtin.core import Builder, Kernel, around, bind, bind_output, implements
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items, reduction_group
from nnbench.kernels.sizes import ceil_div, power_of_two, round_up
from nnbench.problems.ops import Cumsum
from nnbench.tensors.dtypes import FLOAT32

_MOST_PARTS, _LONGEST_PART = 128, 2**14
"""The second counts turns, and keeps a work item within any driver's limit on loops."""
_BUSY_ITEMS = 512
_CPU_PART = 2**16
"""A part of fewer vectors does not repay a second launch on a CPU."""


@implements(Cumsum, "scan")
def plan(builder: Builder, op: Cumsum) -> None:
    (x, y), limits, inner = op.all_tensors(), builder.limits, math.prod(op.shape[op.row_axes[0] + 1 :])
    # A vector holds neighbouring lines if they are neighbours in memory, and otherwise neighbouring terms.
    width = builder.width(inner if inner > 1 else op.terms())
    across = width if inner > 1 else 1
    lines, length = x.size // op.terms() // across, op.terms() * across // width
    unroll = 1 if limits.cpu else builder.choose("unroll", (1, 2, 4))
    most = min(builder.group // (1 if inner == 1 else min(32, power_of_two(lines))), ceil_div(length, unroll))
    items = choose_reduction_items(builder, 1 if limits.cpu else power_of_two(most), length)

    turns = ceil_div(length, items * unroll)
    least = ceil_div(turns, _LONGEST_PART)
    wanted = (
        min(limits.units // lines, length // _CPU_PART) if limits.cpu else limits.units * _BUSY_ITEMS // (lines * items)
    )
    longest = max(least, min(turns, _MOST_PARTS))
    parts = builder.choose("splits", around(max(least, min(wanted, longest)), least, longest))
    span = round_up(ceil_div(length, parts), items * unroll)
    parts = ceil_div(length, span)

    reduction = Reduction(lines * parts, items, reduction_group(builder, items), interleaved=inner > 1)
    if reduction.interleaved and not limits.cpu:
        reduction = Reduction(lines * parts, items, max(items, builder.group), interleaved=True)
    kernel, bindings = Kernel("reduce/cumsum.j2", reduction, length, inner, parts, span, unroll), [bind(x, width)]
    if parts > 1:
        totals = builder.scratch("totals", FLOAT32, lines * parts * across)
        builder.launch(kernel, [*bindings, bind_output(totals, across)], reduction.groups, reduction.local)
        bindings.append(bind(totals, across))
    builder.launch(kernel, [*bindings, bind(y, width)], reduction.groups, reduction.local)
