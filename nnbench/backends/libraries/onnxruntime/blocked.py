"""ONNX Runtime's own memory format on a CPU, NCHWc, in which a network's convolutions hand images to each other."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from nnbench.tensors.tensor import Array, Tensor

DOMAIN = "com.microsoft.nchwc"


@dataclass(frozen=True)
class BlockedTensor(Tensor):
    """An image whose channels lie in blocks, each innermost. Zeros fill up the last block."""

    block: int = 1

    @property
    def device_shape(self) -> tuple[int, ...]:
        """It is the shape that ONNX Runtime states, which hides the blocks."""
        batch, channels, *plane = self.shape
        return batch, channels + -channels % self.block, *plane

    @property
    def size(self) -> int:
        return math.prod(self.device_shape)

    def to_device(self, logical: Array) -> Array:
        batch, channels, height, width = self.device_shape
        padded = np.pad(logical, [(0, 0), (0, channels - self.shape[1]), (0, 0), (0, 0)])
        return padded.reshape(batch, -1, self.block, height * width).swapaxes(2, 3).reshape(self.device_shape)

    def to_logical(self, stored: Array) -> Array:
        batch, channels, height, width = self.shape
        planes = stored.reshape(batch, -1, height * width, self.block).swapaxes(2, 3)
        return planes.reshape(self.device_shape)[:, :channels]


def without_reorders(
    model: bytes, tensors: Mapping[str, Tensor], block: Callable[[], int]
) -> tuple[bytes, dict[str, Tensor]]:
    """Returns an optimised model less the conversions at its ends, and its tensors as they then lie."""
    optimised = onnx.load_from_string(model)
    graph, laid_out, renamed = optimised.graph, dict(tensors), dict[str, str]()
    ends = {each.name: each for each in (*graph.input, *graph.output)}
    for node in [node for node in graph.node if node.domain == DOMAIN and node.op_type.startswith("Reorder")]:
        outer, inner = (node.input[0], node.output[0])[:: 1 if node.op_type == "ReorderInput" else -1]
        if outer in ends and sum(outer in each.input for each in graph.node) <= 1:
            laid_out[outer] = blocked = BlockedTensor(**vars(tensors[outer]), block=block())
            ends[outer].type.tensor_type.shape.dim[1].dim_value, renamed[inner] = blocked.device_shape[1], outer
            graph.node.remove(node)
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [renamed.get(name, name) for name in names]
    del graph.value_info[:]
    return optimised.SerializeToString(), laid_out
