"""Dense layers, also those whose operands are stored with scales."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import (
    Builder,
    Epilogue,
    Kernel,
    Variants,
    bind,
    bind_output,
    variants_of,
    weighted_epilogue,
)
from nnbench.kernels.builtin.core.compressed import GroupScales, block_planes
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import Product, dense_product
from nnbench.kernels.builtin.reduce.planner import fold
from nnbench.problems.ops import Dense
from nnbench.problems.ops.linear import Linear
from nnbench.tensors.dtypes import FLOAT32, INT32, UINT8
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays, Tensor


@variants_of(Dense)
def variants(builder: Builder, op: Dense) -> Variants:
    if op.dynamic:
        return {"dynamic": lambda: _dynamic(builder, op)}
    product = dense_product(builder.tensors["x"], logical_weights(builder, op), weighted_epilogue(builder, op))
    return gemm.variants(builder, with_scales(builder, op, product))


def with_scales(builder: Builder, op: Linear, product: Product) -> Product:
    """Compressed operands stay so in memory, and are decoded as each kernel loads them. Matrix cores get a copy."""
    a, b, tensors = product.a, product.b, builder.tensors
    if op.w_format:
        b, run = replace(b, scales=block_planes(builder, tensors["w"], op.w_format)), op.w_format.group_size
    elif op.scaled_weights:
        b, run = replace(b, scales=GroupScales(tensors["w_scales"], op.group_length)), op.group_length
    elif run := op.scale_block or 0:
        a = replace(a, scales=GroupScales(tensors["x_scales"], run))
        b = replace(b, scales=GroupScales(tensors["w_scales"], run, (op.out_channels, op.channels)))
    else:
        return product
    return replace(product, a=replace(a, run=run), b=replace(b, run=run), weights=None)


def logical_weights(builder: Builder, op: Linear) -> Tensor:
    """Returns w with one element for each weight, even in a block format."""
    w = builder.tensors["w"]
    return replace(w, shape=(*w.shape[:-1], op.channels))


def _dynamic(builder: Builder, op: Dense) -> None:
    """Finds the range of x, quantises it, multiplies integers, and takes x's zero point off the sums afterwards."""
    (x, w, scales), size = op.inputs()[:3], op.batch * op.channels
    ends = [builder.scratch(name, FLOAT32, 1) for name in ("least", "greatest")]
    fold(builder, x, (size,), (0,), ends[0], "min")
    fold(builder, x, (size,), (0,), ends[1], "max")

    steps = replace(builder.scratch("steps", UINT8, size), quant=Quant((1.0,), 128))
    width = builder.width(size)
    bindings = [bind(x, width), *map(bind, ends), bind_output(steps, width)]
    builder.launch_stream(Kernel("gemm/quantise.j2", size), bindings, size)

    sums, builder.sum_dtype = builder.scratch("sums", FLOAT32, op.output().size), INT32
    codes = replace(w, quant=Quant((1.0,), op.w_offset))
    builder.plan_variant(gemm.variants(builder, dense_product(steps, codes, Epilogue(sums))), "product")

    def row_sums(inputs: Arrays) -> Array:
        return np.asarray(inputs["w"].sum(1, dtype=float) - op.w_offset * op.channels, FLOAT32.numpy)

    builder.sum_dtype = FLOAT32
    rows = builder.pack("row sums", FLOAT32, op.out_channels, row_sums)
    epilogue, width = weighted_epilogue(builder, op), builder.width(op.out_channels)
    bindings = [bind(sums, width), *map(bind, ends), bind(rows, width, "row_sums"), bind(scales, width)]
    kernel = Kernel("gemm/dequantise.j2", op.out_channels, epilogue)
    builder.launch_items(kernel, bindings + epilogue.bindings(width), sums.size // width)
