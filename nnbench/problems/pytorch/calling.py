"""Calls a reference or a candidate on a problem's flat tensors, with the arguments nested as its user wrote them."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only

from nnbench.problems.pytorch.interface import Argument, Interface, Result
from nnbench.support.errors import WrongOutput

Tensors = dict[str, torch.Tensor]


def returned_leaves(returned: Any) -> dict[str, Any]:
    """Returns each tensor and number by its path. A list and a tuple have the same paths."""
    if isinstance(returned, torch.Tensor):
        return {"": returned}
    if type(returned) in (dict, tuple, list):  # walking a tree would add to the time of a small kernel
        flat = returned.items() if isinstance(returned, dict) else enumerate(returned)
        found = {f"[{at!r}]": each for at, each in flat}
        if all(isinstance(each, torch.Tensor) for each in found.values()):
            return found
    named = tree_map_only(tuple, list, returned, is_leaf=lambda each: isinstance(each, tuple))
    leaves = tree_flatten_with_path(named)[0]
    return {keystr(path): each for path, each in leaves if each is not None}


@dataclass(frozen=True)
class DestinationPassing:
    """A function that takes the tensors of its results, which have these names, as its last arguments."""

    function: Callable[..., Any]
    names: tuple[str, ...]

    def __call__(self, results: list[torch.Tensor], *arguments: Any) -> Tensors:
        self.function(*arguments, *results)
        return dict(zip(self.names, results, strict=True))


class BoundCall:
    """Calling it gives every output by name. The buffers of the arguments that are written must be among `tensors`."""

    def __init__(
        self, function: Callable[..., Any], interface: Interface, tensors: Tensors, state: Mapping[str, torch.Tensor]
    ) -> None:
        """`state` has the function's parameters, by the reference's names."""
        if isinstance(function, DestinationPassing):
            room = [tensors[x.name].view(getattr(torch, x.dtype)).view(x.shape) for x in interface.results]
            function = partial(function, room)
        self._function, self._interface, self._tensors = function, interface, tensors
        template = pickle.loads(interface.arguments)
        arguments = dict.fromkeys(each for each in tree_leaves(template) if isinstance(each, Argument))
        views = {each: _view(each, tensors) for each in arguments}
        self._positions, self._keywords = tree_map_only(Argument, views.__getitem__, template)
        self._written = {each.written: views[each] for each in arguments if each.written}
        self.restored = [(views[x], _view(x, tensors, x.name)) for x in arguments if x.written and x.name]
        """It pairs each argument that is updated in place with the values that it has before a call."""
        self._differentiated = {each.gradient: views[each] for each in arguments if each.gradient}
        for name, output in interface.parameter_gradients.items():
            if name not in state:
                raise WrongOutput(f"it has no parameter {name}, whose gradient the reference gives; add one")
            self._differentiated[output] = state[name].requires_grad_()

    def __call__(self, typed: bool = True) -> Tensors:
        """Unless it is `typed`, the results may have any types, as in float64."""
        for argument, values in self.restored:
            argument.copy_(values)
        with torch.set_grad_enabled(bool(self._differentiated)):
            leaves = returned_leaves(self._function(*self._positions, **self._keywords))
        results = self._interface.results
        if leaves.keys() != {each.path for each in results}:
            raise WrongOutput(
                f"it returned {_described(leaves)}, and the reference {_described(x.path for x in results)}"
            )
        outputs = {each.name: _checked(leaves[each.path], each, typed) for each in results} | self._written
        if self._differentiated:
            outputs = {name: each.detach() for name, each in outputs.items()} | self._gradients(outputs)
        return {name: each.view(torch.uint8) if each.dtype == torch.bool else each for name, each in outputs.items()}

    def _gradients(self, outputs: Tensors) -> Tensors:
        results = [each for each in self._interface.results if each.cotangent]
        if cut := next((each.name for each in results if not outputs[each.name].requires_grad), None):
            raise WrongOutput(f"autograd cannot follow its {cut}; give it a backward pass")
        cotangents = [self._tensors[each.cotangent].view(each.shape) for each in results]
        roots, leaves = [outputs[each.name] for each in results], list(self._differentiated.values())
        found = torch.autograd.grad(roots, leaves, cotangents, materialize_grads=True)
        return dict(zip(self._differentiated, found, strict=True))


def _view(argument: Argument, tensors: Tensors, name: str = "") -> torch.Tensor:
    held = tensors[name or argument.written or argument.name]
    held = held.view(torch.bool) if argument.is_bool else held
    in_memory = held.view([argument.shape[axis] for axis in argument.axes])
    view = in_memory.permute([argument.axes.index(axis) for axis in range(len(argument.shape))])
    return view.detach().requires_grad_() if argument.gradient else view


def _checked(returned: Any, result: Result, typed: bool) -> torch.Tensor:
    if isinstance(returned, int | float):
        returned = torch.tensor(returned, dtype=getattr(torch, result.dtype) if typed else torch.float64)
    if not isinstance(returned, torch.Tensor):
        raise WrongOutput(f"it returned a {type(returned).__name__} as {result.name}, and the reference a tensor")
    if returned.shape != result.shape:
        raise WrongOutput(f"it returned the shape {list(returned.shape)}, and {result.name} is {list(result.shape)}")
    if typed and returned.dtype != getattr(torch, result.dtype):
        raise WrongOutput(f"it returned {returned.dtype}, and {result.name} is torch.{result.dtype}")
    return returned


def _described(paths: Any) -> str:
    return ", ".join(f"result{each}" if each else "one result" for each in paths) or "nothing"
