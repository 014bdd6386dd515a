"""Matmul and convolution as one problem: y[g, m, n] = sum over k of a[g, m, k] * b[g, k, n].

A convolution's rows are its output pixels, its columns its filters, and its k runs over taps, then channels.
Nothing is unfolded in memory: `product.j2` says where each element of `a` is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nnbench.kernels.builtin.core import (
    Binding,
    Builder,
    Epilogue,
    Kernel,
    bind,
    bind_output,
    weighted_epilogue,
)
from nnbench.kernels.builtin.core.compressed import BlockPlanes, GroupScales
from nnbench.kernels.sizes import ceil_div, round_up
from nnbench.problems.ops import Conv, Matmul
from nnbench.tensors.dtypes import UINT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MAX_SPLITS = 256


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    size: int
    """It counts the rows of a, or the columns of b."""
    along_k: bool
    """It says whether neighbours in memory are neighbours in k, or else along `size`."""
    run: int
    """Its elements lie side by side in memory, in aligned runs of this length."""
    step: int
    """It is the distance in memory between neighbours in k, within one tap."""
    padded: bool = False
    """It says whether some elements are a convolution's padding, and not in memory."""
    panel: int = 0
    """If set, the operand is laid out as [g, size / panel, depth, panel], filled up with zeros."""
    depth: int = 0
    scales: GroupScales | BlockPlanes | None = None
    """If set, the tensor holds codes, which are turned into floats as they are loaded."""
    lowered: int = 0
    """It is what the kernel takes off each stored integer before it multiplies."""
    spare: int = 0
    """Memory holds this many further rows of a or columns of b, of zeros. An operand that lies along k has none."""

    @property
    def stored_size(self) -> int:
        return self.size + self.spare

    def line_length(self, k: int) -> int:
        """Returns how many elements lie from the start of one line in memory to that of the next."""
        return self.panel or (k if self.along_k else self.stored_size)

    @property
    def zero_point(self) -> int:
        return bind(self.tensor).zero_point - self.lowered

    def signed(self) -> "Operand":
        return replace(self, lowered=128 * (self.tensor.dtype == UINT8))

    def bindings(self, width: int, role: str) -> list[Binding]:
        return self.scales.bindings(self.tensor, width, role) if self.scales else [bind(self.tensor, width, role)]


@dataclass(frozen=True)
class Routing:
    """Each matrix of y is a product with one of the `experts` matrices of b, which `table` names."""

    table: Tensor
    experts: int
    sharers: int = 1
    """This many neighbouring matrices of y have the same one of a."""
    has_gaps: bool = False
    """It says whether the table has -1 for a matrix that is not wanted."""


@dataclass(frozen=True)
class Product:
    conv: Conv | None
    """It is the convolution whose windows are a's rows, if a is no plain matrix."""
    matrices: int
    taps: int
    channels: int
    a: Operand
    b: Operand
    epilogue: Epilogue
    y_along_m: bool
    """It says whether neighbours in y's memory are rows, and not columns."""
    y_run: int
    y_step: int
    """It is the distance in memory between neighbouring columns of y."""
    weights: Callable[[Arrays], Array] | None = None
    """Where b is constant, it makes b as [g, k, n] from the inputs."""
    routing: Routing | None = None
    quantised: "Product | None" = None
    """If set, b is described as it is once decoded, and this product has it as it is stored."""

    @property
    def b_matrices(self) -> int:
        return self.routing.experts if self.routing else self.matrices

    @property
    def k(self) -> int:
        return self.taps * self.channels

    @property
    def sides(self) -> tuple[int, int]:
        """It gives y's sides, with the one that lies along memory last."""
        return (self.b.size, self.a.size) if self.y_along_m else (self.a.size, self.b.size)


def matmul_product(op: Matmul) -> Product:
    a, b, *c = op.inputs()
    y = op.output()
    epilogue = Epilogue(y, factor=op.alpha * op.scale("a") * op.scale("b") / op.scale("y"))
    if c:
        epilogue = replace(epilogue, beta=op.beta * op.scale("c") / op.scale("y"), c=c[0])
    left = dense_operand(a, op.m, op.k, not op.transpose_a)
    right = dense_operand(b, op.n, op.k, op.transpose_b)
    return Product(None, op.matrices, 1, op.k, left, right, epilogue, False, op.n, 1)


def dense_operand(tensor: Tensor, size: int, k: int, along_k: bool) -> Operand:
    return Operand(tensor, size, along_k, run=k if along_k else size, step=1 if along_k else size)


def dense_product(x: Tensor, w: Tensor, epilogue: Epilogue) -> Product:
    """Describes x times the transpose of a constant w."""
    n, k = w.shape
    a, b = dense_operand(x, x.size // k, k, True), dense_operand(w, n, k, True)
    return Product(None, 1, 1, k, a, b, epilogue, False, n, 1, lambda inputs: inputs[w.name].T[None])


def conv_product(builder: Builder, op: Conv) -> Product:
    x, w = op.inputs()[:2]
    pixels, taps, image = map(math.prod, (op.out_size, op.kernel, op.in_size))
    padded = any(axis.padded for axis in op.axes())
    pointwise = taps == max(op.stride) == 1 and not padded
    if op.channels_last or image == 1:
        a = Operand(x, op.batch * pixels, True, op.group_channels, 1, padded)
    else:
        a = Operand(x, op.batch * pixels, False, pixels if pointwise else 1, image, padded)

    def weights(inputs: Arrays) -> Array:
        grouped = inputs["w"].reshape(op.groups, op.group_filters, op.group_channels, taps)
        return grouped.transpose(0, 3, 2, 1).reshape(op.groups, -1, op.group_filters)

    b = Operand(w, op.group_filters, False, 1, 1)
    along_m = not op.channels_last and pixels > 1
    y_run, y_step = (pixels, pixels) if along_m else (op.group_filters, 1)
    epilogue = weighted_epilogue(builder, op)
    return Product(op, op.groups, taps, op.group_channels, a, b, epilogue, along_m, y_run, y_step, weights)


def pack_weights(builder: Builder, product: Product, panel: int, depth: int, widen: bool = False) -> Product:
    """Has the host lay a constant b out in the panels that a kernel reads, and with `widen` in the sums' type."""
    b, weights = product.b, product.weights
    if weights is None:
        return product
    shape, zero = (product.b_matrices, depth, round_up(b.size, panel)), b.zero_point
    packed = replace(b.tensor, name=f"packed {b.tensor.name}")
    if widen := widen and builder.has_room(math.prod(shape)):
        packed = replace(packed, dtype=builder.sum_dtype, quant=None)

    def make(inputs: Arrays) -> Array:
        filled = np.full(shape, zero, packed.dtype)
        filled[:, : product.k, : b.size] = weights(inputs)
        if widen:
            filled -= zero
        return np.ascontiguousarray(filled.reshape(*shape[:2], -1, panel).swapaxes(1, 2))

    builder.pack(packed.name, packed.dtype, math.prod(shape), make)
    return replace(product, b=Operand(packed, b.size, False, panel, panel, panel=panel, depth=depth))


def pack_weights_along_k(builder: Builder, product: Product) -> Product:
    """Has the host lay a constant b out as [g, n, k]."""
    b, weights = product.b, product.weights
    if weights is None:
        return product
    packed, size = replace(b.tensor, name=f"packed {b.tensor.name}"), product.b_matrices * b.size * product.k
    builder.pack(packed.name, packed.dtype, size, lambda inputs: np.ascontiguousarray(weights(inputs).swapaxes(1, 2)))
    return replace(product, b=dense_operand(packed, b.size, product.k, True))


def outputs(builder: Builder, product: Product, splits: int, width: int) -> list[Binding]:
    """Binds any routes, and then where a product kernel stores: y, or with k split, one partial sum for each part."""
    routes = [bind(product.routing.table, 1, "routes")] if product.routing else []
    if splits == 1:
        return routes + product.epilogue.bindings(width)
    return [*routes, bind_output(partial_sums(builder, product, splits), width, "partial")]


def partial_sums(builder: Builder, product: Product, splits: int) -> Tensor:
    y = product.epilogue.y
    return builder.scratch(f"partial sums of {y.name}", builder.sum_dtype, splits * y.size)


def add_partial_sums(builder: Builder, product: Product, splits: int) -> None:
    width = builder.width(product.y_step if product.y_along_m else product.b.size)
    builder.require_loops(splits)
    bindings = [bind(partial_sums(builder, product, splits), width, "partial")]
    bindings += product.epilogue.bindings(width)
    kernel = Kernel("gemm/add_partial_sums.j2", product, splits)
    builder.launch_items(kernel, bindings, product.epilogue.y.size // width)


def least_splits(builder: Builder, product: Product, iterations_per_term: float) -> int:
    """Returns the number of parts into which k must be cut for a driver that limits loops."""
    limit = builder.limits.loop_limit
    return ceil_div(int(product.k * iterations_per_term) + 1, limit - 64) if limit else 1


def split_counts(builder: Builder, product: Product, depth: int, iterations_per_term: float) -> list[int]:
    """Returns the numbers of parts worth cutting k into, where each part is a whole number of steps of `depth`."""
    steps, size = ceil_div(product.k, depth), product.epilogue.y.size
    least = least_splits(builder, product, iterations_per_term)
    most = min(steps, _MAX_SPLITS, builder.limits.buffer_bytes // (8 * size), 2**28 // size)
    counts = {n for shift in range(_MAX_SPLITS.bit_length()) for n in (1 << shift, 3 << shift) if least < n <= most}
    return sorted({ceil_div(steps, ceil_div(steps, count)) for count in (least, *counts)})
