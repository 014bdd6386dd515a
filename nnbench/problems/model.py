"""A whole model, as the op of the rows that `--whole-model` adds. No workload can name it."""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nnbench.problems.ops.base import Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays, Tensor

Format = Literal["onnx", "litert"]


class Feed(NamedTuple):
    """One of a model's inputs."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None
    table: int
    """The length of the table that its integers are looked up in, or 0."""

    def generate(self, rng: np.random.Generator) -> Array:
        """A mask lets every token in, and positions count up. Other integers stay within their table."""
        if self.shape is None or self.dtype not in np.sctypeDict or np.dtype(self.dtype).kind not in "biuf":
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


class Link(NamedTuple):
    """One of a model's layers, as the search for the first wrong one sees it."""

    tensor: str
    """Its output, for `until`."""
    label: str
    sources: tuple[str, ...]
    """The `tensor` of each layer that it reads."""


class Model(Op):
    """Its `dtype` is the narrowest that its layers compute in."""

    name: ClassVar[str] = "model"

    file: str
    format: Format = "onnx"
    dim: tuple[str, ...] = ()
    feeds: tuple[Feed, ...] = ()
    given: str = ""
    """An `.npz` of the user's inputs."""
    digest: str = ""
    """Of both files."""
    until: str = ""
    """A tensor inside it, at which it is cut off."""
    optimised: bool = True
    """False for the reference run."""

    def make_inputs(self, seed: int) -> Arrays:
        given = dict(np.load(self.given)) if self.given else {}
        rng = np.random.default_rng(seed)
        return {
            each.name: given[each.name].astype(each.dtype) if each.name in given else each.generate(rng)
            for each in self.feeds
        }

    def identity(self) -> dict[str, Any]:
        return {"digest": self.digest, "dim": self.dim} | self.parameters()

    def parameters(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "math": self.math}

    def inputs(self) -> list[Tensor]:
        return []

    def outputs(self) -> list[Tensor]:
        return []

    def flops(self) -> int:
        return 0

    def output(self) -> Tensor:
        raise NotImplementedError("a runtime tells a model's outputs")

    def reference(self, values: Arrays) -> Array:
        raise NotImplementedError("a model's reference is a run")

    def magnitude(self, values: Arrays, y: Any) -> Array:
        raise NotImplementedError("a model is checked as a whole")
