"""Chooses where to cut a model that is random, or that amplifies rounding errors too much to be checked whole.

A noisy copy of each tensor is computed beside the reference's. A cut is made only where the two would otherwise drift
too far apart, so that most of what a runtime fuses stays in one piece.
"""

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from onnx import NodeProto

from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model, Partition
from nnbench.problems.models.noise import RoundingNoise, is_float, relative_error
from nnbench.problems.models.onnx_reference import SHAPE_READERS, ReferenceRun, numeric
from nnbench.problems.models.operators import is_random
from nnbench.tensors.tensor import Arrays

_STEPS = ("Ceil", "Floor", "Mod", "Round", "Sign")
"""The least error in their input may move their result by a whole step."""


def cut(model: Model, inputs: Arrays, noise: float, drift: float) -> Partition:
    return _Partitioner(ReferenceRun(onnx_file.read(model), inputs), RoundingNoise(noise), drift).pieces()


class _Partitioner:
    def __init__(self, run: ReferenceRun, noise: RoundingNoise, drift: float) -> None:
        self._run, self._noise, self._drift, self._pieces = run, noise, drift, Partition()
        self._noisy: dict[str, Any] = {}
        self._stored: dict[str, tuple[str, Any]] = {}
        """For each dequantised tensor, it has the name and values of the integers that it was made from."""

    def pieces(self) -> Partition:
        run, pieces = self._run, self._pieces
        for node in run:
            pieces.labels |= dict.fromkeys(node.output, onnx_file.label(node))
            if is_random(node, run.values):
                self._cut(onnx_file.reads(node) if not node.op_type.endswith("Like") else ())
                pieces.fed |= {name: run.values[name] for name in node.output if name}
            elif node.op_type not in SHAPE_READERS and not run.varying.isdisjoint(node.output):
                self._follow(node)
            self._noisy = {name: each for name, each in self._noisy.items() if name in run.values}
        pieces.taken = run.taken
        drawn = pieces.fed.keys() - pieces.expected
        pieces.expected |= {name: each for name, each in run.outputs().items() if name not in drawn}
        return pieces

    def _follow(self, node: NodeProto) -> None:
        values, names = self._run.values, onnx_file.reads(node)
        if node.op_type == "DequantizeLinear" and node.input[0] in self._noisy:
            self._stored[node.output[0]] = node.input[0], values[node.input[0]]
        quantises = "Quantize" in node.op_type
        discrete = node.op_type in _STEPS or not all(is_float(values[name]) for name in node.output if name)
        if discrete and not quantises:
            self._cut(name for name in names if is_float(values.get(name)))
        exact = self._noisy.keys().isdisjoint(names)
        if exact and discrete:
            return
        results = self._computed(node)
        # A runtime fuses a product with the quantisation after it, so that is not cut off for a little too much.
        most = self._drift * (2 if quantises else 1)
        if not exact and any(relative_error(y, values[name]) > most for name, y in numeric(results).items()):
            self._cut(names)
            results = self._computed(node)
        self._noisy |= numeric(results)

    def _computed(self, node: NodeProto) -> dict[str, Any]:
        return self._run.compute(node, ChainMap(self._noisy, self._run.values), self._noise)

    def _cut(self, names: Iterable[str]) -> None:
        """Integers are cut before they are dequantised, which leaves the next layer its integer kernel."""
        for name in self._noisy.keys() & set(names):
            del self._noisy[name]
            name, values = self._stored.get(name) or (name, self._run.values[name])
            self._noisy.pop(name, None)
            self._pieces.fed[name] = self._pieces.expected[name] = values
