"""Plans `moe_dense` as a batch of products, each of which looks its expert up."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import Builder, Epilogue, Kernel, Variants, bind, bind_output, preferring, variants_of
from nnbench.kernels.builtin.core.compressed import GroupScales
from nnbench.kernels.builtin.core.reduction import Reduction, reduction_group, reduction_items
from nnbench.kernels.builtin.gemm import gemv, gemv_mma
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.dense import logical_weights, with_scales
from nnbench.kernels.builtin.gemm.product import Product, Routing, dense_operand
from nnbench.problems.ops import MoeDense
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Tensor

_FEW_ROWS = 1.5
"""With at most this many tokens for an expert, reading its weights for each costs less than sorting them."""
_HEIGHTS, _CPU_HEIGHTS = (2, 4, 8, 16, 32, 64, 128), (2, 4, 6, 12, 24, 48)


@variants_of(MoeDense)
def variants(builder: Builder, op: MoeDense) -> Variants:
    usual = op.rows / np.count_nonzero(op.loads())
    found: Variants = {"grouped": lambda: _grouped(builder, op, usual), "gemv": lambda: _by_rows(builder, op)}
    return preferring(found, "gemv") if usual <= _FEW_ROWS else found


def _product(builder: Builder, op: MoeDense, x: Tensor, y: Tensor, height: int, routing: Routing) -> Product:
    a = dense_operand(x, height, op.channels, True)
    b = dense_operand(logical_weights(builder, op), op.out_channels, op.channels, True)
    product = Product(None, routing.table.size, 1, op.channels, a, b, Epilogue(y), False, b.size, 1, routing=routing)
    if builder.limits.cpu:  # a GPU reads the weights well as they lie
        product = replace(product, weights=lambda inputs: inputs["w"].swapaxes(1, 2))
    return with_scales(builder, op, product)


def _by_rows(builder: Builder, op: MoeDense) -> None:
    x, ids, y = (builder.tensors[name] for name in ("x", "ids", "y"))
    product = _product(builder, op, x, y, 1, Routing(ids, op.experts, op.top_k))
    on_cores = gemv_mma.suits(builder, product) and gemv_mma.likely(product)
    (gemv_mma if on_cores else gemv).plan(builder, product)


def _grouped(builder: Builder, op: MoeDense, usual: float) -> None:
    """The rows are copied into matrices of one height, each of which is for one expert, and are copied back after."""
    heights = _CPU_HEIGHTS if builder.limits.cpu_vectors else _HEIGHTS
    rule = next((each for each in heights if each >= usual), heights[-1])
    height = builder.choose("rows", sorted(heights, key=lambda each: abs(np.log(each / rule)))[:3], heights)
    matrices = min(op.rows, (op.rows + op.experts * (height - 1)) // height)
    places, routes = _sort(builder, op, height, matrices)

    def in_order(tensor: Tensor) -> Tensor:
        return builder.scratch(f"sorted {tensor.name}", tensor.dtype, matrices * height * tensor.shape[-1])

    def move(source: Tensor, target: Tensor, line: int, sharers: int) -> None:
        width = builder.width(line)
        each = line if builder.limits.cpu_vectors else width
        bindings = [bind(places), bind(source, width, "source"), bind_output(target, width, "target")]
        builder.launch_items(Kernel("moe/move_rows.j2", line, each, sharers), bindings, op.rows * line // each)

    x, y = builder.tensors["x"], builder.tensors["y"]
    move(x, in_order(x), op.channels, op.top_k)
    product = _product(builder, op, in_order(x), in_order(y), height, Routing(routes, op.experts, has_gaps=True))
    if isinstance(scales := product.a.scales, GroupScales):
        move(scales.tensor, moved := in_order(scales.tensor), scales.tensor.shape[-1], op.top_k)
        product = replace(product, a=replace(product.a, scales=replace(scales, tensor=moved)))
    builder.plan_variant(gemm.variants(builder, product), "product")
    move(in_order(y), y, op.out_channels, 0)


def _sort(builder: Builder, op: MoeDense, height: int, matrices: int) -> tuple[Tensor, Tensor]:
    """Returns each row's place among those of the matrices, and each matrix's expert."""
    sizes = {"ranks": op.rows, "counts": op.experts, "places": op.rows, "routes": matrices}
    ranks, counts, places, routes = (builder.scratch(name, INT32, size) for name, size in sizes.items())
    ids, items = bind(builder.tensors["ids"]), reduction_items(builder, op.experts, op.rows, False, loops=2)
    reduction = Reduction(op.experts, items, reduction_group(builder, items))
    bindings = [ids, bind_output(ranks), bind_output(counts)]
    builder.launch(Kernel("moe/count_rows.j2", reduction, op.rows), bindings, reduction.groups, reduction.local)
    bindings = [ids, bind(ranks), bind(counts), bind_output(places), bind_output(routes)]
    builder.launch_items(Kernel("moe/place_rows.j2", op.experts, height, matrices), bindings, op.rows)
    return places, routes
