"""ONNX Runtime's own memory format on a CPU, NCHWc, in which a network's convolutions hand images to each other."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from nnbench.tensors.tensor import Array, Tensor

_DOMAIN = "com.microsoft.nchwc"
_ERRORS_ONLY = 3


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
    model: bytes, options: ort.SessionOptions, tensors: Mapping[str, Tensor], block: int
) -> tuple[bytes, dict[str, Tensor]]:
    """Returns the model as the options optimise it, less the conversions at its ends, and its tensors as they lie."""
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "model.onnx")), _ERRORS_ONLY
        ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        optimised = onnx.load(options.optimized_model_filepath)
    graph, laid_out, renamed = optimised.graph, dict(tensors), dict[str, str]()
    ends = {each.name: each for each in (*graph.input, *graph.output)}
    for node in [node for node in graph.node if node.domain == _DOMAIN and node.op_type.startswith("Reorder")]:
        outer, inner = (node.input[0], node.output[0])[:: 1 if node.op_type == "ReorderInput" else -1]
        if outer in ends and sum(outer in each.input for each in graph.node) <= 1:
            laid_out[outer] = blocked = BlockedTensor(**vars(tensors[outer]), block=block)
            ends[outer].type.tensor_type.shape.dim[1].dim_value, renamed[inner] = blocked.device_shape[1], outer
            graph.node.remove(node)
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [renamed.get(name, name) for name in names]
    del graph.value_info[:]
    return optimised.SerializeToString(), laid_out


def block_size(options: ort.SessionOptions) -> int:
    """It depends on the processor, and shows in how far a conversion pads four channels."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("ReorderInput", ["x"], ["y"], domain=_DOMAIN)], "probe", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(_DOMAIN, 1)], ir_version=9)
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
