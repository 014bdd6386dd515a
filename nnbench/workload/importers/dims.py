"""The sizes that `--dim` gives to a model's dynamic dimensions."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.faults import reported_at

_BATCH = re.compile(r".*batch.*|n|b|bs|unk__\d+|none|s\d+", re.I)


class Dims:
    def __init__(self, texts: Iterable[str]) -> None:
        self.given: dict[str, int] = {}
        self._known: dict[str, None] = {}
        self._assumed = ""
        for text in [texts] if isinstance(texts, str) else texts:
            name, _, typed = (part.strip() for part in text.rpartition("="))
            if not name:
                raise InputError(f"--dim {text}: expected NAME=N, such as batch=1")
            with reported_at(f"--dim {text}"):
                size = schema.integer(typed)  # 0 is the length of an empty cache
            if self.given.setdefault(name, size) != size:
                raise InputError(f"--dim {text}: {name} is already {self.given[name]}; keep one")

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
                    self._known[name] = None
                    if name not in self.given:
                        missing[name] = missing.get(name) or f"{name} (axis {axis} of {shown(tensor)})"
                        continue
                    used[name] = size = self.given[name]
                shapes[tensor].append(size)
        if len(missing) == 1 and (name := next(iter(missing))) in firsts and _BATCH.fullmatch(name):
            self.batch(name)
            return self.bind(path, inputs)
        if missing:
            flags = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
            raise InputError(f"{path}: no size is given for the dynamic {', '.join(missing.values())}; add {flags}")
        return shapes, [f"{name}={size}" for name, size in used.items()]

    def size(self, name: str) -> int:
        """Returns the size of that name, or 0 if none was given."""
        self._known[name] = None
        return self.given.get(name, 0)

    def batch(self, name: str = "batch") -> int:
        if name not in self.given:
            self.given[name], self._assumed = 1, name
        return self.size(name)

    def take_assumed(self) -> str:
        """Returns the name of any batch that was taken to be 1 for the last source. The next one starts without it."""
        name, self._assumed = self._assumed, ""
        self.given.pop(name, None)
        return name

    def require_used(self) -> None:
        for name, size in self.given.items():
            if name not in self._known:
                hint = suggest(name, self._known) if self._known else "remove it, as every size is fixed"
                raise InputError(f"--dim {name}={size}: no input has a dynamic dimension {shown(name)}; {hint}")
