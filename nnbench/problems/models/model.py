"""A whole model, as a problem."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from nnbench.problems.base import Part, Problem
from nnbench.problems.models import exports
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import BFLOAT16, FLOAT32, FLOATS, named
from nnbench.tensors.tensor import Array, Arrays, Tensor

Format = Literal["onnx", "litert", "pt2", "transformers", "gguf"]
PYTORCH_FORMATS: tuple[Format, ...] = ("pt2", "transformers")
ONNX_FORMATS: tuple[Format, ...] = ("onnx", *PYTORCH_FORMATS)
"""A runtime for ONNX takes these, since PyTorch's models are exported for it."""


class Feed(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...] | None
    table: int
    """It is the length of the table that its integers are looked up in, or 0."""

    @property
    def is_numeric(self) -> bool:
        return self.dtype == BFLOAT16 or (self.dtype in np.sctypeDict and np.dtype(self.dtype).kind in "biuf")

    @property
    def numpy(self) -> np.dtype[Any]:
        return BFLOAT16.numpy if self.dtype == BFLOAT16 else np.dtype(self.dtype)

    @property
    def is_guessed(self) -> bool:
        """It says whether `generate` draws it, where a mask and positions have their usual values."""
        return "mask" not in (name := self.name.lower()) and "position" not in name and self.dtype != "bool"

    def generate(self, rng: np.random.Generator) -> Array:
        """A mask lets every token in, and positions count up. Other integers stay within their table."""
        if self.shape is None or not self.is_numeric:
            raise Unsupported(f"nnbench cannot generate the input {self.name}; give it with --model-inputs")
        dtype, name = self.numpy, self.name.lower()
        if "mask" in name or dtype.kind == "b":
            return np.ones(self.shape, dtype)
        if "float" in self.dtype:
            return np.asarray(rng.standard_normal(self.shape)).astype(dtype)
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


class Partition:
    """How a model is cut, so that each piece starts from the reference's tensors and no error crosses into the next."""

    def __init__(self) -> None:
        self.taken: dict[str, bool] = {}
        """It holds the condition of each If, by the name of its first output."""
        self.fed: Arrays = {}
        self.expected: Arrays = {}
        """It holds the tensors that are compared. A random one is only fed."""
        self.labels: dict[str, str] = {}


class Model(Problem):
    """Its `dtype` is the narrowest that its layers compute in."""

    name = "model"
    comparator = "norm"
    reference_runs_in = "worker"
    least_seconds = 0.25  # its weights take several runs to settle in a CPU's last cache
    fills_caches = runs_alone = True
    slowness = 10

    file: str
    format: Format = "onnx"
    weight_files: tuple[str, ...] = ()
    """It lists the other files that hold its weights. A Hugging Face model with none gets random ones."""
    dim: tuple[str, ...] = ()
    feeds: tuple[Feed, ...] = ()
    given: str = ""
    """It is the path of an `.npz` of the user's inputs."""
    guessed: tuple[str, ...] = ()
    """It names the inputs that are not given, though the work depends on their values."""
    has_logits: bool = False
    """It says whether a Hugging Face model runs with its head for language."""
    convolves: bool = False
    integer_weights: bool = False
    """It says whether floats are multiplied by integer weights, for which a runtime may quantise them."""
    digest: str = ""
    """It is a hash of the model's files and of the inputs' file."""
    until: str = ""
    """It names a tensor inside the model, at which the model is cut off."""
    pieces: Any = None
    """It is a `Partition`, if the model is to run so."""
    other: "Model | None" = None
    """It is the model of `--compare-to`."""

    @property
    def model_format(self) -> str:
        return self.format

    @property
    def takes_any_dtype(self) -> bool:
        return self.format == "transformers"

    def inputs(self) -> list[Tensor]:
        return [Tensor(each.name, each.shape or (), named(each.dtype)) for each in self.feeds if each.is_numeric]

    def own_inputs(self, seed: int) -> Arrays:
        given = dict(np.load(self.given)) if self.given else {}
        rng, given = np.random.default_rng(seed), self._real_cache() | given
        return {
            each.name: given[each.name].astype(each.numpy) if each.name in given else each.generate(rng)
            for each in self.feeds
        } | (self.pieces.fed if self.pieces else {})

    def reference(self, values: Arrays, noise: float = 0.0) -> Arrays:
        """With `noise`, each result on the way is off by about that share, and random nodes draw other values."""
        outputs: Arrays = self._reader.reference_run(self, values, noise)
        return outputs

    def in_pieces(self, values: Arrays, noise: float, drift: float) -> "Model | None":
        """Cuts it wherever that `noise` has grown to a share of `drift`. Only an ONNX model can be cut."""
        if self.format != "onnx":
            return None
        return self.model_copy(update={"pieces": _module("onnx_pieces").cut(self, values, noise, drift)})

    def inner_samples(self, values: Arrays) -> Arrays:
        """Returns some elements of each tensor inside the reference run, if those can be seen."""
        return dict(self._reader.inner_samples(self, values)) if self.format == "onnx" else {}

    def parts(self) -> list[Part]:
        layers: list[ModelLayer] = self._reader.layers(self) if self.format in ("onnx", "litert") else []
        at, whole = {each.tensor: index for index, each in enumerate(layers)}, self.model_copy(update={"other": None})
        return [
            Part(each.label, whole.model_copy(update={"until": each.tensor}), tuple(at[x] for x in each.sources))
            for each in layers
        ]

    def as_onnx(self) -> "Model":
        """A PyTorch model's file exists once it has been made. ONNX runtimes lack bfloat16, which float32 holds."""
        if self.format == "onnx":
            return self
        dtype, feeds = self.dtype, self.feeds
        if self.format == "transformers":
            dtype = FLOAT32 if dtype == BFLOAT16 else dtype
            feeds = tuple(each._replace(dtype=str(dtype)) if each.dtype in FLOATS else each for each in feeds)
        file = exports.path([self.digest, self.dim, dtype], "model.onnx")
        return self.model_copy(update={"format": "onnx", "file": str(file), "dtype": dtype, "feeds": feeds})

    def missing_files(self, for_onnx: bool) -> list[Path]:
        """Lists what `make` has still to derive from a PyTorch model before it can run."""
        export = [Path(self.as_onnx().file)] if for_onnx and self.format != "onnx" else []
        return [each for each in (self._cache_file, *export) if each and not exports.exists(each)]

    def make(self, file: Path) -> None:
        (self._reader.prime if file == self._cache_file else self._reader.export)(self, file)

    def identity(self) -> dict[str, Any]:
        return {"digest": self.digest, "dim": self.dim} | self.parameters()

    def parameters(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "math": self.math}

    @property
    def _cache_file(self) -> Path | None:
        decodes = self.format == "transformers" and self.weight_files and len(self.feeds) > 1
        return exports.path([self.digest, self.dim], "cache.npz") if decodes else None

    def _real_cache(self) -> Arrays:
        """Trained weights turn a random cache into chaos. A real one that is too short is repeated."""
        if not (self._cache_file and self._cache_file.exists()):
            return {}
        cache = {}
        for feed, real in zip(self.feeds[1:], np.load(self._cache_file).values(), strict=True):
            assert feed.shape
            tokens = np.append(0, 1 + np.arange(feed.shape[2] - 1) % (real.shape[2] - 1))
            cache[feed.name] = np.repeat(real.astype(feed.numpy)[:, :, tokens], feed.shape[0], 0)
        return cache

    @property
    def _reader(self) -> ModuleType:
        return _module(
            {"onnx": "onnx_reference", "pt2": "pytorch", "transformers": "pytorch"}.get(self.format, self.format)
        )


def _module(name: str) -> ModuleType:
    """Each needs a package that the others do not."""
    return import_module(f"{__package__}.{name}")


def shapes_text(shapes: dict[str, tuple[int, ...]]) -> str:
    """Tensors of one shape are counted after the first, since a cache has two for each layer."""
    alike: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        alike.setdefault("x".join(map(str, shape)) or "scalar", []).append(name)
    return ", ".join(
        f"{first}{f' and {len(rest)} more' * bool(rest)} [{shape}]" for shape, (first, *rest) in alike.items()
    )


def refusal(error: Exception) -> Unsupported:
    """A runtime that cannot load a model has no fault, so its row is unsupported, with the gist of its error."""
    if isinstance(error, Unsupported):
        return error
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    reason = next((line for line in lines if "error" in line.lower()), " ".join(lines[-3:]))
    return Unsupported(f"the runtime cannot load the model: {reason}")
