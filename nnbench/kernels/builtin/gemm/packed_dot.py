"""Products of 8-bit integers by an instruction that multiplies four pairs of signed bytes and adds them up.

Four neighbours along k make one word, and the tiled kernel then runs on a product of words. Unsigned bytes are made
signed as they are loaded, which lowers their zero point by 128.
"""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import Builder
from nnbench.kernels.builtin.gemm import copies, tiled
from nnbench.kernels.builtin.gemm.product import Operand, Product
from nnbench.kernels.builtin.gemm.tiling import Costs, GroupTile
from nnbench.tensors.dtypes import INT8, INT32, UINT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

_IN_A_WORD = 4
_LEAST_USES = 64
"""A byte must take part in this many products before turning it over pays."""


def costs(builder: Builder, product: Product) -> Costs:
    """Ranks the tiles and splits, cheapest first. There are none where the device or the operands do not suit."""
    a, b = product.a, product.b
    if builder.limits.cpu or not builder.limits.packed_dot:
        return {}
    if b.scales or not {a.tensor.dtype, b.tensor.dtype} <= {INT8, UINT8}:
        return {}
    if not builder.has_room(max(a.tensor.size, b.tensor.size) // _IN_A_WORD):
        return {}
    if (padded := copies.aligned(builder, product, _IN_A_WORD).product).channels % _IN_A_WORD:
        return {}
    return tiled.costs(builder, _in_words(copies.along_k(builder, padded, 0).product))


def likely(builder: Builder, product: Product) -> bool:
    padded = copies.aligned(builder, product, _IN_A_WORD).product
    if padded is not product and not copies.pays_off(builder, product, padded, _LEAST_USES):
        return False
    turned = copies.along_k(builder, padded, _LEAST_USES).product
    return turned.a.along_k and (turned.b.along_k or bool(turned.weights))


def plan(builder: Builder, product: Product, tile: GroupTile, splits: int) -> None:
    product = copies.aligned(builder, product, _IN_A_WORD).made(builder)
    product = copies.along_k(builder, product, 0).made(builder)
    product = replace(product, a=product.a.signed(), b=product.b.signed())
    tiled.plan(builder, _in_words(product), tile, splits, of_bytes=product)


def _in_words(product: Product) -> Product:
    def words_of(operand: Operand) -> Operand:
        tensor = Tensor(operand.tensor.name, (operand.tensor.size // _IN_A_WORD,), INT32)
        return replace(operand, tensor=tensor, run=operand.run // _IN_A_WORD, lowered=0)

    def weights(inputs: Arrays) -> Array:
        assert product.weights
        signed = product.weights(inputs).astype(np.int16) - product.b.lowered
        return np.ascontiguousarray(signed.swapaxes(1, 2), np.int8).view("<i4").swapaxes(1, 2)

    conv = product.conv and product.conv.model_copy(update={"channels": product.conv.channels // _IN_A_WORD})
    a, b, channels = words_of(product.a), words_of(product.b), product.channels // _IN_A_WORD
    return replace(product, conv=conv, channels=channels, a=a, b=b, weights=weights if product.weights else None)
