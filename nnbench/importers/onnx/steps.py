"""The plain nodes that one fused node is rewritten as."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from nnbench.importers.mapping.graph import Edge

OWN_DOMAIN = "nnbench"
"""Of the nodes that state their output's `sizes` and `dtype`, since ONNX cannot infer them."""


class Steps:
    def __init__(self, node: NodeProto) -> None:
        self._node, self.nodes, self.outputs = node, list[NodeProto](), list(node.output)
        self.attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._node.output[0]} step {len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, inputs, [output], self._node.name or self._node.output[0], **attributes)
        )
        return output

    def number(self, value: float, like: Edge) -> str:
        dtype = "float16" if like.dtype == "float16" else "float32"
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def turned(self, name: str, edge: Edge) -> str:
        axes = list(range(len(edge.sizes or (1, 1))))
        return self.add("Transpose", name, perm=axes[:-2] + axes[:-3:-1])

    def stated(self, kind: str, inputs: Sequence[str], like: Edge, sizes: Sequence[int], **attributes: Any) -> str:
        return self.add(kind, *inputs, **attributes, domain=OWN_DOMAIN, sizes=sizes, dtype=like.dtype)

    def case(
        self, op: str, inputs: Sequence[str], like: Edge, sizes: Sequence[int], values: Any, notes: Sequence[str] = ()
    ) -> str:
        """A node that is one case. `notes` say how that differs from it."""
        return self.stated("Case", inputs, like, sizes, case=json.dumps([op, values, notes]))
