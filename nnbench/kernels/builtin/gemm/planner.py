"""Chooses the kernel for a product."""

from collections.abc import Callable
from functools import partial

from nnbench.kernels.builtin.core import Builder, Variants, preferring, variants_of
from nnbench.kernels.builtin.gemm import cores, gemv, gemv_mma, packed_dot, register, tiled
from nnbench.kernels.builtin.gemm.product import Product, matmul_product
from nnbench.kernels.builtin.gemm.tiling import Costs, GroupTile
from nnbench.problems.ops import Matmul

_WORTH_TRYING = 1.5
"""The tuner is offered a choice that a cost model thinks up to this many times slower than its best."""


@variants_of(Matmul)
def matmul(builder: Builder, op: Matmul) -> Variants:
    return variants(builder, matmul_product(op))


def variants(builder: Builder, product: Product, plain: str = "gemm") -> Variants:
    """`plain` names the variant that leaves each sum whole, as far as the driver's limit on loops allows."""
    found = _tiled(builder, product, plain) if not builder.limits.cpu else {}
    found = found or _in_registers(builder, product, plain)
    if word_costs := packed_dot.costs(builder, product):
        found["packed_dot"] = partial(_follow_model, builder, product, word_costs, packed_dot.plan)
        found = preferring(found, "packed_dot") if packed_dot.likely(builder, product) else found
    if costs := cores.costs(builder, product):
        found["matrix_cores"] = partial(_on_cores, builder, product, costs)
        beaten = next(iter(found)) == "packed_dot" and cores.mostly_gathers(builder, product)
        found = preferring(found, "matrix_cores") if cores.likely(builder, product) and not beaten else found
    if gemv.suits(product):
        found["gemv"] = partial(gemv.plan, builder, product)
        found = preferring(found, "gemv") if gemv.likely(builder, product) else found
    if gemv_mma.suits(builder, product):
        found["gemv_cores"] = partial(gemv_mma.plan, builder, product)
        found = preferring(found, "gemv_cores") if gemv_mma.likely(product) else found
    return found


def _tiled(builder: Builder, product: Product, plain: str) -> Variants:
    costs = tiled.costs(builder, product)
    least = {tile: min(splits for other, splits in costs if other == tile) for tile in {tile for tile, _ in costs}}
    kinds: dict[str, Costs] = {}
    for (tile, splits), cost in costs.items():
        kinds.setdefault(plain if splits == least[tile] else "split_k", {})[tile, splits] = cost
    return {name: partial(_follow_model, builder, product, each, tiled.plan) for name, each in kinds.items()}


def _on_cores(builder: Builder, product: Product, costs: Costs) -> None:
    if (aligned := cores.aligned(builder, product)) is not product:
        costs = cores.costs(builder, aligned)
    _follow_model(builder, aligned, costs, cores.plan)


def _follow_model(
    builder: Builder, product: Product, costs: Costs, plan: Callable[[Builder, Product, GroupTile, int], None]
) -> None:
    def promising(choices: list[tuple[GroupTile, int]]) -> list[tuple[GroupTile, int]]:
        return [each for each in choices if costs[each] <= _WORTH_TRYING * costs[choices[0]]]

    tile = builder.choose("tile", [tile for tile, _ in promising(list(costs))], [tile for tile, _ in costs])
    own = [each for each in costs if each[0] == tile]
    plan(builder, product, tile, builder.choose("splits", [n for _, n in promising(own)], [n for _, n in own]))


def _in_registers(builder: Builder, product: Product, plain: str) -> Variants:
    offered = register.splits_worth_trying(builder, product)
    least = min(offered)
    found: Variants = {plain: partial(register.plan, builder, product, [least])}
    if more := [splits for splits in offered if splits > least]:
        found["split_k"] = partial(register.plan, builder, product, more)
    return preferring(found, "split_k") if offered[0] > least else found
