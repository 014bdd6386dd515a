"""Dense layers, also those whose x is of floats and whose weights are integers with scales."""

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
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import dense_product
from nnbench.kernels.builtin.reduce.planner import fold
from nnbench.problems.ops import Dense
from nnbench.tensors.dtypes import FLOAT32, INT32, UINT8
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays


@variants_of(Dense)
def variants(builder: Builder, op: Dense) -> Variants:
    """Scaled weights stay packed in memory, and are scaled as each kernel loads them. Matrix cores get a copy."""
    if op.dynamic:
        return {"dynamic": lambda: _dynamic(builder, op)}
    product = dense_product(builder.tensors["x"], builder.tensors["w"], weighted_epilogue(builder, op))
    if not (scales := builder.tensors.get("w_scales")):
        return gemm.variants(builder, product)
    a, b = (replace(each, run=op.group_length) for each in (product.a, product.b))
    return gemm.variants(builder, replace(product, a=a, b=replace(b, scales=scales), weights=None))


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
