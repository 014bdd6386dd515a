"""The plain nodes that one fused node is rewritten as."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.graph import Edge

OWN_DOMAIN = "nnbench"
"""The nodes of this domain state their output's `sizes` and `dtype`, since ONNX cannot infer them."""


class Decomposition:
    """Whatever of the fused node is not looked up here is reported as ignored."""

    def __init__(self, node: NodeProto, edges: Mapping[str, Edge]) -> None:
        self._node, self._edges, self.nodes = node, edges, list[NodeProto]()
        self.attributes = Fields({each.name: helper.get_attribute_value(each) for each in node.attribute})
        sides = {"input": node.input, "output": node.output}
        self._ports = Fields(
            {f"{side} {at}": None for side, names in sides.items() for at, name in enumerate(names) if name}
        )
        self.notes: list[str] = []
        """They say how the plain nodes differ from the fused one."""

    def input(self, index: int) -> str:
        """Gives an input's name, which is empty if the node lacks it."""
        return self._port("input", self._node.input, index)

    def inputs(self, *indices: int) -> list[str]:
        return list(map(self.input, indices))

    def output(self, index: int) -> str:
        return self._port("output", self._node.output, index)

    def edge(self, index: int) -> Edge | None:
        return self._edges[name] if (name := self.input(index)) else None

    def shape(self, index: int) -> tuple[int, ...]:
        if not (edge := self.edge(index)) or not edge.sizes:
            raise ValueError("an input that it needs is missing")
        return edge.sizes

    def finish(self, irrelevant: str = "") -> Self:
        """Gives the last node the fused one's outputs, and notes what was neither read nor `irrelevant`."""
        last = self.nodes[-1]
        last.output[0] = self.output(0)
        written = {name for each in self.nodes for name in each.output}
        last.output.extend(name for name in self._node.output if name and name not in written)
        self.notes += ignored(self.attributes.unread(irrelevant) + self._ports.unread(irrelevant))
        return self

    def _port(self, side: str, names: Sequence[str], index: int) -> str:
        self._ports.mark_read([f"{side} {index}"])
        return names[index] if index < len(names) else ""

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        output = f"{self._node.output[0]} step {len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, inputs, [output], self._node.name or self._node.output[0], **attributes)
        )
        return output

    def number(self, value: float, like: Edge) -> str:
        dtype = "float16" if like.dtype == "float16" else "float32"
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def transposed(self, name: str, edge: Edge) -> str:
        axes = list(range(len(edge.sizes or (1, 1))))
        return self.add("Transpose", name, perm=axes[:-2] + axes[:-3:-1])

    def with_shape(self, kind: str, inputs: Sequence[str], like: Edge, sizes: Sequence[int], **attributes: Any) -> str:
        return self.add(kind, *inputs, **attributes, domain=OWN_DOMAIN, sizes=sizes, dtype=like.dtype)

    def case(self, op: str, inputs: Sequence[str], like: Edge, sizes: Sequence[int], values: Any) -> str:
        return self.with_shape("Case", inputs, like, sizes, case=json.dumps([op, values]))
