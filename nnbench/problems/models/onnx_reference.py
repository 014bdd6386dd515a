"""Runs an ONNX model in NumPy, one node at a time, so that its reference owes nothing to a runtime under test."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model, ModelLayer
from nnbench.problems.models.noise import RoundingNoise, is_float
from nnbench.problems.models.operators import evaluate, is_random
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

SHAPE_READERS = ("Shape", "Size")
_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum", "DFT", "STFT", "Attention")
_EXACT = {
    *("Abs", "Clip", "Concat", "DepthToSpace", "DequantizeLinear", "Dropout", "Expand", "Flatten", "Gather"),
    *("GatherElements", "GatherND", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin"),
    *("Relu", "Reshape", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile"),
    *("TopK", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
"""Every runtime gets the same result from these."""
_SAMPLE = 4096


class ReferenceRun:
    """Iterating it computes each node, and yields it while its inputs and outputs are in `values`."""

    def __init__(self, model: onnx.ModelProto, inputs: Arrays, noise: float = 0.0) -> None:
        self._graph, self._noise = model.graph, RoundingNoise(noise) if noise else None
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._rng = np.random.default_rng(bool(noise))
        if model.graph.sparse_initializer:
            raise Unsupported("the reference has no sparse initialisers")
        self.values: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self.values |= inputs
        self.varying = set(inputs)
        """It names the tensors that depend on the inputs' values, or on chance."""
        self.taken: dict[str, bool] = {}

    def __iter__(self) -> Iterator[NodeProto]:
        readers = Counter(name for node in onnx_file.nested(self._graph.node) for name in set(node.input))
        graphs = [each.g for node in onnx_file.nested(self._graph.node) for each in node.attribute]
        kept = {each.name for graph in (self._graph, *graphs) for each in graph.output}
        for node in onnx_file.taken_nodes(self._graph, self._condition):
            reads_values = node.op_type not in SHAPE_READERS and not self.varying.isdisjoint(onnx_file.reads(node))
            if reads_values or is_random(node, self.values):
                self.varying.update(node.output)
            self.values |= self.compute(node, self.values, self._noise)
            yield node
            readers.subtract(set(node.input))
            for name in {*node.input, *node.output} - kept:
                if readers[name] <= 0:
                    self.values.pop(name, None)

    def compute(self, node: NodeProto, values: Mapping[str, Any], noise: RoundingNoise | None) -> dict[str, Any]:
        results = evaluate(node, self._opsets, values, self._rng)
        if not noise or node.op_type in _EXACT or self.varying.isdisjoint(node.output):
            return results
        cancels = any(each in node.op_type for each in _PRODUCTS)
        return {name: noise.added(y, cancels) if is_float(y) else y for name, y in results.items()}

    def outputs(self) -> Arrays:
        return numeric({each.name: self.values[each.name] for each in self._graph.output})

    def _condition(self, node: NodeProto) -> bool:
        return self.taken.setdefault(node.output[0], bool(np.all(self.values[node.input[0]])))


def numeric(values: Mapping[str, Any]) -> Arrays:
    """Leaves out text and sequences, which are not compared."""
    return {name: y for name, y in values.items() if isinstance(y, np.ndarray) and y.dtype.kind not in "OSU"}


def reference_run(model: Model, inputs: Arrays, noise: float) -> Arrays:
    for _ in (run := ReferenceRun(onnx_file.read(model), inputs, noise)):
        pass
    return run.outputs()


def inner_samples(model: Model, inputs: Arrays) -> Iterator[tuple[str, Array]]:
    for node in (run := ReferenceRun(onnx_file.read(model), inputs)):
        for name in run.varying.intersection(node.output):
            if is_float(y := run.values.get(name)) and y.size:
                yield name, y.flat[np.random.default_rng(0).integers(y.size, size=min(y.size, _SAMPLE))]


def layers(model: Model) -> list[ModelLayer]:
    found, writers = [], {each.name: "" for each in model.feeds}
    for node in onnx_file.read(model, weights=False).graph.node:
        read = [writers[name] for name in onnx_file.reads(node) if name in writers]
        if read and node.output[0] and node.op_type not in SHAPE_READERS:
            writers |= dict.fromkeys(filter(None, node.output), node.output[0])
            found.append(ModelLayer(node.output[0], onnx_file.label(node), tuple(filter(None, read))))
    return found
