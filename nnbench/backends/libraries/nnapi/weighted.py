"""Convolutions, and products of matrices."""

from dataclasses import replace

import numpy as np

from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.functions import activated
from nnbench.backends.libraries.nnapi.graph import NnapiGraph, lowerings
from nnbench.backends.libraries.nnapi.layers import padded, window
from nnbench.backends.libraries.nnapi.model import Argument, NnapiOperand, constant
from nnbench.problems.ops import Conv, Deconv, Dense, Depthwise, Matmul
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import INT32, UINT8
from nnbench.tensors.quant import Quant, single
from nnbench.tensors.tensor import Array


@lowerings.register
def convolution(graph: NnapiGraph, op: Conv | Depthwise) -> None:
    layout, x, w = graph.layout(), graph.input("x"), graph.values["w"]
    margins = [(axis.before, max(axis.overhang, 0)) for axis in op.axes()]
    # Android's own code refuses a window that lies wholly in the padding.
    if any(max(each) >= axis.extent for each, axis in zip(margins, op.axes(), strict=True)):
        x, margins = padded(graph, x, margins), [(0, 0)] * 2
    sliding, nchw = window(margins, op.stride), bool(layout)
    options = layout if op.dilation == (1, 1) else [nchw, *op.dilation[::-1]]
    graph.needs(1 if op.dilation == (1, 1) else 3, "dilation")
    if op.group_count == 1:
        _layer(graph, op, "CONV_2D", x, w.transpose(0, 2, 3, 1), sliding, options)
    elif op.group_channels == 1:
        _layer(graph, op, "DEPTHWISE_CONV_2D", x, w.transpose(1, 2, 3, 0), [*sliding, op.group_filters], options)
    elif op.dilation == (1, 1):
        _layer(graph, op, "GROUPED_CONV_2D", x, w.transpose(0, 2, 3, 1), [*sliding, op.group_count], [nchw])
    else:
        raise Unsupported("NNAPI has no dilation in a grouped convolution")


@lowerings.register
def deconv(graph: NnapiGraph, op: Deconv) -> None:
    top, left, bottom, right = op.pad
    margins = [(top, bottom - op.output_pad[0]), (left, right - op.output_pad[1])]
    if op.groups > 1 or op.dilation != (1, 1):
        raise Unsupported("NNAPI has no groups or dilation in a transposed convolution")
    if min(map(min, margins)) < 0:
        raise Unsupported("NNAPI takes an output_pad only out of the padding at that end")
    nchw, w = bool(graph.layout()), graph.values["w"].transpose(1, 2, 3, 0)
    _layer(graph, op, "TRANSPOSE_CONV_2D", graph.input("x"), w, window(margins, op.stride), [nchw])


@lowerings.register
def dense(graph: NnapiGraph, op: Dense) -> None:
    w, quant = graph.values["w"], graph.tensors["w"].quant
    if op.scaled_weights:
        raise Unsupported("NNAPI has no integer weights under a float x")
    if quant and len(quant.scales) > 1:  # only its convolutions take a scale for each channel
        x, y = graph.input("x", op.batch, 1, 1, op.channels), graph.y(op.batch, 1, 1, op.out_channels)
        _layer(graph, op, "CONV_2D", x, w[:, None, None], window([(0, 0)] * 2, (1, 1)), [], y)
    else:
        _layer(graph, op, "FULLY_CONNECTED", graph.input("x"), w, [], [])


def _layer(
    graph: NnapiGraph,
    op: Weighted,
    name: str,
    x: NnapiOperand,
    weights: Array,
    before: list[int],
    after: list[int] | list[bool],
    y: NnapiOperand | None = None,
) -> None:
    """`before` and `after` are the operands either side of the fused activation."""
    w = constant(weights, graph.tensors["w"].quant, 3 if name == "DEPTHWISE_CONV_2D" else 0)
    w = w if w.per_channel else _in_type_of(x, w, weights)
    bias, y = _bias(graph, x, w, op.filters), y or graph.y()
    arguments: list[Argument] = [*before, FUSED.get(op.activation, FUSED["none"]), *after]
    y = graph.add(name, x, w, bias, *arguments, like=y)
    if op.activation not in FUSED:
        graph.require_float(f"{op.name} with {op.activation} fused")
        activated(graph, op.activation, y)


def _in_type_of(x: NnapiOperand, w: NnapiOperand, weights: Array) -> NnapiOperand:
    """int8 and uint8 stand for the same numbers, if the zero point moves with the values."""
    if not w.quant or w.dtype == x.dtype:
        return w
    quant = replace(w.quant, zero_point=w.quant.zero_point + (128 if x.dtype == UINT8 else -128))
    return constant((weights.view(np.uint8) ^ 128).view(x.dtype.numpy), quant)


def _bias(graph: NnapiGraph, x: NnapiOperand, w: NnapiOperand, filters: int) -> NnapiOperand:
    """NNAPI always takes one. Under per-channel weights it has no scale of its own."""
    values = graph.values.get("bias", np.zeros(filters, (INT32 if x.quant else x.dtype).numpy))
    if not (x.quant and w.quant) or w.per_channel:
        return constant(values)
    scale = single(x.quant.scale * w.quant.scale)
    graph.needs(3 if graph.op.scale("y") <= scale else 1, "a y_scale that is not above the scale of the sums")
    return constant(values, Quant((scale,), 0))


@lowerings.register
def matmul(graph: NnapiGraph, op: Matmul) -> None:
    if op.alpha != 1 or op.beta:
        graph.require_float("alpha or beta")
    if op.alpha != 1 or op.beta not in (0, 1):
        graph.require_loose_steps("a scaled matmul")
    if op.matrices == 1 and (graph.portable or op.dtype == UINT8):
        y = _fully_connected(graph, op)
    elif op.dtype == UINT8:
        raise Unsupported("NNAPI multiplies batches of quantised matrices only in int8")
    else:
        y = graph.add("BATCH_MATMUL", *map(graph.input, "ab"), op.transpose_a, op.transpose_b, like=graph.y())
    if op.alpha != 1:
        y = graph.binary("MUL", y, op.alpha)
    if op.beta:
        c = graph.input("c", *y.shape)
        graph.binary("ADD", y, c if op.beta == 1 else graph.binary("MUL", c, op.beta))


def _fully_connected(graph: NnapiGraph, op: Matmul) -> NnapiOperand:
    """Its weights are an input of the model."""

    def in_rows(name: str, rows: int, transposed: bool) -> NnapiOperand:
        if not transposed:
            return graph.input(name, rows, op.k)
        return graph.add("TRANSPOSE", graph.input(name, op.k, rows), (1, 0), shape=(rows, op.k))

    a, b = in_rows("a", op.m, op.transpose_a), in_rows("b", op.n, not op.transpose_b)
    return graph.add("FULLY_CONNECTED", a, b, _bias(graph, a, b, op.n), FUSED["none"], like=graph.y(op.m, op.n))
