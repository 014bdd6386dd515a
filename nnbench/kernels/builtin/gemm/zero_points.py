"""What a kernel that multiplies stored integers needs, in order to take their zero points off its sums.

With A = a - za and B = b - zb, the sum of A * B is that of a * b, less zb * sum(A), za * sum(B) and k * za * zb.
"""

import numpy as np

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, bind, bind_output
from nnbench.kernels.builtin.core.reduction import Reduction, reduction_group, reduction_items
from nnbench.kernels.builtin.gemm.product import Operand, Product
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Array, Arrays

_PADDING = 16
"""It is the size of one load in bytes."""


def bindings(builder: Builder, product: Product) -> list[Binding]:
    """Binds `a_sums` and `b_sums`, each if the other operand has a zero point."""
    a, b, found = product.a, product.b, []
    if b.zero_point:
        found.append(_line_sums(builder, product, "a", a))
    if a.zero_point:
        found.append(_weight_sums(builder, product) if product.weights else _line_sums(builder, product, "b", b))
    return found


def padding(builder: Builder, a: Operand) -> list[Binding]:
    """Binds what a kernel copies in place of a convolution's padding, unless that is zeros."""
    if not (a.zero_point and a.padded):
        return []
    dtype = a.tensor.dtype
    builder.pack("padding", dtype, _PADDING, lambda _: np.full(_PADDING, a.zero_point, dtype.numpy))
    return [Binding("padding", "padding", INT32, 4)]


def _weight_sums(builder: Builder, product: Product) -> Binding:
    def make(inputs: Arrays) -> Array:
        assert product.weights
        sums = product.weights(inputs).sum(1, np.int64) - product.k * bind(product.b.tensor).zero_point
        return np.asarray(sums.astype(np.int32))

    return bind(builder.pack("sums of b", INT32, product.matrices * product.b.size, make), 1, "b_sums")


def _line_sums(builder: Builder, product: Product, name: str, operand: Operand) -> Binding:
    sums = builder.scratch(f"sums of {name}", INT32, product.matrices * operand.size)
    width, interleaved = builder.width(operand.run), not operand.along_k
    count, length = (sums.size // width, product.k) if interleaved else (sums.size, product.k // width)
    items = reduction_items(builder, count, length, interleaved)
    reduction = Reduction(count, items, reduction_group(builder, items), interleaved)
    written = bind_output(sums, width if interleaved else 1, "y")
    kernel = Kernel("gemm/line_sums.j2", product, name, operand, reduction)
    builder.launch(kernel, [bind(operand.tensor, width, "x"), written], reduction.groups, reduction.local)
    return bind(sums, 1, f"{name}_sums")
