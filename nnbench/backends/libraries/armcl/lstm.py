"""A stack of LSTM layers. The library's function is one step of one layer, so a run calls each many times."""

from dataclasses import replace
from functools import partial

import numpy as np

from nnbench.backends.libraries.armcl.graph import Graph, axes
from nnbench.problems.ops import Lstm
from nnbench.tensors.tensor import Array, Arrays, Tensor

_GATES = 4


def lstm(graph: Graph, op: Lstm) -> None:
    x, y, state = op.inputs()[0], op.output(), (op.batch, op.hidden_size)
    sequence, result = graph.own(x), graph.own(y)
    zeros = graph.derived(Tensor("zeros", state, op.dtype, constant=True), lambda _: np.zeros(state, op.dtype.numpy))
    first = fed = graph.temporary(x, op.batch, op.input_size)
    step = []
    for layer in range(op.layers):
        hidden, cell, next_hidden, next_cell, output = (graph.temporary(y, *state) for _ in range(5))
        scratch = graph.temporary(y, op.batch, _GATES * op.hidden_size)
        graph.call("copy", zeros, hidden)
        graph.call("copy", zeros, cell)
        weights = _weights(graph, op, layer)
        step += [
            graph.define("lstm", fed, *weights, hidden, cell, scratch, next_hidden, next_cell, output),
            graph.define("copy", next_hidden, hidden),
            graph.define("copy", next_cell, cell),
        ]
        fed = output
    outputs = [graph.temporary(y, *state) for _ in range(op.steps)] if op.steps > 1 else [result]
    for time, output in enumerate(outputs):
        if op.steps > 1:
            graph.call("slice", sequence, first, *axes(time, 0, 0), *axes(time + 1, op.batch, op.input_size))
        else:
            graph.call("copy", sequence, first)
        graph.schedule += step
        graph.call("copy", fed, output)
    if op.steps > 1:
        graph.call("stack", result, op.steps, *outputs)


def _weights(graph: Graph, op: Lstm, layer: int) -> list[int]:
    """The library has a tensor for each gate."""
    return [
        graph.derived(replace(whole, shape=(op.hidden_size, *whole.shape[1:])), partial(_of_gate, whole.name, gate))
        for whole in op.inputs()[1 + 3 * layer : 4 + 3 * layer]
        for gate in range(_GATES)
    ]


def _of_gate(name: str, gate: int, inputs: Arrays) -> Array:
    values = inputs[name]
    if values.ndim == 1:  # ONNX's two biases
        values = np.add(*np.split(values, 2))
    return np.split(values, _GATES)[gate]
