"""Softmax, norms, reductions and the LSTM."""

import numpy as np

from nnbench.backends.libraries.nnapi.graph import Graph
from nnbench.backends.libraries.nnapi.model import Operand, constant
from nnbench.problems.ops import Lstm, Norm, Reduce, Softmax
from nnbench.support.errors import Unsupported

_KEEP_DIMS = 1
_TANH = 4
_GATES = (0, 2, 3, 1)
"""ONNX's are i, o, f, c, and NNAPI's i, f, c, o."""


def softmax(graph: Graph, op: Softmax) -> None:
    graph.require_y_quant("softmax", 1 / 256, 0)
    rows = (op.batch, op.channels) if op.height == op.width == 1 else ()
    axis = [1] if not rows and graph.layout() else []
    graph.needs(3 if axis else 1, "a softmax along an inner axis")
    x, beta = graph.input("x", *rows), float(op.logit_scale)
    if not x.quant and not op.dtype.smallest_normal <= beta <= op.dtype.largest:
        x, beta = graph.binary("MUL", x, beta), 1.0
    elif beta <= 0:
        raise Unsupported("NNAPI needs a quantised softmax to have a positive logit_scale")
    graph.add("SOFTMAX", x, beta, *axis, like=graph.y(*rows))


def reduce(graph: Graph, op: Reduce) -> None:
    if op.fn == "sum":
        graph.require_float("sum")
    graph.require_same_quant()
    name, keep = ("MEAN", _KEEP_DIMS) if op.fn == "mean" else (f"REDUCE_{op.fn.upper()}", True)
    graph.add(name, graph.input("x"), op.row_axes, keep, like=graph.y())


def norm(graph: Graph, op: Norm) -> None:
    graph.require_loose_steps("a norm")
    groups, each = op.group_count, op.channels // op.group_count
    if op.form == "instance" and not graph.portable:
        y = graph.add("INSTANCE_NORMALIZATION", graph.input("x"), 1.0, 0.0, float(op.epsilon), not op.channels_last)
        graph.scaled_and_shifted(y, op.channels, *(() if op.channels_last else (1, 1)))
    elif not op.on_images:
        graph.scaled_and_shifted(_normalised(graph, op, graph.input("x"), (1,)), op.channels)
    elif op.channels_last:
        x = graph.input("x", op.batch, op.pixels, groups, each)
        graph.scaled_and_shifted(_normalised(graph, op, x, (1, 3)), groups, each)
    else:
        x = graph.input("x", op.batch, groups, each, op.pixels)
        graph.scaled_and_shifted(_normalised(graph, op, x, (2, 3)), groups, each, 1)


def _normalised(graph: Graph, op: Norm, x: Operand, axes: tuple[int, ...]) -> Operand:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if op.form != "rms":
        x = graph.binary("SUB", x, graph.add("MEAN", x, axes, _KEEP_DIMS, shape=shape))
    variance = graph.add("MEAN", graph.binary("MUL", x, x), axes, _KEEP_DIMS, shape=shape)
    return graph.binary("MUL", x, graph.add("RSQRT", graph.binary("ADD", variance, op.epsilon)))


def lstm(graph: Graph, op: Lstm) -> None:
    def omitted(*ranks: int) -> list[Operand]:
        return [Operand((0,) * rank, op.dtype) for rank in ranks]

    y = graph.input("x")
    for layer in range(op.layers):
        *weights, biases = (graph.values[f"{name}{layer}"] for name in ("w", "r", "bias"))
        stacked = *weights, np.add(*np.split(biases, 2))
        w, r, bias = ([constant(np.split(each, 4)[gate]) for gate in _GATES] for each in stacked)
        states = [constant(np.zeros((op.batch, op.hidden_size), op.dtype.numpy)) for _ in range(2)]
        peepholes, projection, layer_norms = omitted(1, 1, 1), omitted(2, 1), omitted(1, 1, 1, 1)
        unclipped, time_major = (0.0, 0.0), True
        tensors = *w, *r, *peepholes, *bias, *projection, *states
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        y = graph.add(name, y, *tensors, _TANH, *unclipped, time_major, *layer_norms, like=graph.y())
