"""Makes a task's inputs on the host, and tells the room for results apart from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_UNINITIALISED = ("empty", "empty_like", "new_empty", "empty_strided")


@dataclass(frozen=True)
class _ScratchBuffer:
    """It stands for a tensor that was given no values. A kernel need not use it: only what it returns counts."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def on(self, device: torch.device) -> torch.Tensor:
        made = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)
        return made.fill_(torch.nan if self.dtype.is_floating_point else 85)


def with_scratch(kernel: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The room is made once for each `data`, so that making it is not timed.

    Some references return their sums in float64, which the tasks do not ask of a kernel.
    """
    given = whole = None
    doubles = False

    def call(data: Any) -> Any:
        nonlocal given, whole, doubles
        if data is not given:
            tensors = [each for each in tree_leaves(data) if isinstance(each, torch.Tensor)]
            given, whole = data, tree_map_only(_ScratchBuffer, lambda each: each.on(tensors[0].device), data)
            doubles = any(each.dtype == torch.float64 for each in tensors)
        result = kernel(whole)
        return result.float() if not doubles and getattr(result, "dtype", None) == torch.float64 else result

    return call


def generated(generate: Callable[..., Any], arguments: Mapping[str, object]) -> Any:
    """Tasks ask for "cuda" by name, and their references run on the host."""
    with patch.object(torch, "Generator", _CpuGenerator), _CudaToCpuMode() as mode:
        data = generate(**arguments)

    def marked(each: torch.Tensor) -> object:
        is_scratch = id(each) in mode.uninitialised and not each._version
        return _ScratchBuffer(tuple(each.shape), each.stride(), each.dtype) if is_scratch else each

    return tree_map_only(torch.Tensor, marked, data)


class _CpuGenerator(torch.Generator):
    def __new__(cls, device: object = None) -> "_CpuGenerator":
        return super().__new__(cls)

    def __init__(self, device: object = None) -> None:
        pass


class _CudaToCpuMode(TorchFunctionMode):
    def __init__(self) -> None:
        self.uninitialised: dict[int, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        result = func(*map(_on_host, args), **{name: _on_host(each) for name, each in (kwargs or {}).items()})
        if func.__name__ in _UNINITIALISED:
            self.uninitialised[id(result)] = result
        return result


def _on_host(value: object) -> object:
    return "cpu" if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda" else value
