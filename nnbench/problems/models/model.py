"""A whole model, as the problem of the rows that `--whole-model` adds."""

from importlib import import_module
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from nnbench.problems.base import Part, Problem
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import named
from nnbench.tensors.tensor import Array, Arrays, Tensor

Format = Literal["onnx", "litert"]


class Feed(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...] | None
    table: int
    """It is the length of the table that its integers are looked up in, or 0."""

    @property
    def is_numeric(self) -> bool:
        return self.dtype in np.sctypeDict and np.dtype(self.dtype).kind in "biuf"

    def generate(self, rng: np.random.Generator) -> Array:
        """A mask lets every token in, and positions count up. Other integers stay within their table."""
        if self.shape is None or not self.is_numeric:
            raise Unsupported(f"nnbench cannot generate the input {self.name}; give it with --model-inputs")
        dtype, name = np.dtype(self.dtype), self.name.lower()
        if "mask" in name or dtype.kind == "b":
            return np.ones(self.shape, dtype)
        if dtype.kind == "f":
            return rng.standard_normal(self.shape).astype(dtype)
        if "position" in name and self.shape:
            return np.broadcast_to(np.arange(self.shape[-1], dtype=dtype), self.shape).copy()
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if dtype.itemsize == 1 else (0, self.table or 2)
        return np.asarray(rng.integers(low, high, self.shape)).astype(dtype)


class ModelLayer(NamedTuple):
    tensor: str
    """It is the layer's first output, at which the model can be cut off."""
    label: str
    sources: tuple[str, ...]
    """It holds the `tensor` of each layer that this one reads."""


class Model(Problem):
    """Its `dtype` is the narrowest that its layers compute in, and its reference is a run with no optimisation."""

    name = "model"
    comparator = "norm"
    reference_runs_in = "worker"
    least_seconds = 0.25  # its weights take several runs to settle in a CPU's last cache
    fills_caches = True

    file: str
    format: Format = "onnx"
    dim: tuple[str, ...] = ()
    feeds: tuple[Feed, ...] = ()
    given: str = ""
    """It is the path of an `.npz` of the user's inputs."""
    digest: str = ""
    """It is a hash of the model's file and of the inputs' file."""
    until: str = ""
    """It names a tensor inside the model, at which the model is cut off."""

    @property
    def model_format(self) -> str:
        return self.format

    def inputs(self) -> list[Tensor]:
        return [Tensor(each.name, each.shape or (), named(each.dtype)) for each in self.feeds if each.is_numeric]

    def own_inputs(self, seed: int) -> Arrays:
        given = dict(np.load(self.given)) if self.given else {}
        rng = np.random.default_rng(seed)
        return {
            each.name: given[each.name].astype(each.dtype) if each.name in given else each.generate(rng)
            for each in self.feeds
        }

    def reference(self, values: Arrays) -> Arrays:
        try:
            outputs: Arrays = self._reader.reference_run(self, values)
        except Exception as error:  # each runtime has exceptions of its own
            raise refusal(error) from None
        return outputs

    def parts(self) -> list[Part]:
        layers: list[ModelLayer] = self._reader.layers(self)
        at = {each.tensor: index for index, each in enumerate(layers)}
        return [
            Part(each.label, self.model_copy(update={"until": each.tensor}), tuple(at[x] for x in each.sources))
            for each in layers
        ]

    def identity(self) -> dict[str, Any]:
        return {"digest": self.digest, "dim": self.dim} | self.parameters()

    def parameters(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "math": self.math}

    @property
    def _reader(self) -> ModuleType:
        return import_module(f"{__package__}.{self.format}")


def refusal(error: Exception) -> Unsupported:
    """A runtime that cannot load a model has no fault, so its row is unsupported, with the gist of its error."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    reason = next((line for line in lines if "error" in line.lower()), " ".join(lines[-3:]))
    return Unsupported(f"the runtime cannot load the model: {reason}")
