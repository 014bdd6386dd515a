"""A product with a thin operand. Its time is that of reading the wide one, so that is read once, straight."""

from nnbench.kernels.builtin.core import Builder, Kernel, around
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items
from nnbench.kernels.builtin.gemm import code_panels, gemv_codes
from nnbench.kernels.builtin.gemm.product import Operand, Product, add_partial_sums, least_splits, outputs
from nnbench.kernels.sizes import ceil_div, power_of_two, round_up

_THIN = 8
_BUSY_ITEMS = 1024
"""This many work items for each unit keep enough loads in flight to draw a GPU's whole bandwidth."""
_LEAST_TURNS = 4
"""A work item's loop needs this many turns, or combining the items' sums outweighs it."""
_STREAMED_WORK = 2**24
"""The rows after the first must take this many multiply-adds for the copy engine to win."""
_LONG_PART = 16
"""Each work item must keep this many turns for a second launch to pay."""


def suits(product: Product) -> bool:
    return not product.conv and not product.y_along_m and _sides(product)[0].size <= _THIN


def likely(builder: Builder, product: Product) -> bool:
    """A CPU's register tile already streams a wide b, unless it has to gather it."""
    thin, wide = _sides(product)
    if builder.limits.cpu_vectors and _decodes_panels(product):
        return True
    if builder.limits.cpu:
        return builder.limits.cpu_vectors and wide.along_k and thin.size <= 4 and wide.run % builder.limits.lanes == 0
    return product.k >= 32 and not _is_streamed_by_cores(builder, product)


def _is_streamed_by_cores(builder: Builder, product: Product) -> bool:
    """Hopper's copy engine reads 16-bit weights as fast for eight rows as for one, though it takes longer to start."""
    cores, a, b = builder.limits.matrix_cores, product.a, product.b
    if not (cores and cores.hopper and builder.limits.language.tensor_maps and product.weights) or product.routing:
        return False
    plain = a.tensor.dtype.bits == b.tensor.dtype.bits == 16 and a.run % 8 == 0
    return plain and b.size > _THIN and (a.size - 1) * b.tensor.size >= _STREAMED_WORK


def _decodes_panels(product: Product) -> bool:
    return code_panels.suit(product) and product.a.size <= _THIN


def _sides(product: Product) -> tuple[Operand, Operand]:
    return (product.a, product.b) if product.a.size <= product.b.size else (product.b, product.a)


def plan(builder: Builder, product: Product) -> None:
    limits, (thin, wide) = builder.limits, _sides(product)
    if _decodes_panels(product):
        gemv_codes.plan(builder, product)
        return
    width = builder.width(wide.run)
    # A reduction has some lines of the wide operand, which share their loads of the thin one.
    if wide.along_k:
        length = product.k // width
        ample = power_of_two(ceil_div(product.matrices * wide.size * length, 3 * _BUSY_ITEMS * limits.units))
        rule = 4 if limits.cpu else min(ample, 4 if thin.size > 1 else 2)
        lines = builder.choose("tile", around(min(rule, wide.size), 1, min(wide.size, 4 if thin.size > 1 else 8)))
    else:
        lines, length = width, product.k
    count = product.matrices * ceil_div(wide.size, lines)

    wanted = power_of_two(ceil_div(limits.units * (1 if limits.cpu else _BUSY_ITEMS), count))
    if limits.cpu:
        items = 1
    else:
        # Neighbouring items read neighbouring memory: a line's if it lies along k, else neighbouring lines'.
        rule = min(max(wanted, 32), builder.group) if wide.along_k else min(wanted, max(1, builder.group // 8))
        rule = min(rule, power_of_two(length // _LEAST_TURNS))
        items = choose_reduction_items(builder, rule, min(length, builder.group))
    least = least_splits(builder, product, length / product.k / items)
    most = max(least, length // (items * _LONG_PART))
    parts = builder.choose("splits", around(max(least, min(wanted // items, most)), least, most))
    span = round_up(ceil_div(length, parts), items)
    splits = ceil_div(length, span)
    unroll = 1 if limits.cpu else builder.choose("unroll", around(max(1, 8 // lines) if wide.along_k else 8, 2, 8))

    bindings = wide.bindings(width, "wide")
    bindings += thin.bindings(width if wide.along_k else 1, "thin")
    bindings += outputs(builder, product, splits, 1)
    local = 1 if limits.cpu_vectors else max(items, min(builder.group, 128 if wide.along_k else max(32, 8 * items)))
    reduction = Reduction(count * splits, items, local, interleaved=not wide.along_k)
    unroll = min(unroll, span // items)
    kernel = Kernel("gemm/gemv.j2", product, reduction, thin is product.a, lines, length, span, splits, unroll)
    builder.launch(kernel, bindings, reduction.groups, local)
    if splits > 1:
        add_partial_sums(builder, product, splits)
