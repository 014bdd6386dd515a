"""Timed copies of the operands that special instructions cannot read as they are, or read only slowly."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nnbench.kernels.builtin.core import Builder
from nnbench.kernels.builtin.gemm import code_panels
from nnbench.kernels.builtin.gemm.chunks import CHUNK_BITS
from nnbench.kernels.builtin.gemm.product import Operand, Product, dense_operand
from nnbench.kernels.builtin.movement.planner import add_margins, permute
from nnbench.kernels.builtin.pointwise.planner import convert
from nnbench.kernels.sizes import round_up
from nnbench.tensors.dtypes import FLOAT8, FLOAT16, DType
from nnbench.tensors.tensor import Array, Arrays, Tensor

_LEAST_USES = 256
"""An element must take part in this many products before turning it over is faster than gathering it."""
_LEAST_WORK = 6_000_000
"""With fewer multiply-adds for each compute unit, two more launches would be most of the time."""
_MOST_GROWTH = 4 / 3
_ROWS_WORTH_A_COPY = 256
_AS_STORED = {"x": 1.0, "y": 1.0}
"""A copy has these scales, which change no value."""


class Copied(NamedTuple):
    product: Product
    """It is the product of the copies."""
    launches: dict[Tensor, Callable[[], None]]
    """For each copy, it holds the function that adds the launch which makes it."""

    def made(self, builder: Builder) -> Product:
        for copy, launch in self.launches.items():
            builder.scratch(copy.name, copy.dtype, copy.size)
            launch()
        return self.product


def for_cores(builder: Builder, product: Product) -> Copied:
    """Scales scaled weights, and lays along k what could not be read in chunks. This adds nothing to the plan.

    float8 is widened, unless it suits Hopper's own instructions.
    """
    copied, a, b = Copied(product, {}), product.a, product.b
    if decodes_tiles(builder, product):
        b = replace(b, tensor=replace(b.tensor, dtype=a.tensor.dtype), scales=None, run=product.k)
        return copied._replace(product=replace(product, a=replace(a, run=product.k), b=b, quantised=product))
    if a.scales or not builder.has_room(max(a.tensor.size, b.tensor.size)):
        return copied
    if b.scales:
        b = dense_operand(_widened(builder, b, a.tensor.dtype, copied), b.size, product.k, True)
        a = dense_operand(a.tensor, a.size, product.k, True)
    elif a.tensor.dtype == FLOAT8 and not takes_float8(builder, product):
        a = replace(a, tensor=_widened(builder, a, FLOAT16, copied))
        # The host widens constant weights as it packs them.
        wide = replace(b.tensor, dtype=FLOAT16) if product.weights else _widened(builder, b, FLOAT16, copied)
        b = replace(b, tensor=wide)
    elif _in_whole_chunks(product) and (a.tensor.dtype.bits != 16 or (product.conv and a.run * 16 % CHUNK_BITS)):
        return along_k(builder, product, _LEAST_USES)
    return copied._replace(product=replace(product, a=a, b=b))


def decodes_tiles(builder: Builder, product: Product) -> bool:
    """Quantised weights are decoded once for each tile of rows, unless so many rows repay a copy of them."""
    few = product.a.size <= _ROWS_WORTH_A_COPY or not builder.has_room(product.b.tensor.size)
    return few and code_panels.suit(product) and product.a.tensor.dtype.bits == 16


def takes_float8(builder: Builder, product: Product) -> bool:
    cores = builder.limits.matrix_cores
    return bool(cores and cores.hopper) and _in_whole_chunks(product)


def _in_whole_chunks(product: Product) -> bool:
    return product.channels * product.a.tensor.dtype.bits % CHUNK_BITS == 0


def along_k(builder: Builder, product: Product, least_uses: int) -> Copied:
    """Turns over each operand that needs it, if its elements take part in so many products."""
    copied, a, b = Copied(product, {}), product.a, product.b
    if not a.along_k and b.size * product.taps >= least_uses:
        a = _transposed(builder, product, a, copied)
        product = replace(product, conv=product.conv and product.conv.model_copy(update={"layout": "NHWC"}))
    if not (b.along_k or product.weights) and a.size >= least_uses:
        b = _transposed(builder, product, b, copied)
    return copied._replace(product=replace(product, a=a, b=b))


def aligned(builder: Builder, product: Product, multiple: int, across: bool = False) -> Copied:
    """Pads the operands with zeros to a `multiple` of channels. Nothing is copied if there is no need or no room.

    With `across`, so are the lines of a matrix that does not lie along k, since it will be read as it lies.
    """
    more, copied, weights = -product.channels % multiple, Copied(product, {}), product.weights
    a = _padded(builder, product, product.a, multiple, across, copied)
    b = product.b if weights else _padded(builder, product, product.b, multiple, across, copied)
    if b.scales or not copied.launches or not builder.has_room(max(a.tensor.size, b.tensor.size)):
        return Copied(product, {})

    def padded_weights(inputs: Arrays) -> Array:
        assert weights
        by_tap = weights(inputs).reshape(product.b_matrices, product.taps, product.channels, b.size)
        whole = np.full((*by_tap.shape[:2], product.channels + more, b.size), b.zero_point, by_tap.dtype)
        whole[:, :, : product.channels] = by_tap
        return whole.reshape(product.b_matrices, -1, b.size)

    conv = product.conv and product.conv.model_copy(update={"channels": product.matrices * (product.channels + more)})
    changed = replace(product, conv=conv, channels=product.channels + more, a=a, b=b)
    return copied._replace(product=replace(changed, weights=padded_weights if weights else None))


def pays_off(builder: Builder, product: Product, padded: Product, least_uses: int = _LEAST_USES) -> bool:
    """Tells whether the rules choose the `padded` product. Each copied element must be in so many products."""
    a, b = product.a, product.b
    uses = [b.size * product.taps] * (padded.a != a) + [a.size] * (padded.b != b)
    large = product.matrices * a.size * b.size * product.k >= _LEAST_WORK * builder.limits.units
    return large and min(uses) >= least_uses and padded.k <= _MOST_GROWTH * product.k


def _padded(
    builder: Builder, product: Product, operand: Operand, multiple: int, across: bool, copied: Copied
) -> Operand:
    x, op, channels = operand.tensor, product.conv, round_up(product.channels, multiple)
    spare = -operand.size % multiple if across and not (op or operand.along_k) else 0
    if channels == product.channels and not spare:
        return operand
    inner = 1 if operand.along_k else math.prod(op.in_size) if op else operand.size
    axes = [(x.size // (product.channels * inner), 0, 0), (product.channels, 0, channels - product.channels)]
    axes += [] if operand.along_k else [(inner, 0, spare)]
    copy = replace(_copy_of(x, x.dtype), shape=(math.prod(map(sum, axes)),))
    copied.launches[copy] = partial(add_margins, builder, x, axes, "zeros", copy, _AS_STORED)
    if operand.along_k:
        return replace(operand, tensor=copy, run=channels)
    return replace(operand, tensor=copy, run=operand.run + spare, step=operand.step + spare, spare=spare)


def _widened(builder: Builder, operand: Operand, dtype: DType, copied: Copied) -> Tensor:
    copy, width = _copy_of(operand.tensor, dtype), builder.width(operand.run if operand.scales else operand.tensor.size)
    copied.launches[copy] = partial(convert, builder, operand.bindings(width, "x"), copy)
    return copy


def _transposed(builder: Builder, product: Product, operand: Operand, copied: Copied) -> Operand:
    """A matrix is transposed, and an image goes from NCHW to NHWC."""
    x, op = operand.tensor, product.conv
    shape = (op.batch, op.channels, math.prod(op.in_size)) if op else (product.matrices, product.k, operand.size)
    copy = _copy_of(x, x.dtype)
    copied.launches[copy] = partial(permute, builder, x, shape, (0, 2, 1), copy, _AS_STORED)
    return Operand(copy, operand.size, True, product.channels, 1, operand.padded)


def _copy_of(tensor: Tensor, dtype: DType) -> Tensor:
    return Tensor(f"copy of {tensor.name}", (tensor.size,), dtype, quant=tensor.quant)
