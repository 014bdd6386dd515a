"""Writes ncnn's two files: the layers as text, and their weights in the same order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnbench.tensors.tensor import Array

_MAGIC = 7767517
_ARRAY_KEYS = -23300
_FLOAT32_TAG = bytes(4)
Settings = Mapping[int, Any]
"""A layer's parameters, by the numbers in ncnn's docs/developer-guide/operators.md."""


class Network:
    def __init__(self) -> None:
        self._lines, self.weights = list[str](), bytearray()

    @property
    def text(self) -> str:
        return "\n".join([str(_MAGIC), f"{len(self._lines)} {len(self._lines)}", *self._lines, ""])

    def layer(self, kind: str, sources: Sequence[str] = (), settings: Settings | None = None, name: str = "") -> str:
        """Returns the name of its output, which one other layer may read."""
        name = name or f"blob{len(self._lines)}"
        pairs = (_pair(key, value) for key, value in (settings or {}).items())
        self._lines.append(" ".join([kind, name, str(len(sources)), "1", *sources, name, *pairs]))
        return name

    def store(self, *arrays: Array, tagged: bool = False) -> None:
        """Adds the next layer's weights. Those that a file could hold in a narrower type are `tagged` with theirs."""
        for each in arrays:
            self.weights += _FLOAT32_TAG * tagged + np.ascontiguousarray(each, "<f4").tobytes()


def _pair(key: int, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"{_ARRAY_KEYS - key}={','.join(map(_number, (len(value), *value)))}"
    return f"{key}={_number(value)}"


def _number(value: float) -> str:
    """ncnn tells a float by its point, and reads at most 15 characters."""
    return f"{value:.8e}" if isinstance(value, float) else str(int(value))
