"""A few rows by quantised weights, which each work item decodes as vectors of neighbouring lines."""

from nnbench.kernels.builtin.core import Builder, Kernel, around, bind
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items
from nnbench.kernels.builtin.gemm import code_panels
from nnbench.kernels.builtin.gemm.code_panels import OCTET, PANEL
from nnbench.kernels.builtin.gemm.product import Product, add_partial_sums, least_splits, outputs
from nnbench.kernels.sizes import ceil_div, power_of_two, round_up

_BUSY_ITEMS = 640
"""This many work items for each unit keep a GPU's memory busy, since each has several loads on their way."""
_LEAST_SLOTS = 4
"""A group has at least this many reductions, whose loads together fill whole sectors."""
_CACHE_LINE = 16
"""A CPU's cache line has this many words."""


def plan(builder: Builder, product: Product) -> None:
    limits, panels, n = builder.limits, code_panels.packed(builder, product), product.b.size
    width = limits.lanes
    # Short vectors gain by sharing a cache line and their loads of a, unless more rows need the registers for sums.
    shares = width < _CACHE_LINE and product.a.size < 4
    vectors = builder.choose("tile", (2, 4, 1) if shares else (1, 2)) if limits.cpu_vectors else 1
    fitting = [each for each in (4, 8, 2, 1) if product.k % (OCTET * each) == 0]
    octets = builder.choose("unroll", fitting[-1:] if limits.cpu and not limits.cpu_vectors else fitting)
    length, blocks = product.k // (OCTET * octets), ceil_div(round_up(n, PANEL), vectors * width)
    count = product.matrices * blocks

    wanted = 1 if limits.cpu else power_of_two(ceil_div(limits.units * _BUSY_ITEMS, count))
    largest = min(builder.largest_group, 2 * builder.group if product.a.size == 1 else builder.group)
    items = choose_reduction_items(builder, min(wanted, largest // _LEAST_SLOTS or 1, power_of_two(length)), length)
    least = least_splits(builder, product, length / product.k / items)
    most = max(least, length // items)
    span = ceil_div(length, builder.choose("splits", around(max(least, min(wanted // items // 4, most)), least, most)))
    splits = ceil_div(length, span)

    whole_panel = min(builder.group, max(64, items * PANEL // width))
    local = 1 if limits.cpu_vectors else max(items, min(largest, items * _LEAST_SLOTS), whole_panel)
    reduction = Reduction(count * splits, items, local, interleaved=True)
    bindings = [panels.binding(width), bind(product.a.tensor, 1 if limits.cpu_vectors else 4, "a")]
    bindings += outputs(builder, product, splits, 1 if n % width else width)
    kernel = Kernel("gemm/gemv_codes.j2", product, panels, reduction, blocks, vectors, octets, length, span, splits)
    builder.launch(kernel, bindings, reduction.groups, local)
    if splits > 1:
        add_partial_sums(builder, product, splits)
