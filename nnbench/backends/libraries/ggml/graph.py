"""A case as ggml's tensors. Shapes are in NumPy's order here, which is the reverse of ggml's."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnbench.backends.libraries.ggml.bindings import Bindings
from nnbench.backends.libraries.ggml.signatures import InitParams, TensorHeader
from nnbench.problems.models.gguf_header import GGML_TYPES
from nnbench.problems.ops import Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.tensor import Array, Arrays

Node = int
"""It is the address of a `ggml_tensor`."""
TYPE_NUMBERS = {each.name: number for number, each in GGML_TYPES.items()}
MOST_NODES = 32
_RANK, _FLOAT32_SUMS = 4, 10


class InputNode(NamedTuple):
    node: Node
    data: Callable[[Arrays], Array]


class OutputNode(NamedTuple):
    node: Node
    arranged: Callable[[Array], Array] = np.asarray
    """Given the node's elements, it returns them in the output's order."""


class Graph:
    """Any other attribute is the operator of that name: `graph.add(a, b)` calls `ggml_add`."""

    def __init__(self, ggml: Bindings, op: Op, device: int, on_cpu: bool) -> None:
        self.ggml, self.device, self.on_cpu = ggml, device, on_cpu
        self._tensors = {each.name: each for each in op.inputs()}
        params = InitParams(2 * MOST_NODES * ggml.ggml_tensor_overhead(), None, True)
        self.context, self.weights_context = ggml.ggml_init(params), ggml.ggml_init(params)
        self.variant = self.note = ""
        self.leaves: list[InputNode] = []
        self.results: dict[str, OutputNode] = {}
        self.matrix: Node = 0
        """It holds the weights of the product, which a device may keep in a layout of its own."""

    def __getattr__(self, name: str) -> Callable[..., Node]:
        return lambda *arguments: int(getattr(self.ggml, f"ggml_{name}")(self.context, *arguments))

    def operand(
        self, name: str, arranged: Callable[[Array], Array] = np.asarray, dtype: DType | None = None, own: bool = False
    ) -> Node:
        """As in llama.cpp, a float is held in float32, unless it has that `dtype`. With `own`, it is the `matrix`."""
        tensor = self._tensors[name]
        held = dtype or (FLOAT32 if tensor.dtype.is_float else tensor.dtype)
        shape = arranged(np.broadcast_to(np.uint8(0), tensor.shape)).shape
        node = self.leaf(shape, held, lambda inputs: arranged(inputs[name]), own)
        self.matrix = node if own else self.matrix
        return node

    def leaf(self, shape: tuple[int, ...], dtype: DType, data: Callable[[Arrays], Array], own: bool = False) -> Node:
        if len(shape) > _RANK:
            raise Unsupported(f"ggml's tensors have at most {_RANK} axes")
        sizes = (dtype.value_shape(shape) if isinstance(dtype, BlockFormat) else shape)[::-1]
        context, extents = self.weights_context if own else self.context, (ctypes.c_int64 * len(sizes))(*sizes)
        node: Node = self.ggml.ggml_new_tensor(context, TYPE_NUMBERS[dtype], len(sizes), extents)
        self.leaves.append(InputNode(node, lambda inputs: np.ascontiguousarray(data(inputs), dtype.numpy)))
        return node

    def reshaped(self, node: Node, *shape: int) -> Node:
        return self.reshape_4d(node, *(*shape[::-1], 1, 1, 1)[:_RANK])

    def summing_in_float32(self, node: Node, operator: str) -> Node:
        """A GPU would otherwise sum in float16."""
        newer = self.ggml.has("ggml_prec_set_acc")
        getattr(self.ggml, "ggml_prec_set_acc" if newer else f"ggml_{operator}_set_prec")(node, _FLOAT32_SUMS)
        return node

    def close(self) -> None:
        self.ggml.ggml_free(self.context)
        self.ggml.ggml_free(self.weights_context)


def head(node: Node) -> Any:
    return TensorHeader.from_address(node)
