"""Kernels that reduce a row and then rewrite it: softmax and normalisation. See `row.j2`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from nnbench.kernels.builtin.core import Builder, Kernel, Variants, around, bind, bind_output, preferring, variants_of
from nnbench.kernels.builtin.core.reduction import Reduction, choose_reduction_items, reduction_items
from nnbench.kernels.builtin.reduce.planner import normalise_images
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.problems.ops import Norm, Softmax
from nnbench.tensors.dtypes import FLOAT32

_PASSES = 3
_MOST_HELD = 32
"""One work item may keep this many vectors of a row in registers."""
_USUALLY_HELD = 8
_LONG_ROW = 4096
"""One group takes longer over this many vectors than a second launch does."""
_NEIGHBOURS = 8
"""With fewer interleaved reductions in a group, their reads would not fill a cache line."""


@dataclass(frozen=True)
class RowShare:
    """One row, in vectors of `width`, as the `items` work items of its reduction go over it."""

    length: int
    width: int
    step: int
    """It counts the elements from one vector to the next."""
    items: int
    held: int
    """Each work item keeps this many vectors in registers. With none, it reads them again on each pass."""


@variants_of(Softmax)
def softmax(builder: Builder, op: Softmax) -> Variants:
    pixels = op.height * op.width
    # In NCHW a row's elements are an image apart, so a vector holds neighbouring rows instead.
    stride = 1 if op.channels_last else pixels
    width = builder.width(stride if stride > 1 else op.channels)
    rows, length = (
        (op.batch * pixels // width, op.channels) if stride > 1 else (op.batch * pixels, op.channels // width)
    )
    kernel = partial(Kernel, "rowwise/softmax.j2", logit_scale=op.logit_scale, scales=builder.scales())
    variants = _row_variants(builder, kernel, rows, length, width, stride)
    if builder.limits.cpu or stride > 1 or builder.group < 2 or length < 2 * builder.group:
        return variants
    variants["split_row"] = partial(_split_rows, builder, op, rows, length, width)
    return preferring(variants, "split_row") if 2 * rows <= builder.limits.units and length >= _LONG_ROW else variants


def _split_rows(builder: Builder, op: Softmax, rows: int, length: int, width: int) -> None:
    items, most = builder.group, length // builder.group
    rule = min(most, ceil_div(4 * builder.limits.units, rows))
    span = ceil_div(length, builder.choose("splits", around(rule, 1, most)))
    splits = ceil_div(length, span)
    builder.require_loops(2 * ceil_div(span + splits, items))
    (x, y), totals = op.all_tensors(), builder.scratch("totals", FLOAT32, 2 * rows * splits)
    reduction = Reduction(rows * splits, items, items)
    kernel = Kernel("rowwise/softmax_parts.j2", length, span, splits, reduction, op.logit_scale, builder.scales())
    builder.launch(kernel, [bind(x, width), bind_output(totals)], reduction.groups, items)
    builder.launch(kernel, [bind(x, width), bind(totals), bind(y, width)], reduction.groups, items)


@variants_of(Norm)
def norm(builder: Builder, op: Norm) -> Variants:
    if op.on_images:
        return {"moments": partial(normalise_images, builder, op)}
    width = builder.width(op.channels)
    kernel = partial(Kernel, "rowwise/norm.j2", centred=op.form == "layer", epsilon=op.epsilon)
    return _row_variants(builder, kernel, op.batch, op.channels // width, width, 1)


def _row_variants(
    builder: Builder, kernel: Callable[[RowShare, Reduction], Kernel], rows: int, length: int, width: int, stride: int
) -> Variants:
    """`length` counts vectors."""
    bindings, interleaved = [bind(tensor, width) for tensor in builder.tensors.values()], stride > 1
    neighbours = min(_NEIGHBOURS, power_of_two(rows)) if interleaved else 1
    # A reduction passes up to one vector for each work item through shared memory.
    largest = min(builder.largest_group, power_of_two(builder.limits.shared_bytes // 16 + 1) // 2)
    least = power_of_two(ceil_div(length, _MOST_HELD))

    def launch(held: bool) -> None:
        rule = reduction_items(builder, rows, length, interleaved, loops=_PASSES)
        if held:
            rule = max(rule, least, min(power_of_two(ceil_div(length, _USUALLY_HELD)), largest // neighbours))
        items = choose_reduction_items(builder, rule, min(length, largest), least if held else 1)
        local = builder.choose_group(items if builder.limits.cpu else max(items, min(items * neighbours, largest)))
        reduction = Reduction(rows, items, local, interleaved)
        row = RowShare(length, width, stride if interleaved else width, items, ceil_div(length, items) if held else 0)
        builder.launch(kernel(row, reduction), bindings, reduction.groups, local)

    variants: Variants = {"three_pass": partial(launch, held=False)}
    if not builder.limits.cpu and least * neighbours <= largest:
        return {"one_pass": partial(launch, held=True), **variants}
    return variants
