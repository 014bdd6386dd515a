"""Chooses the algorithm of a convolution."""

from nnbench.kernels.builtin.conv import direct, winograd
from nnbench.kernels.builtin.core import Builder, Variants, preferring, variants_of
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import conv_product
from nnbench.kernels.builtin.window import planner as window
from nnbench.problems.ops import Conv


@variants_of(Conv)
def variants(builder: Builder, op: Conv) -> Variants:
    """Winograd's never comes first: it cannot be checked as strictly, so it takes the tuner or the user to ask."""
    if op.groups > 1 and op.group_channels == 1:
        return window.variants(builder, op)
    product = conv_product(builder, op)
    found = gemm.variants(builder, product, "implicit_gemm")
    if winograd.suits(op):
        found["winograd"] = lambda: winograd.plan(builder, op, product.epilogue)
    if direct.suits(op):
        found["direct"] = lambda: direct.plan(builder, op, product)
    return preferring(found, "direct") if direct.likely(builder, op) else found
