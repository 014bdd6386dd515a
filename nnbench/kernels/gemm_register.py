"""The CPU's product kernel: each work item keeps a tile of y in registers, and the caches do the staging."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builder import Binding, Builder, bind, ceil_div, round_up
from nnbench.kernels.product import Operand, Product, add_partial_sums, least_splits, outputs, pack_weights

_BLOCK_BYTES = 192 * 1024
"""Rows of a that meet every panel of b before the next rows are read: about half of a small L2 cache."""
_PACK_DEPTH = 64
_LONG_SUM = 4096


def plan(builder: Builder, product: Product) -> None:
    limits, m, n = builder.limits, product.a.size, product.b.size
    width = limits.lanes
    # Twelve sums, two vectors of b and a broadcast element of a fill AVX2's sixteen registers.
    vectors = min(4 if m < 3 else 2, ceil_div(n, width))
    rows = min(m, 8 if vectors == 1 or not limits.cpu_vectors else 6)
    panel, row_tiles = width * vectors, ceil_div(m, rows)
    panels = ceil_div(n, panel)

    # An operand that is read many times is converted once, which keeps the inner loop to multiplying.
    product = pack_weights(builder, product, panel, product.k, widen=row_tiles > 2)
    if not product.b.panel and row_tiles > 2:
        product = _pack_on_device(builder, product, panel, width)
    if product.a.tensor.dtype != builder.sum_dtype and panels > 2 and row_tiles > 2:
        product = _widen_on_device(builder, product)

    tiles = product.matrices * row_tiles * panels
    # A driver's loop limit counts the loop over taps, and each tap's last test, as well as the terms.
    splits = least_splits(builder, product, 1 + 2 / product.channels)
    splits = max(splits, min(4 * limits.units // tiles, product.k // _LONG_SUM))
    span = ceil_div(product.k, splits)
    splits = ceil_div(product.k, span)
    blocks = ceil_div(row_tiles, max(1, _BLOCK_BYTES // (4 * rows * min(product.channels, span))))
    block = ceil_div(row_tiles, blocks)

    bindings = [bind(product.a.tensor, 1, "a"), _bind_b(product.b, width)]
    if product.a.padded and limits.cpu_vectors:
        bindings.append(_padding(builder, product))
    vector_y = not product.y_along_m and n % width == 0
    bindings += outputs(builder, product, splits, width if vector_y else 1)
    builder.launch_items(
        "gemm_register",
        bindings,
        product.matrices * splits * blocks * panels * block,
        p=product,
        finish=product.finish,
        rows=rows,
        width=width,
        vectors=vectors,
        panels=panels,
        blocks=blocks,
        block=block,
        splits=splits,
        span=span,
    )
    if splits > 1:
        add_partial_sums(builder, product, splits)
    builder.describe("gemm_register", tile=f"{rows}x{panel}", width=width, splits=splits)


def _bind_b(b: Operand, width: int) -> Binding:
    return bind(b.tensor, width if not b.along_k and b.run % width == 0 else 1, "b")


def _padding(builder: Builder, product: Product) -> Binding:
    """Something for rows in the padding to point at, which spares the inner loop a test."""
    a = bind(product.a.tensor)
    size = (product.channels - 1) * product.a.step + 1
    builder.pack("padding", a.dtype, size, lambda _: np.full(size, a.zero_point, a.dtype))
    return replace(a, role="padding", buffer="padding")


def _pack_on_device(builder: Builder, product: Product, panel: int, width: int) -> Product:
    """Copy a b that is not constant into panels, as part of the timed work."""
    b = product.b
    size = product.matrices * round_up(b.size, panel) * product.k
    if not builder.has_room(size):
        return product
    packed = builder.scratch("panels of b", builder.sum_dtype, size)
    bindings = [
        _bind_b(b, width),
        Binding("panels", packed.name, packed.dtype, width, reads=False, writes=True),
    ]
    panels, slabs = ceil_div(b.size, panel), ceil_div(product.k, _PACK_DEPTH)
    builder.launch_items(
        "pack_panels",
        bindings,
        product.matrices * slabs * panels,
        p=product,
        width=width,
        vectors=panel // width,
        panels=panels,
        slabs=slabs,
        depth=_PACK_DEPTH,
    )
    return replace(product, b=Operand(packed, b.size, False, panel, panel, panel=panel, depth=product.k))


def _widen_on_device(builder: Builder, product: Product) -> Product:
    narrow = product.a.tensor
    if not builder.has_room(narrow.size):
        return product
    wide, width = builder.scratch(f"wide {narrow.name}", builder.sum_dtype, narrow.size), builder.width(narrow.size)
    bindings = [bind(narrow, width, "narrow"), Binding("wide", wide.name, wide.dtype, width, reads=False, writes=True)]
    each = width * builder.vectors_each
    builder.launch_items("widen", bindings, ceil_div(narrow.size, each), each=each, size=narrow.size)
    return replace(product, a=replace(product.a, tensor=wide))
