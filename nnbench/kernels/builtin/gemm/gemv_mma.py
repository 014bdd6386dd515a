"""A few rows by quantised weights, on NVIDIA's matrix cores, with nothing staged in shared memory."""

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, around
from nnbench.kernels.builtin.gemm import code_panels
from nnbench.kernels.builtin.gemm.code_panels import PANEL
from nnbench.kernels.builtin.gemm.product import Product, add_partial_sums, outputs
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.tensors.dtypes import INT32

_RUN, _WARP = 32, 32
_MOST_ROWS, _LIKELY_ROWS = 64, 32
_MOST_WARPS = 16


def suits(builder: Builder, product: Product) -> bool:
    a, b, limits = product.a, product.b, builder.limits
    if not (limits.matrix_cores and limits.language.inline_ptx) or product.conv or a.size > min(_MOST_ROWS, b.size):
        return False
    return code_panels.suit(product) and a.tensor.dtype.bits == 16 and product.k % _RUN == 0


def likely(product: Product) -> bool:
    """One row is quicker without them, since its groups can be smaller and so fill the GPU more evenly."""
    return 1 < product.a.size <= _LIKELY_ROWS


def plan(builder: Builder, product: Product) -> None:
    n, units = product.b.size, builder.limits.units
    panels = code_panels.packed(builder, product)
    runs = builder.choose("unroll", [each for each in (4, 2, 8, 1) if product.k % (_RUN * each) == 0])
    length, groups = product.k // (_RUN * runs), product.matrices * ceil_div(n, PANEL)
    most = min(_MOST_WARPS, builder.largest_group // _WARP, power_of_two(length))
    warps = builder.choose("sharers", around(most, 1, most))
    longest = max(1, length // warps)
    span = ceil_div(length, builder.choose("splits", around(max(1, min(units // groups // 2, longest)), 1, longest)))
    splits = ceil_div(length, span)

    words = [Binding("a", product.a.tensor.name, INT32, 4), panels.binding(4)]
    bindings = [*words, *outputs(builder, product, splits, 1 if n % 4 else 4)]
    kernel = Kernel("gemm/gemv_mma.j2", product, panels, runs, length, span, splits)
    builder.launch(kernel, bindings, groups * splits, _WARP * warps)
    if splits > 1:
        add_partial_sums(builder, product, splits)
