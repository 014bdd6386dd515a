"""A network whose shapes are known, in ONNX's vocabulary whichever format it came in."""

import math
import re
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from nnbench.support.errors import Unsupported
from nnbench.tensors import dtypes
from nnbench.tensors.tensor import Array
from nnbench.workload.importers.mapping.specs import OpSpec

FLOATS = (*dtypes.FLOATS, "float64")
MAX_KEPT = 2**16
"""A constant is read up to this many elements, which is enough for shapes, bounds and scales, and no weights."""


@dataclass(eq=False)
class Edge:
    """A tensor of the graph."""

    name: str
    dtype: str = ""
    sizes: tuple[int, ...] | None = None
    why_unknown: str = "the model does not state it"
    """It says why `sizes` is None."""
    constant: bool = False
    data: Array | None = None
    quant: tuple[Array, Array] | None = None
    """It holds the scales and zero points, where the tensor itself carries them."""
    reduced_range: bool = False
    """It says whether it is an int8 constant that `w_reduced` would allow."""
    is_output: bool = False
    producer: "Node | None" = field(default=None, repr=False)
    users: "list[Node]" = field(default_factory=list, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.sizes is None:
            raise Unsupported(f"its shape is unknown, as {self.why_unknown}")
        if 0 in self.sizes:
            raise Unsupported("it has no elements")
        return self.sizes

    @property
    def nbytes(self) -> float:
        bits = re.search(r"\d+", self.dtype)
        return abs(math.prod(self.sizes or ())) * (int(bits[0]) / 8 if bits else 1)

    @property
    def scalar(self) -> float | None:
        return float(self.data.flat[0]) if self.data is not None and self.data.size == 1 else None

    def sole_user(self, *kinds: str) -> "Node | None":
        """Returns the one node that reads this tensor, if a case that writes it could take that node in."""
        if self.is_output or len(self.users) != 1:
            return None
        user = self.users[0]
        unrounded = self.dtype not in ("uint8", "int8", "int16") or user.fused
        return user if user.kind in kinds and unrounded and not user.taken_by else None

    def sole_producer(self, *kinds: str) -> "Node | None":
        """Returns the node that writes this tensor, if the one case that reads it could take that node in."""
        node = self.producer
        private = len(self.users) == 1 and not self.is_output
        return node if node and node.kind in kinds and private and not node.taken_by else None


@dataclass(eq=False)
class Node:
    kind: str
    """It is ONNX's name for what it does, where ONNX has one."""
    label: str
    """It is the source's own name for what the node does."""
    name: str
    inputs: list[Edge | None]
    outputs: list[Edge]
    attributes: MutableMapping[str, Any] = field(default_factory=dict)
    channels_last: bool = False
    fused: bool = False
    """It says whether the node is the activation of the source's node before it."""
    inner: int = 0
    """It counts the nodes in its subgraphs."""
    taken_by: "Layer | None" = field(default=None, repr=False)
    """It is the layer that stands for it, once there is one."""
    read: set[str] = field(default_factory=set)
    """It holds the inputs and outputs that have been looked up, such as `input 2`."""
    notes: list[str] = field(default_factory=list)
    """They say how it differs from the source's node that it was translated from."""

    @property
    def x(self) -> Edge:
        return self.operand(0)

    @property
    def y(self) -> Edge:
        return self.outputs[0]

    def optional(self, index: int) -> Edge | None:
        self.read.add(f"input {index}")
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int) -> Edge:
        if not (edge := self.optional(index)):
            raise ValueError(f"input {index} is missing")
        return edge

    def other(self, edge: Edge) -> Edge:
        return self.operand(1 if self.x is edge else 0)

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """Reads what is an attribute in old versions of ONNX and an input in later ones. An input gives a list."""
        if not (edge := self.optional(index)):
            return self.attributes.get(name, default)
        if edge.data is None:
            raise Unsupported(f"its input `{name}` is computed at run time or stored outside the model")
        return edge.data.ravel().tolist()


@dataclass
class Layer:
    """A case, and the part of the graph that it stands for."""

    spec: OpSpec
    nodes: list[Node]
    inputs: dict[str, Edge]
    """They have the op's names for them, and are listed as far as their types matter."""
    y: Edge
    count: int = 1
    typed: bool = False
    """It says whether its spec already has its types."""

    def take(self, node: Node) -> None:
        """Extends the layer over the node after it."""
        self.nodes.append(node)
        self.y = node.y


def link(nodes: Iterable[Node]) -> list[Node]:
    """Connects the nodes, and returns those that work at run time: not on constants and shapes alone."""
    working = []
    for node in nodes:
        for edge in node.outputs:
            edge.producer = node
        if not (node.outputs and all(edge.constant for edge in node.outputs)):
            working.append(node)
            for source in dict.fromkeys(filter(None, node.inputs)):
                source.users.append(node)
    return working
