"""Works out a problem's interface, by calling its reference on the example inputs."""

import inspect
import math
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from nnbench.problems.pytorch import state
from nnbench.problems.pytorch.calling import returned_leaves
from nnbench.problems.pytorch.interface import Argument, Interface, Result
from nnbench.problems.pytorch.placement import DeviceMode
from nnbench.tensors import dtypes
from nnbench.tensors.array_api import HOST, dtype_of, namespace, on_host, rounded
from nnbench.tensors.bitwise import equal
from nnbench.tensors.tensor import Array, Tensor

_EXACT_INTEGERS = 2**53
_UNSTEADY = (
    "the reference gives another result on each call, even in evaluation mode; pass its noise or state as an input"
)


class Specification(NamedTuple):
    function: Callable[..., Any]
    positions: tuple[Any, ...]
    keywords: dict[str, Any]
    seed: int
    constructor: bytes = b""
    gradients: bool = False
    """It says whether the backward pass is part of the problem."""
    parameter_gradients: bool = False
    device: str = HOST
    """It is to run there."""


class _Call(NamedTuple):
    returned: dict[str, torch.Tensor]
    after: dict[str, torch.Tensor]
    """It has the arguments that were written."""

    def equals(self, other: "_Call") -> bool:
        pairs = zip(
            (*self.returned.values(), *self.after.values()),
            (*other.returned.values(), *other.after.values()),
            strict=True,
        )
        return all(equal(cast(Array, one), cast(Array, two)) for one, two in pairs)


def constructed(kind: Callable[..., Any], constructor: bytes) -> Any:
    """Equal layers that are built in the same order after the same seed have equal weights."""
    arguments, seed, dtype = pickle.loads(constructor)
    torch.default_generator.manual_seed(seed)
    module = kind(*arguments)
    return module.to(getattr(torch, dtype)) if dtype else module


def describe(specification: Specification, function: Callable[..., Any]) -> Interface:
    """`function` is a private copy of the reference, whose parameters are drawn afresh."""
    drawn, names, device = state.redraw(function, specification.seed), _Names(), specification.device
    given = _named_arguments(specification, names)
    first = _call(function, specification, given)
    steady, evaluates = first.equals(_call(function, specification, given)), False
    if not steady and isinstance(function, torch.nn.Module):
        first, evaluates = _call(function.eval(), specification, given), True
        steady = first.equals(_call(function, specification, given))
    if not (first.returned or first.after):
        raise ValueError("it returns no tensor, and writes to none")
    results = [
        Result(names.new("y" + path), path, tuple(each.shape), str(each.dtype).removeprefix("torch."))
        for path, each in first.returned.items()
    ]
    outputs = [_output(result.name, each) for result, each in zip(results, first.returned.values(), strict=True)]
    arguments, examples = dict[int, Argument](), dict[str, Array]()
    for name, each in given.items():
        unread = name in first.after and steady and _is_unread(name, function, specification, given, first)
        axes = tuple(range(each.ndim)) if name in first.after else each.dim_order()
        argument = Argument("" if unread else name, tuple(each.shape), axes, each.dtype == torch.bool)
        if not unread:
            examples[name] = _stored(name, each.permute(axes), device)
        if name in first.after:
            argument = replace(argument, written=name if unread else names.new(f"{name}_after"))
            outputs.append(_output(argument.written, first.after[name]))
        elif specification.gradients and each.is_floating_point() and not _input(name, examples[name]).structured:
            argument = replace(argument, gradient=names.new(f"grad_{name}"))
            outputs.append(_output(argument.gradient, each))
        arguments[id(each)] = argument
    learnt = state.tensors_of(function) if specification.parameter_gradients else {}
    gradients = {name: names.new(f"grad_{name}") for name, each in learnt.items() if each.requires_grad}
    outputs += [_output(output, learnt[name]) for name, output in gradients.items()]
    for at, (result, each) in enumerate(zip(results, first.returned.values(), strict=True)):
        if specification.gradients and each.is_floating_point():
            results[at] = result._replace(cotangent=(name := names.new(f"grad_{result.name}")))
            examples[name] = _stored(name, torch.randn(each.shape).to(each.dtype), device)
    template = tree_map_only(
        torch.Tensor, lambda x: arguments.get(id(x), x), (specification.positions, specification.keywords)
    )
    return Interface(
        inputs=[_input(name, each) for name, each in examples.items()],
        outputs=outputs,
        examples=examples,
        device=device,
        arguments=cloudpickle.dumps(template),
        results=results,
        written=[each.written for each in arguments.values() if each.written],
        parameter_gradients=gradients,
        state=[each for each in drawn if each.was is not None or not specification.constructor],
        constructor=specification.constructor,
        evaluates=evaluates,
        unchecked="" if steady else _UNSTEADY,
    )


class _Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, wanted: str) -> str:
        name = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_")
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _named_arguments(specification: Specification, names: _Names) -> dict[str, torch.Tensor]:
    """A tensor that is passed twice is one input, and an empty one is a constant."""
    function, positions = specification.function, specification.positions
    parameters: list[str] = []
    with suppress(TypeError, ValueError):
        found = inspect.signature(getattr(function, "forward", function)).parameters.values()
        parameters = [each.name for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    parameters += [f"x{at or ''}" for at in range(len(parameters), len(positions))]
    leaves = {}
    for name, value in (dict(zip(parameters, positions, strict=False)) | specification.keywords).items():
        for path, each in tree_flatten_with_path(value)[0]:
            if isinstance(each, torch.Tensor) and each.numel() and id(each) not in leaves:
                leaves[id(each)] = names.new(name + keystr(path)), each
    if not leaves:
        raise ValueError("none of its inputs is a tensor")
    return dict(leaves.values())


def _call(
    function: Callable[..., Any], specification: Specification, given: dict[str, torch.Tensor], spoilt: str = ""
) -> _Call:
    """It is given copies, of which the `spoilt` one has other values."""
    device = specification.device or "cpu"
    copies = {id(each): each.detach().to(device, copy=True) for each in given.values()}
    if spoilt:
        values = copies[id(given[spoilt])]
        values.fill_(torch.nan) if values.is_floating_point() else values.bitwise_not_()
    versions = {key: each._version for key, each in copies.items()}
    arguments = specification.positions, specification.keywords
    positions, keywords = tree_map_only(torch.Tensor, lambda x: copies.get(id(x), x), arguments)
    with DeviceMode(device):
        leaves = returned_leaves(function(*positions, **keywords))
    if other := next((each for each in leaves.values() if not isinstance(each, torch.Tensor | int | float)), None):
        raise ValueError(f"it returns a {type(other).__name__}; return tensors and numbers, in tuples, lists or dicts")
    after = {name: copies[id(x)] for name, x in given.items() if copies[id(x)]._version != versions[id(x)]}
    return _Call({path: torch.as_tensor(each).to(device, copy=True) for path, each in leaves.items()}, after)


def _is_unread(
    name: str, function: Callable[..., Any], specification: Specification, given: dict[str, torch.Tensor], first: _Call
) -> bool:
    with suppress(Exception):
        return first.equals(_call(function, specification, given, spoilt=name))
    return False


def _comparable(name: str, values: torch.Tensor) -> torch.Tensor:
    if values.is_complex() or values.layout != torch.strided or not values.numel():
        raise ValueError(f"{name} is complex, sparse or empty, and nnbench checks only dense tensors of real numbers")
    if not values.is_floating_point() and values.itemsize > 4 and np.abs(on_host(values)).max() > _EXACT_INTEGERS:
        raise ValueError(f"{name} has integers beyond 2^53, which nnbench cannot compare exactly")
    values = values.detach().reshape(values.shape or (1,))
    return values.view(torch.uint8) if values.dtype == torch.bool else values


def _stored(name: str, values: torch.Tensor, device: str) -> Array:
    packed = _comparable(name, values).to(device or "cpu", copy=True, memory_format=torch.contiguous_format)
    return cast(Array, packed) if device else on_host(packed)


def _output(name: str, values: torch.Tensor) -> Tensor:
    stored = _comparable(name, values)
    return Tensor(name, tuple(stored.shape), dtype_of(cast(Array, stored)), output=True)


def _input(name: str, example: Array) -> Tensor:
    """Integers may be indices, so they keep their values, and their order too if they may be offsets or a mask."""
    xp, tensor = namespace(example), Tensor(name, tuple(example.shape), dtype_of(example))
    if not tensor.dtype.is_float:
        ascends = (example[..., 1:] >= example[..., :-1]).all()
        return replace(tensor, structured=True, constant=bool(example.max() <= 1 or ascends))
    values = rounded(example, dtypes.FLOAT32)
    spread = math.sqrt(xp.mean(xp.astype(values, xp.float64) ** 2))
    if not math.isfinite(spread) or _has_structure(values):
        return replace(tensor, structured=True, constant=True)
    return replace(tensor, spread=spread or 1.0)


def _has_structure(values: Array) -> bool:
    """A kernel may rely on labels, a mask, a triangle or symmetry. All ones, or all zeros, only hide faults."""
    xp = namespace(values)
    if not (reach := values.max() - values.min()):
        return False
    if reach <= 2 and (values == xp.round(values)).all():
        return True
    if min(values.shape[-2:]) < 2 or values.ndim < 2:
        return False
    triangular = not values.all() and not (xp.triu(values, k=1).any() and xp.tril(values, k=-1).any())
    return triangular or equal(values, values.swapaxes(-1, -2))
