"""A product with a thin operand. Its time is that of reading the wide one, so that is read once, straight."""

from nnbench.kernels.core import reduction
from nnbench.kernels.core.builder import Builder, bind, ceil_div, near, power_of_two, round_up
from nnbench.kernels.gemm.product import Operand, Product, add_partial_sums, least_splits, outputs

_THIN = 8
_BUSY_ITEMS = 1024
"""For each unit: enough loads in flight to draw a GPU's whole bandwidth."""
_LEAST_TURNS = 4
"""Of a work item's loop, or folding the team's sums outweighs it."""
_LONG_PART = 16
"""Turns that each work item must keep for a second launch to pay."""


def suits(product: Product) -> bool:
    return product.addresses == "address_matmul" and not product.y_along_m and _sides(product)[0].size <= _THIN


def likely(builder: Builder, product: Product) -> bool:
    """A CPU's register tile already streams a wide b, unless it has to gather it."""
    thin, wide = _sides(product)
    if builder.limits.cpu:
        return builder.limits.cpu_vectors and wide.along_k and thin.size <= 4 and product.k % builder.limits.lanes == 0
    return product.k >= 32


def _sides(product: Product) -> tuple[Operand, Operand]:
    return (product.a, product.b) if product.a.size <= product.b.size else (product.b, product.a)


def plan(builder: Builder, product: Product) -> None:
    limits, (thin, wide) = builder.limits, _sides(product)
    width = builder.width(wide.run)
    # A task is some lines of the wide operand, which share their loads of the thin one.
    if wide.along_k:
        length = product.k // width
        ample = power_of_two(ceil_div(product.matrices * wide.size * length, 3 * _BUSY_ITEMS * limits.units))
        rule = 4 if limits.cpu else min(ample, 4 if thin.size > 1 else 2)
        lines = builder.choose("tile", near(min(rule, wide.size), 1, min(wide.size, 4 if thin.size > 1 else 8)))
    else:
        lines, length = width, product.k
    tasks = product.matrices * ceil_div(wide.size, lines)

    wanted = power_of_two(ceil_div(limits.units * (1 if limits.cpu else _BUSY_ITEMS), tasks))
    if limits.cpu:
        sharers = 1
    else:
        # Neighbouring items read neighbouring memory: a line's if it lies along k, else neighbouring lines'.
        rule = min(max(wanted, 32), builder.group) if wide.along_k else min(wanted, max(1, builder.group // 8))
        rule = min(rule, power_of_two(length // _LEAST_TURNS))
        sharers = reduction.choose_sharers(builder, rule, min(length, builder.group))
    least = least_splits(builder, product, length / product.k / sharers)
    most = max(least, length // (sharers * _LONG_PART))
    parts = builder.choose("splits", near(max(least, min(wanted // sharers, most)), least, most))
    span = round_up(ceil_div(length, parts), sharers)
    splits = ceil_div(length, span)
    unroll = 1 if limits.cpu else builder.choose("unroll", near(max(1, 8 // lines) if wide.along_k else 8, 2, 8))

    sides = {"thin": "a", "wide": "b"} if thin is product.a else {"thin": "b", "wide": "a"}
    bindings = [bind(wide.tensor, width, "wide"), bind(thin.tensor, width if wide.along_k else 1, "thin")]
    bindings += outputs(builder, product, splits, 1)
    local = 1 if limits.cpu_vectors else max(sharers, min(builder.group, 128 if wide.along_k else max(32, 8 * sharers)))
    reduction.launch(
        builder,
        "gemv",
        bindings,
        tasks * splits,
        sharers,
        local,
        p=product,
        epilogue=product.epilogue,
        thin=thin,
        wide=wide,
        sides=sides,
        lines=lines,
        length=length,
        span=span,
        splits=splits,
        unroll=min(unroll, span // sharers),
    )
    if splits > 1:
        add_partial_sums(builder, product, splits)
