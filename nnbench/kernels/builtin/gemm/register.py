"""The CPU's product kernel: each work item keeps a tile of y in registers, and the caches do the staging."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import Binding, Builder, ItemTile, Kernel, bind, bind_output
from nnbench.kernels.builtin.gemm.product import (
    Operand,
    Product,
    add_partial_sums,
    least_splits,
    outputs,
    pack_weights,
    split_counts,
)
from nnbench.kernels.sizes import ceil_div, round_up

_BLOCK_KIB = (192, 48, 768)
"""So much of a meets every panel of b before the next rows are read. The first is about half of a small L2 cache."""
_PACK_DEPTH = 64
_LONG_SUM = 4096


def tiles(builder: Builder, m: int, n: int, strided: bool = False) -> list[ItemTile]:
    """Twelve sums, two vectors of b and a broadcast element of a fill AVX2's sixteen registers.

    An a that is `strided` along k takes a new cache line for each term, and a wider tile reads it half as often.
    """
    width = builder.limits.lanes
    shapes = [(6 if builder.limits.cpu_vectors else 8, 2), (4, 3), (5, 2), (4, 2), (3, 4), (7, 2), (8, 1)]
    if width == 16:  # AVX-512 has twice as many
        shapes += [(12, 2), (8, 3)]
        shapes.insert(0 if strided and n % (4 * width) == 0 else len(shapes), (6, 4))
    first = [(m, 4)] if m < 3 else [(8, 1)] if n <= width else []
    return [ItemTile(min(rows, m), width * min(vectors, ceil_div(n, width))) for rows, vectors in (*first, *shapes)]


def splits_worth_trying(builder: Builder, product: Product) -> list[int]:
    """The first is the rule's: only a long sum with few outputs needs cutting to keep every core busy."""
    m, n = product.a.size, product.b.size
    tile = tiles(builder, m, n, not product.a.along_k)[0]
    count = product.matrices * ceil_div(m, tile.rows) * ceil_div(n, tile.columns)
    # A driver's loop limit counts the loop over taps, and each tap's last test, as well as the terms.
    iterations = 1 + 2 / product.channels
    best = max(
        least_splits(builder, product, iterations), min(4 * builder.limits.units // count, product.k // _LONG_SUM)
    )
    return [best, *split_counts(builder, product, 1, iterations)[:4]]


def plan(builder: Builder, product: Product, offered_splits: list[int]) -> None:
    limits, m, n = builder.limits, product.a.size, product.b.size
    width, tile = limits.lanes, builder.choose("tile", tiles(builder, m, n, not product.a.along_k))
    row_tiles, panels = ceil_div(m, tile.rows), ceil_div(n, tile.columns)

    # An operand that is read many times is converted once, which keeps the inner loop to multiplying.
    product = pack_weights(builder, product, tile.columns, product.k, widen=row_tiles > 2)
    if not product.b.panel and row_tiles > 2:
        product = _pack_on_device(builder, product, tile.columns, width)
    narrow = product.a.tensor.dtype != builder.sum_dtype
    if product.a.scales or (narrow and panels > 2 and row_tiles > 2 and builder.has_room(product.a.tensor.size)):
        product = _widen_on_device(builder, product)

    span = ceil_div(product.k, builder.choose("splits", offered_splits))
    splits = ceil_div(product.k, span)
    block_bytes = 1024 * builder.choose("block", _BLOCK_KIB)
    blocks = ceil_div(row_tiles, max(1, block_bytes // (4 * tile.rows * min(product.channels, span))))
    block = ceil_div(row_tiles, blocks)

    bindings = [bind(product.a.tensor, 1, "a"), *_bind_b(product.b, width)]
    if product.a.padded and limits.cpu_vectors:
        bindings.append(_padding(builder, product))
    vector_y = not product.y_along_m and n % width == 0
    bindings += outputs(builder, product, splits, width if vector_y else 1)
    kernel = Kernel("gemm/gemm_register.j2", product, tile, width, panels, blocks, block, splits, span)
    builder.launch_items(kernel, bindings, product.matrices * splits * blocks * panels * block)
    if splits > 1:
        add_partial_sums(builder, product, splits)


def _bind_b(b: Operand, width: int) -> list[Binding]:
    return b.bindings(width if not b.along_k and b.run % width == 0 else 1, "b")


def _padding(builder: Builder, product: Product) -> Binding:
    """Binds something for rows in the padding to point at, which spares the inner loop a test."""
    a = bind(product.a.tensor)
    size = (product.channels - 1) * product.a.step + 1
    builder.pack("padding", a.dtype, size, lambda _: np.full(size, a.zero_point, a.dtype))
    return replace(a, role="padding", buffer="padding")


def _pack_on_device(builder: Builder, product: Product, panel: int, width: int) -> Product:
    """Copies a b that is not constant into panels, as part of the timed work."""
    b = product.b
    size = product.b_matrices * round_up(b.size, panel) * product.k
    if not builder.has_room(size):
        return product
    packed = builder.scratch("panels of b", builder.sum_dtype, size)
    bindings = [*_bind_b(b, width), bind_output(packed, width, "panels")]
    panels, slabs = ceil_div(b.size, panel), ceil_div(product.k, _PACK_DEPTH)
    kernel = Kernel("gemm/pack_panels.j2", product, panel, panels, _PACK_DEPTH, slabs)
    builder.launch_items(kernel, bindings, product.b_matrices * slabs * panels)
    return replace(product, b=Operand(packed, b.size, False, panel, panel, panel=panel, depth=product.k))


def _widen_on_device(builder: Builder, product: Product) -> Product:
    narrow = (a := product.a).tensor
    wide = builder.scratch(f"wide {narrow.name}", builder.sum_dtype, narrow.size)
    width = builder.width(a.run if a.scales else narrow.size)
    bindings = [*a.bindings(width, "narrow"), bind_output(wide, width, "wide")]
    builder.launch_stream(Kernel("gemm/widen.j2", narrow.size), bindings, narrow.size)
    return replace(product, a=replace(a, tensor=wide, scales=None))
