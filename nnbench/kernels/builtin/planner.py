"""Chooses nnbench's own kernels for a case and a device."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nnbench.kernels.builtin.attention import planner as attention
from nnbench.kernels.builtin.conv import deconv, direct, winograd
from nnbench.kernels.builtin.core.builder import Builder, Ways, preferring
from nnbench.kernels.builtin.core.epilogue import weighted_epilogue
from nnbench.kernels.builtin.core.templates import types_of
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm import scaled
from nnbench.kernels.builtin.gemm.product import conv_product, dense_product, matmul_product
from nnbench.kernels.builtin.movement import planner as movement
from nnbench.kernels.builtin.pointwise import planner as pointwise
from nnbench.kernels.builtin.recurrent import lstm
from nnbench.kernels.builtin.reduce import planner as reductions
from nnbench.kernels.builtin.rowwise import planner as rows
from nnbench.kernels.builtin.window import planner as window
from nnbench.kernels.launch import DEFAULTS, Limits, Plan, Settings
from nnbench.problems.ops import (
    Attention,
    Cast,
    Concat,
    Conv,
    Deconv,
    Dense,
    Depthwise,
    Elementwise,
    Gather,
    Lstm,
    Matmul,
    Norm,
    Op,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Rope,
    Slice,
    Softmax,
    Transpose,
)
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported

_ONE_WAY: dict[type[Op], tuple[str, Callable[[Builder, Any], None]]] = {
    Resize: ("gather", pointwise.resize),
    Lstm: ("stepwise", lstm.plan),
    Rope: ("stream", pointwise.rope),
    Deconv: ("col2im", deconv.plan),
    Reduce: ("tree", reductions.reduce),
    Transpose: ("gather", movement.transpose),
    Concat: ("gather", movement.concat),
    Slice: ("gather", movement.slice_),
    Pad: ("gather", movement.pad),
    Gather: ("gather", movement.gather),
}
"""The ops that have one algorithm, with its name."""


def plan(op: Op, limits: Limits, wanted: Settings = DEFAULTS) -> Plan:
    """Where the user's settings do not suit the likeliest variant, they choose among the others."""
    if reason := op.unsupported_reason():
        raise Unsupported(reason)
    if dtype := next((each.dtype for each in op.all_tensors() if each.dtype not in types_of(limits.language)), None):
        raise Unsupported(f"nnbench's kernels cannot load {dtype}")
    builder = Builder(op, limits, wanted)
    try:
        return _plan(builder)
    except Unsupported:
        for variant in builder.plan.offered.get("variant", []) if wanted and "variant" not in wanted else []:
            with suppress(Unsupported):
                return _plan(Builder(op, limits, {"variant": variant, **wanted}))
        raise


def _plan(builder: Builder) -> Plan:
    op = builder.op
    if isinstance(op, WindowOp):
        high, wide = (axis.before + axis.size + axis.after + axis.stride for axis in op.axes())
        builder.require_indexable("a padded image", high * wide * (op.channels if op.channels_last else 1))
    match op:
        case Conv() if op.groups == 1 or op.group_channels > 1:
            builder.follow(_convolutions(builder, op))
        case Conv() | Depthwise() | Pool():
            builder.follow(window.ways(builder, op))
        case Matmul():
            builder.follow(gemm.ways(builder, matmul_product(op)))
        case Dense() if op.dynamic:
            builder.follow({"dynamic": lambda: scaled.dynamic(builder, op)})
        case Dense() if op.scaled_weights:
            builder.follow(scaled.ways(builder, op))
        case Dense():
            x, w = op.inputs()[:2]
            builder.follow(gemm.ways(builder, dense_product(x, w, weighted_epilogue(builder, op))))
        case Softmax():
            builder.follow(rows.softmax(builder, op))
        case Norm() if op.on_images:
            builder.follow({"moments": lambda: reductions.normalise_images(builder, op)})
        case Norm():
            builder.follow(rows.norm(builder, op))
        case Elementwise():
            builder.follow({"stream": lambda: pointwise.stream(builder, op, op.fn)})
        case Reshape():
            builder.follow(pointwise.reshapes(builder, op))
        case Attention():
            builder.follow(attention.ways(builder, op))
        case Cast():
            builder.follow({"stream": lambda: pointwise.stream(builder, op, "copy")})
        case _ if type(op) in _ONE_WAY:
            name, planner = _ONE_WAY[type(op)]
            builder.follow({name: lambda: planner(builder, op)})
        case _:
            raise Unsupported(f"nnbench has no kernel for {op.name}")
    return builder.plan


def _convolutions(builder: Builder, op: Conv) -> Ways:
    """Winograd's never comes first: it cannot be checked as strictly, so it takes the tuner or the user to ask."""
    product = conv_product(builder, op)
    ways = gemm.ways(builder, product, "implicit_gemm")
    if winograd.suits(op):
        ways["winograd"] = lambda: winograd.plan(builder, op, product.epilogue)
    if direct.suits(op):
        ways["direct"] = lambda: direct.plan(builder, op, product)
    return preferring(ways, "direct") if direct.likely(builder, op) else ways
