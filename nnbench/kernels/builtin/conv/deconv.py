"""A transposed convolution as a product and a sum, with no multiplication wasted on the zeros between pixels."""

import math
from dataclasses import replace
from itertools import accumulate
from operator import mul

from nnbench.kernels.builtin.core import Builder, Epilogue, Kernel, bind, implements, weighted_epilogue
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import conv_product
from nnbench.problems.ops import Conv, Deconv
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays


@implements(Deconv, "col2im")
def plan(builder: Builder, op: Deconv) -> None:
    """A 1x1 convolution gives what each pixel adds through each tap. Each pixel of y then gathers its share."""
    (x, w), taps = op.inputs()[:2], math.prod(op.kernel)
    sizes = {key: getattr(op, key) for key in ("batch", "channels", "depth", "height", "width", "layout", "groups")}
    pointwise = Conv(**sizes, kernel=(1,), out_channels=taps * op.out_channels, bias=False)
    shares = builder.scratch("shares", FLOAT32, pointwise.output().size)

    def weights(inputs: Arrays) -> Array:
        """A group's columns are by tap, and then by filter."""
        grouped = inputs["w"].reshape(op.groups, op.channels // op.groups, -1, taps)
        return grouped.swapaxes(2, 3).reshape(op.groups, op.channels // op.groups, -1)

    product = conv_product(builder, pointwise)
    a, b = replace(product.a, tensor=x), replace(product.b, tensor=w)
    product = replace(product, a=a, b=b, epilogue=Epilogue(shares), weights=weights)
    builder.plan_variant(gemm.variants(builder, product), "product")

    epilogue = weighted_epilogue(builder, op)
    width = builder.width(op.out_channels // op.groups) if op.channels_last else 1
    builder.require_loops(taps + sum(accumulate(op.kernel[:-1], mul)))
    bindings = [bind(shares, width), *epilogue.bindings(width)]
    kernel = Kernel("conv/add_taps.j2", op, epilogue)
    builder.launch_items(kernel, bindings, op.output().size // width, builder.choose_group())
