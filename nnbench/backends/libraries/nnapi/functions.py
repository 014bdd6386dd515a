"""Activations, and the other functions of single elements."""

import math

import numpy as np

from nnbench.backends.libraries.base import require_fixed_y_quant
from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.graph import NnapiGraph, lowerings
from nnbench.backends.libraries.nnapi.model import NnapiOperand, constant
from nnbench.problems.ops import Cast, Elementwise
from nnbench.problems.ops.activations import GELU_CUBIC
from nnbench.problems.ops.elementwise import GATES
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.quant import Quant, single

_IN_STEPS = ("silu", "gelu_tanh", "hard_sigmoid")
"""NNAPI has no operation for these, so they are made of several."""


@lowerings.register
def elementwise(graph: NnapiGraph, op: Elementwise) -> None:
    x, y = graph.input("x"), graph.y()
    if op.fn in GATES:
        graph.require_float(op.fn)
        graph.binary("MUL", activated(graph, GATES[op.fn], x), graph.input("x2"))
    elif op.binary:
        if op.fn == "mul" and op.quantised and op.scale("y") <= single(op.scale("x") * op.scale("x2")):
            raise Unsupported("NNAPI needs a quantised mul to have y_scale above x_scale * x2_scale")
        graph.binary(op.fn.upper(), x, graph.input("x2"), like=y)
    elif op.fn == "clip":
        _clipped(graph, x, *op.bounds)
    elif op.fn == "scale_shift":
        graph.require_float(op.fn)
        graph.scaled_and_shifted(x, op.channels, *(() if op.channels_last else (1, 1)))
    else:
        activated(graph, op.fn, x, y)


def activated(graph: NnapiGraph, fn: str, x: NnapiOperand, y: NnapiOperand | None = None) -> NnapiOperand:
    slope, y = graph.op.parameters().get("slope", 0.0), y or x
    if fn in _IN_STEPS:
        graph.require_float(fn)
        graph.require_loose_steps(fn)
    match fn:
        case "relu" | "relu6" if x.quant != y.quant:  # RELU cannot change the scale, but ADD can
            return graph.add("ADD", x, _quantised_number(x, 0.0), FUSED[fn], like=y)
        case "sigmoid":
            require_fixed_y_quant("NNAPI", graph.op, fn)
            return graph.add("LOGISTIC", x, like=y)
        case "tanh":
            require_fixed_y_quant("NNAPI", graph.op, fn)
            return graph.add("TANH", x, like=y)
        case "leaky_relu":
            return graph.add("PRELU", x, _quantised_number(x, slope) if x.quant else graph.number(slope), like=y)
        case "gelu":
            raise Unsupported("NNAPI has no erf, so it has gelu only as gelu_tanh")
        case "silu":
            return graph.binary("MUL", x, graph.add("LOGISTIC", x))
        case "gelu_tanh":
            factor = math.sqrt(8 / math.pi)
            square = graph.binary("MUL", graph.binary("MUL", x, x), factor * GELU_CUBIC)
            cubic = graph.binary("MUL", x, graph.binary("ADD", square, factor))
            return graph.binary("MUL", x, graph.add("LOGISTIC", cubic))
        case "hard_sigmoid":
            return _clipped(graph, graph.binary("ADD", graph.binary("MUL", x, slope), 0.5), 0.0, 1.0)
    return graph.add(fn.upper(), x, like=y)


def _clipped(graph: NnapiGraph, x: NnapiOperand, low: float, high: float) -> NnapiOperand:
    if (low, high) == (-1, 1) and x.quant == graph.y().quant:
        return graph.add("RELU1", x)
    graph.require_float("clip, except to -1 and 1 at one scale")
    return graph.add("MINIMUM", graph.add("MAXIMUM", x, graph.number(low)), graph.number(high))


def _quantised_number(x: NnapiOperand, value: float) -> NnapiOperand:
    """It is one step from its zero point, or none, so it is exact."""
    scale = single(abs(value)) or (x.quant.scale if x.quant else 1.0)
    return constant(np.array([1 + np.sign(value)], x.dtype.numpy), Quant((scale,), 1))


@lowerings.register
def cast(graph: NnapiGraph, op: Cast) -> None:
    shape = op.shape if len(op.shape) <= 4 else (math.prod(op.shape),)
    x, y = graph.input("x", *shape), graph.y(*shape)
    if x.quant and y.quant:
        x = graph.add("DEQUANTIZE", x, like=NnapiOperand(shape, FLOAT32))
    graph.add("QUANTIZE" if y.quant else "DEQUANTIZE" if x.quant else "CAST", x, like=y)
