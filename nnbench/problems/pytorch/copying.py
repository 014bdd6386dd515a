"""Copies a module by pickling it, since a deep copy's closures would still hold the original's layers."""

import io
import pickle
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import torch


def private_copy(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    """Returns a copy of a module on the device, and any other function as it is."""
    if not isinstance(function, torch.nn.Module):
        return function
    pickler = _Pickler(file := io.BytesIO(), device or "cpu")
    pickler.dump(getattr(function, "_orig_mod", function))
    copy: torch.nn.Module = _Unpickler(file.getvalue(), pickler.copies).load()
    return copy.to(device or "cpu")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It copies each plain parameter directly, which is many times as quick as pickling it."""

    def __init__(self, file: IO[bytes], device: str) -> None:
        super().__init__(file)
        self._device, self.copies = device, dict[int, torch.Tensor]()

    def persistent_id(self, value: object) -> int | None:
        if type(value) is not torch.nn.Parameter or vars(value):
            return None
        if id(value) not in self.copies:
            self.copies[id(value)] = torch.nn.Parameter(value.data.to(self._device, copy=True), value.requires_grad)
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, copies: dict[int, torch.Tensor]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._copies = copies

    def persistent_load(self, key: int) -> torch.Tensor:
        return self._copies[key]
