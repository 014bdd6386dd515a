"""Draws a module's parameters and buffers afresh, and gives them to another module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import torch

from nnbench.problems.pytorch.interface import StateTensor
from nnbench.tensors.array_api import on_host, tensor


def tensors_of(module: object) -> dict[str, torch.Tensor]:
    if not isinstance(module, torch.nn.Module):
        return {}
    found = chain(module.named_parameters(), module.named_buffers())
    return {name.replace("_orig_mod.", ""): each for name, each in found}  # as torch.compile wraps a module


def redraw(module: object, seed: int) -> list[StateTensor]:
    """Replaces each tensor whose elements are all equal, since ones and zeros hide a kernel that ignores them.

    A buffer of one element is a constant of the formula. A value keeps its sign, as a variance must.
    """
    generator, state = torch.Generator().manual_seed(seed), []
    for name, each in tensors_of(module).items():
        was = _only_value(each) if isinstance(each, torch.nn.Parameter) or each.numel() > 1 else None
        if was is not None:
            drawn = torch.rand(each.shape, generator=generator)
            each.data.copy_(was * (drawn + 0.5) if was else drawn - 0.5)
        state.append(StateTensor(name, on_host(each), was))
    return state


def adopt(module: object, state: Sequence[StateTensor]) -> dict[str, torch.Tensor]:
    """Gives the module the reference's values, and returns its tensors by the reference's names.

    One that was drawn afresh and has no namesake goes to a tensor of its size that still has its old value.
    """
    own, matched = tensors_of(module), dict[str, torch.Tensor]()
    for each in state:
        if each.name in own and own[each.name].shape == each.values.shape:
            matched[each.name] = own.pop(each.name)
    for each in state:
        if each.was is not None and each.name not in matched:
            alike = [name for name, x in own.items() if x.numel() == each.values.size and _only_value(x) == each.was]
            if alike:
                matched[each.name] = own.pop(max(alike, key=lambda name: _shared_words(name, each.name)))
    for each in state:
        if each.name in matched:
            matched[each.name].data.copy_(tensor(each.values).reshape(matched[each.name].shape))
    return matched


@contextmanager
def lent(module: object, state: Sequence[StateTensor]) -> Iterator[None]:
    """Meanwhile, the user's module has the values that were drawn, so a candidate that shares its tensors does too."""
    drawn = [each for each in state if each.was is not None]
    matched = adopt(module, drawn)
    try:
        yield
    finally:
        for each in drawn:
            matched[each.name].data.fill_(each.was)  # type: ignore[arg-type]


def _only_value(values: torch.Tensor) -> float | None:
    if not values.is_floating_point() or not values.numel() or values.itemsize == 1:
        return None
    low, high = map(float, values.detach().aminmax())
    return low if low == high and abs(low) < torch.inf else None


def _shared_words(one: str, other: str) -> int:
    return len(set.intersection(*({*name.replace("_", ".").split(".")} for name in (one, other))))
