"""Winograd convolution: transform tiles of x, take one product for each point of a tile, and transform back.

Along one axis, y = A'[(G w) * (B' x)], where G and A evaluate polynomials at a few points and B' interpolates.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from nnbench.kernels.builtin.core import Builder, Epilogue, Kernel, bind, bind_output
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import Product, dense_operand
from nnbench.kernels.sizes import ceil_div, round_up
from nnbench.problems.ops import Conv
from nnbench.problems.ops.window import Axis
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_POINTS = {2: (0, 1, -1), 4: (0, 0.75, -0.75, 1.5, -1.5)}
"""Each side of a tile of y has these points and infinity. The usual 0, 1 and 2 would amplify errors 31 times, not 9."""


@dataclass(frozen=True)
class Transforms:
    inputs: Array
    weights: Array
    outputs: Array

    @property
    def amplification(self) -> float:
        """It is the rounding error of a tile's worst output over that of a direct sum, for independent inputs.

        Each point's sum errs in proportion to its terms, whose variance is that of a direct term times the squared
        lengths of its rows of B' and G. A' adds those errors up, where a direct sum adds three. Two axes square
        the ratio of variances, so it is also the ratio of errors.
        """
        variances = (self.inputs**2).sum(axis=1) * (self.weights**2).sum(axis=1)
        return float((self.outputs**2 @ variances).max() / 3)


@dataclass(frozen=True)
class WinogradTiles:
    """The tiles of y, which are `side` square. See `winograd.j2`."""

    rows: Axis
    columns: Axis
    batch: int
    channels_last: bool
    side: int
    count: int
    """It is rounded up, if work items run along the tiles."""
    by_channel: bool
    """It says whether neighbouring work items have neighbouring channels, and not tiles."""


@cache
def transforms(outputs: int) -> Transforms:
    points = np.array(_POINTS[outputs], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [*(np.append(polynomial.polyfromroots(each), 0) for each in others), polynomial.polyfromroots(points)]
    scales = [*(np.prod(point - each) for point, each in zip(points, others, strict=True)), 1]

    def evaluating(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.array(inputs), evaluating(3) / np.array(scales)[:, None], evaluating(outputs).T)


def suits(op: Conv) -> bool:
    return op.kernel == (3, 3) and op.stride == op.dilation == (1, 1) and op.groups == 1 and not op.quantised


def plan(builder: Builder, op: Conv, epilogue: Epilogue) -> None:
    rows, columns = op.axes()

    def tile_count(side: int) -> int:
        return op.batch * ceil_div(rows.out, side) * ceil_div(columns.out, side)

    def cost(side: int) -> int:
        """With few tiles, reading the transformed weights takes longer than multiplying by them."""
        return (side + 2) ** 2 * max(tile_count(side), 32)

    side = builder.choose("outputs", sorted(_POINTS, key=cost))
    matrices, points = transforms(side), (side + 2) ** 2
    builder.plan.amplification = matrices.amplification
    # Transformed tensors are [point, tile, channel]; but a GPU's neighbouring items must follow x along its rows.
    by_channel = op.channels_last or builder.limits.cpu
    tiles = tile_count(side) if by_channel else round_up(tile_count(side), 4)
    spread = builder.scratch("transformed x", FLOAT32, points * tiles * op.channels)
    summed = builder.scratch("transformed y", FLOAT32, points * tiles * op.filters)
    layout = WinogradTiles(rows, columns, op.batch, op.channels_last, side, tiles, by_channel)

    width = builder.width(op.channels) if by_channel else 1
    bindings = [bind(builder.tensors["x"], width if op.channels_last else 1), bind_output(spread, width, "points")]
    items = tiles * op.channels // width
    builder.launch_items(Kernel("conv/winograd_in.j2", layout, op.channels, matrices.inputs), bindings, items)

    def weights(inputs: Arrays) -> Array:
        both = np.kron(matrices.weights, matrices.weights)
        return np.asarray(both @ inputs["w"].transpose(2, 3, 1, 0).reshape(9, -1)).reshape(points, op.channels, -1)

    a = dense_operand(spread, tiles, op.channels, by_channel)
    b = dense_operand(
        Tensor("transformed w", (points, op.channels, op.filters), FLOAT32), op.filters, op.channels, False
    )
    product = Product(None, points, 1, op.channels, a, b, Epilogue(summed), False, op.filters, 1, weights)
    if not by_channel:
        product = replace(product, y_along_m=True, y_run=tiles, y_step=tiles)
    offered = gemm.variants(builder, product)
    builder.plan_variant({name: each for name, each in offered.items() if name != "gemv"}, "product")

    width = builder.width(op.filters) if by_channel else 1
    bindings = [bind(summed, width, "points"), *epilogue.bindings(width if op.channels_last else 1)]
    items = tiles * op.filters // width
    kernel = Kernel("conv/winograd_out.j2", layout, op.filters, matrices.outputs, epilogue)
    builder.launch_items(kernel, bindings, items)
