"""Chooses the kernel for a product."""

from nnbench.kernels import gemm_register, gemm_tiled
from nnbench.kernels.builder import Builder
from nnbench.kernels.product import Product


def multiply(builder: Builder, product: Product) -> None:
    if builder.limits.cpu or not any(gemm_tiled.fits(builder, tile) for tile in gemm_tiled.TILES):
        gemm_register.plan(builder, product)
    else:
        gemm_tiled.plan(builder, product)
