"""Finds GELU, SiLU, hard swish and normalisations that an exporter wrote as arithmetic.

Exporters order and group that arithmetic in many ways. So the nodes that depend on one tensor alone are run on a
small probe, and the result is compared with nnbench's own reference.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nnbench.problems.ops import Elementwise, Norm
from nnbench.tensors.tensor import Array
from nnbench.workload.importers.mapping import pointwise
from nnbench.workload.importers.mapping.graph import FLOATS, Edge, Layer, Node

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "Erf": np.vectorize(math.erf),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Cast": lambda x: x,
    "ReduceMean": lambda x: x.mean(axis=1, keepdims=True),
}
_WITH_SETTINGS: dict[str, Callable[[Node, Array], Any]] = {
    "Clip": lambda node, x: np.clip(x, *pointwise.bounds(node)),
    "HardSigmoid": lambda node, x: np.clip(
        node.attributes.get("alpha", 0.2) * x + node.attributes.get("beta", 0.5), 0, 1
    ),
}
KINDS = (*_ARITHMETIC, *_WITH_SETTINGS)

_FUNCTIONS = {"Erf": "gelu", "Tanh": "gelu_tanh", "Sigmoid": "silu", "Clip": "hard_swish", "HardSigmoid": "hard_swish"}
_MAX_NODES = 20
_ROW = np.array([-3.1, -1.3, -0.4, 0.7, 1.9, 4.3])
_PROBE = np.outer(10.0 ** -np.arange(0, 10, 1.5), _ROW)
"""It has rows of every size, so that in one of them epsilon shows."""
_SCALE, _BIAS = np.linspace(0.5, 1.5, _ROW.size), np.linspace(0.3, -0.9, _ROW.size)


def recognise(first: Node) -> Layer | None:
    """Returns the longest such layer that starts with this node."""
    sources = {edge for edge in first.inputs if edge and not edge.constant}
    if len(sources) != 1 or (x := sources.pop()).dtype not in FLOATS or not x.sizes:
        return None
    subgraph, layer = _Subgraph(x), None
    waiting = list(x.users)
    with np.errstate(all="ignore"):
        while waiting and len(subgraph.nodes) < _MAX_NODES:
            if subgraph.grow(node := waiting.pop(0)):
                waiting += node.y.users
                layer = subgraph.match(first, node.y) or layer
    return layer


class _Subgraph:
    def __init__(self, x: Edge) -> None:
        self.x, self.nodes = x, dict[Edge, Node]()
        self._values: dict[Edge, Any] = {x: _PROBE}
        self._channels = 0
        self._epsilon = 0.0

    def grow(self, node: Node) -> bool:
        if node.kind not in KINDS or node.taken_by or node.y in self.nodes:
            return False
        if node.y.dtype not in FLOATS or not node.y.sizes or node.fused:
            return False
        if node.kind in _WITH_SETTINGS:
            if node.x not in self._values or not all(each.data is not None for each in node.inputs[1:] if each):
                return False
            self.nodes[node.y], self._values[node.y] = node, _WITH_SETTINGS[node.kind](node, self._values[node.x])
            return True
        mean = node.kind == "ReduceMean"
        operands = [self._operand(node, edge) for edge in node.inputs[: 1 if mean else None] if edge]
        if any(operand is None for operand in operands) or (mean and not self._averages_rows(node)):
            return False
        self.nodes[node.y], self._values[node.y] = node, _ARITHMETIC[node.kind](*operands)
        if node.kind == "Add" and self._values[node.y].shape[1] == 1:
            self._epsilon = next((operand for operand in operands if isinstance(operand, float)), 0.0)
        return True

    def _operand(self, node: Node, edge: Edge) -> Any:
        if edge in self._values:
            return self._values[edge]
        if edge.scalar is not None:
            return edge.scalar
        sizes, last = edge.sizes or (1,), self.x.shape[-1]
        if edge.constant and math.prod(sizes) == self._channels and sizes[-1] == last:
            return {"Mul": _SCALE, "Add": _BIAS, "Sub": _BIAS}.get(node.kind)
        return None

    def _averages_rows(self, node: Node) -> bool:
        before, after = self.x.shape, node.y.shape
        kept = next((axis for axis, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(before))
        channels = math.prod(before[kept:])
        if after != before[:kept] + (1,) * (len(before) - kept) or channels == 1 or self._channels not in (0, channels):
            return False
        self._channels = channels
        return True

    def match(self, first: Node, y: Edge) -> Layer | None:
        if y.sizes != self.x.sizes or y.dtype != self.x.dtype:
            return None
        nodes = self._behind(y)
        kinds, inside = {node.kind for node in nodes}, set(nodes)
        if first not in inside or any(n.y is not y and (n.y.is_output or not inside >= {*n.y.users}) for n in nodes):
            return None
        nodes.sort(key=lambda node: node is not first)
        for kind, fn in _FUNCTIONS.items():
            if kind in kinds and self._equals(y, _function(fn)):
                return pointwise.function(nodes, {"x": self.x}, y, fn)
        if "ReduceMean" not in kinds or not 0 <= self._epsilon <= 1:
            return None
        for form in ("layer", "rms"):
            sizes = dict(zip(("batch", "channels"), _PROBE.shape, strict=True))
            op = Norm.model_validate(sizes | {"form": form, "epsilon": max(self._epsilon, 1e-30)})
            plain, bias = op.reference({"x": _PROBE, "scale": np.ones(1)}), _BIAS * (form == "layer")
            for index, expected in enumerate((plain * _SCALE + bias, plain * _SCALE, plain + bias, plain)):
                if self._equals(y, expected):
                    return pointwise.normalisation(nodes, self.x, y, form, self._channels, self._epsilon, not index)
        return None

    def _behind(self, y: Edge) -> list[Node]:
        nodes = [self.nodes[y]]
        for node in nodes:
            nodes += [
                self.nodes[e] for e in dict.fromkeys(node.inputs) if e in self.nodes and self.nodes[e] not in nodes
            ]
        return nodes

    def _equals(self, y: Edge, expected: Array) -> bool:
        """Compares to within the rounding of the model's constants, which some write with five digits."""
        share = 2e-3 if y.dtype == "float16" else 1e-4
        return bool((abs(self._values[y] - expected) <= share * abs(expected).max(axis=1, keepdims=True)).all())


@cache
def _function(fn: str) -> Array:
    if fn == "gelu":  # the reference would load SciPy
        return np.asarray(_PROBE * (1 + _ARITHMETIC["Erf"](_PROBE / math.sqrt(2))) / 2)
    return Elementwise.model_validate({"channels": 1, "fn": fn}).reference({"x": _PROBE})
