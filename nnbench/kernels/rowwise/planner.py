"""Kernels that fold a row and then rewrite it: softmax and normalisation. See `source/row.j2`."""

from functools import partial
from typing import Any

from nnbench.kernels.core import reduction
from nnbench.kernels.core.builder import Builder, Ways, bind, ceil_div, power_of_two
from nnbench.ops import Norm, Softmax

_PASSES = 3
_MOST_HELD = 32
"""Vectors of a row that one work item may keep in registers."""
_USUALLY_HELD = 8
_NEIGHBOURS = 8
"""Interleaved teams in a group: with fewer, their reads would not fill a cache line."""


def softmax(builder: Builder, op: Softmax) -> Ways:
    pixels = op.height * op.width
    # In NCHW a row's elements are an image apart, so a vector holds neighbouring rows instead.
    stride = 1 if op.channels_last else pixels
    width = builder.width(stride if stride > 1 else op.channels)
    rows, length = (
        (op.batch * pixels // width, op.channels) if stride > 1 else (op.batch * pixels, op.channels // width)
    )
    return _ways(builder, "softmax", rows, length, width, stride)


def norm(builder: Builder, op: Norm) -> Ways:
    width = builder.width(op.channels)
    return _ways(builder, "norm", op.batch, op.channels // width, width, 1)


def _ways(builder: Builder, template: str, rows: int, length: int, width: int, stride: int) -> Ways:
    """`length` counts vectors."""
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    context: dict[str, Any] = {"length": length, "stride": stride}
    neighbours = min(_NEIGHBOURS, power_of_two(rows)) if stride > 1 else 1
    # A team folds up to one vector for each work item through shared memory.
    largest = min(builder.largest_group, power_of_two(builder.limits.shared_bytes // 16 + 1) // 2)
    least = power_of_two(ceil_div(length, _MOST_HELD))

    def launch(held: bool) -> None:
        rule = reduction.sharers(builder, rows, length, interleaved=stride > 1, loops=_PASSES)
        if held:
            rule = max(rule, least, min(power_of_two(ceil_div(length, _USUALLY_HELD)), largest // neighbours))
        sharers = reduction.choose_sharers(builder, rule, min(length, largest), least if held else 1)
        local = builder.choose_group(
            sharers if builder.limits.cpu else max(sharers, min(sharers * neighbours, largest))
        )
        reduction.launch(builder, template, bindings, rows, sharers, local, held=held, **context)

    ways: Ways = {"three_pass": partial(launch, held=False)}
    if not builder.limits.cpu and least * neighbours <= largest:
        return {"one_pass": partial(launch, held=True), **ways}
    return ways
