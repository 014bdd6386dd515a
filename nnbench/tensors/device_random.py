"""Draws random numbers on a device, which the array API has no functions for."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnbench.tensors.dtypes import Array


class DeviceGenerator:
    """Its methods are those of NumPy's generator, though it draws other numbers."""

    def __init__(self, seed: Sequence[int], device: str) -> None:
        self._torch: Any = import_module("torch")
        number = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._options = {"generator": self._torch.Generator(device).manual_seed(number), "device": device}

    def random(self, size: int, dtype: DTypeLike) -> Array:
        values: Array = self._torch.rand(size, dtype=self._type(dtype), **self._options)
        return values

    def integers(self, low: int, high: int, size: int, dtype: DTypeLike = np.int64, endpoint: bool = False) -> Array:
        values: Array = self._torch.randint(low, high + endpoint, (size,), dtype=self._type(dtype), **self._options)
        return values

    def _type(self, dtype: DTypeLike) -> Any:
        return getattr(self._torch, np.dtype(dtype).name)
