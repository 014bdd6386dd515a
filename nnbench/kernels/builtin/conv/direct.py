"""Direct convolution: a work item slides its filters along a strip of one row, and loads each input once a row."""

from nnbench.kernels.builtin.core import Builder, ItemTile, Kernel, bind
from nnbench.kernels.builtin.gemm import register
from nnbench.kernels.builtin.gemm.product import Product, outputs, pack_weights
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops import Conv

_WIDEST_KERNEL = 16
"""A row of the kernel is unrolled."""
_GPU_TILES = ((4, 8), (4, 16), (8, 8), (2, 16), (2, 8), (4, 4), (1, 4))
"""Each has the pixels of a strip, and the filters."""
_LONG_STRIP = (8, 4)
_BUSY_OUTPUTS = 2**15
"""This many outputs for each unit give it a thousand long strips."""


def suits(op: Conv) -> bool:
    return op.kernel[1] <= _WIDEST_KERNEL and not op.depth


def likely(builder: Builder, op: Conv) -> bool:
    """With few channels, a CPU's implicit product spends its time finding each tap. Few filters waste a GPU's tiles."""
    if builder.limits.cpu:
        few = builder.limits.cpu_vectors and op.group_channels <= 4
    else:
        few = max(op.group_channels, op.group_filters) <= (4 if op.channels_last else 8)
    return few and op.kernel[1] > 1


def plan(builder: Builder, op: Conv, product: Product) -> None:
    limits, (rows, columns), filters = builder.limits, op.axes(), op.group_filters
    builder.require_loops((rows.kernel + 2) * (op.group_channels + 2))
    width = limits.lanes
    if limits.cpu:
        offered = register.tiles(builder, columns.out, filters)
    else:
        # In NHWC, neighbouring items have different groups' weights, which a long strip loads less often.
        long = op.channels_last and op.groups > 1 and op.output().size >= _BUSY_OUTPUTS * limits.units
        sizes = (_LONG_STRIP, *_GPU_TILES) if long else _GPU_TILES
        offered = [
            ItemTile(min(wide, columns.out), min(deep, width * ceil_div(filters, width))) for wide, deep in sizes
        ]
    tile = builder.choose("tile", offered)
    product = pack_weights(builder, product, tile.columns, product.k, widen=True)
    strips, panels = ceil_div(columns.out, tile.rows), ceil_div(filters, tile.columns)
    bindings = [bind(product.a.tensor, 1, "a"), bind(product.b.tensor, width, "b")]
    bindings += outputs(builder, product, 1, width if not product.y_along_m and filters % width == 0 else 1)
    items = op.groups * op.batch * rows.out * strips * panels
    kernel = Kernel("conv/direct.j2", product, tile, strips, panels)
    builder.launch_items(kernel, bindings, items, builder.choose_group())
