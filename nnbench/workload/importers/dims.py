"""The sizes of a model's dynamic dimensions, from `--dim` and from the shapes of `--model-inputs`."""

import itertools
import math
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.faults import reported_at
from nnbench.workload.tensors import input_shapes

_BATCH = re.compile(r".*batch.*|n|b|bs|unk__\d+|none|s\d+", re.I)
_MOST_POINTS = 1000


def swept(texts: Iterable[str]) -> list[dict[str, int]]:
    """Returns each combination of the sizes."""
    axes: dict[str, list[int]] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        name, _, typed = (part.strip() for part in text.rpartition("="))
        if not name:
            raise InputError(f"--dim {text}: expected NAME=N, such as batch=1")
        with reported_at(f"--dim {text}"):
            sizes = list(dict.fromkeys(map(schema.integer, typed.split(","))))  # 0 is the length of an empty cache
        if axes.setdefault(name, sizes) != sizes:
            fix = "keep one, or list them with commas for a sweep"
            raise InputError(f"--dim {text}: {name} is already {','.join(map(str, axes[name]))}; {fix}")
    if math.prod(map(len, axes.values())) > _MOST_POINTS:
        raise InputError(f"--dim: more than the limit of {_MOST_POINTS:,} combinations; sweep fewer sizes")
    return [dict(zip(axes, sizes, strict=True)) for sizes in itertools.product(*axes.values())]


class Dims:
    def __init__(self, sizes: Iterable[str] | dict[str, int], inputs: str = "") -> None:
        """`inputs` is the path of an `.npz` of the model's inputs."""
        points = [sizes] if isinstance(sizes, dict) else swept(sizes)
        self.given: dict[str, int] = dict(points[0])
        if points[1:]:
            raise InputError("--dim takes one size for each dimension here; to sweep it, give the model to nnbench run")
        self.inputs, self.shapes = inputs, input_shapes(Path(inputs)) if inputs else {}
        self.known: dict[str, None] = {}
        """It names the dimensions that the source has."""
        self.assumed = ""
        """It names a batch that was taken to be 1."""

    def bind(self, path: Path, inputs: Mapping[str, Sequence[int | str]]) -> tuple[dict[str, list[int]], list[str]]:
        """Returns each input's shape, and the sizes that served. A dynamic dimension comes as its name, or as ""."""
        shapes: dict[str, list[int]] = {name: [] for name in inputs}
        used: dict[str, int] = {}
        missing: dict[str, str] = {}
        firsts = {shape[0] or "batch" for shape in inputs.values() if shape}
        for tensor, shape in inputs.items():
            for axis, size in enumerate(shape):
                if isinstance(size, str):
                    position = f"{tensor}:{axis}"
                    name = position if position in self.given else size or (position if axis else "batch")
                    self.known[name] = None
                    if name not in self.given and len(own := self.shapes.get(tensor, ())) == len(shape):
                        self.given[name] = own[axis]
                    if name not in self.given:
                        missing[name] = missing.get(name) or f"{name} (axis {axis} of {shown(tensor)})"
                        continue
                    used[name] = size = self.given[name]
                shapes[tensor].append(size)
        if missing.keys() & self.given:  # a later input has given it
            return self.bind(path, inputs)
        if len(missing) == 1 and (name := next(iter(missing))) in firsts and _BATCH.fullmatch(name):
            self.batch(name)
            return self.bind(path, inputs)
        if missing:
            flags = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
            raise InputError(f"{path}: no size is given for the dynamic {', '.join(missing.values())}; add {flags}")
        return shapes, [f"{name}={size}" for name, size in used.items()]

    def size(self, name: str) -> int:
        """Returns the size of that name, or 0 if none was given."""
        self.known[name] = None
        return self.given.get(name, 0)

    def batch(self, name: str = "batch") -> int:
        if name not in self.given:
            self.given[name], self.assumed = 1, name
        return self.size(name)


def require_used(given: Mapping[str, int], known: Collection[str]) -> None:
    for name, size in given.items():
        if name not in known:
            hint = suggest(name, known) if known else "remove it, as every size is fixed"
            raise InputError(f"--dim {name}={size}: no input has a dynamic dimension {shown(name)}; {hint}")
