"""Makes the example inputs of a definition's workload."""

import math
from typing import Any

import torch

from nnbench.problems.pytorch.describe import Specification
from nnbench.problems.pytorch.placement import DeviceMode
from nnbench.problems.pytorch.reference import require_room
from nnbench.suites.base import function_of
from nnbench.suites.definition import DefinitionFile, TensorSpec

_INTEGERS = 1024
"""Both suites draw integers below this size."""


def specification(file: DefinitionFile) -> Specification:
    definition, axes, reference = file.definition, file.axes(), file.reference()
    shapes = {name: [axes[axis] for axis in each.shape or ()] for name, each in definition.inputs.items()}
    require_room(sum(map(math.prod, shapes.values())))
    function = reference.adapted(function_of(reference.code, reference.entry))
    torch.default_generator.manual_seed(file.seed)
    inputs: dict[str, Any] = {name: each.value for name, each in file.input_specs.items() if each.type == "scalar"}
    if custom := [name for name, each in file.input_specs.items() if each.type == "custom"]:
        if not (entry := definition.custom_inputs_entrypoint):
            raise ValueError(f"{custom[0]} is custom, and the definition has no custom_inputs_entrypoint; add one")
        made = function_of(reference.code, entry)(axes | inputs, torch.device("cpu"))
        inputs |= {name: made[name] for name in custom}
    inputs |= {
        name: _stored(file, name, shapes[name]) for name, x in file.input_specs.items() if x.type == "safetensors"
    }
    drawn = {name: _drawn(file, each, shapes[name]) for name, each in definition.inputs.items() if name not in inputs}

    def arguments() -> tuple[Any, ...]:
        return tuple((inputs | drawn)[name] for name in definition.inputs)

    with DeviceMode():
        results = function(*(each.clone() if torch.is_tensor(each) else each for each in arguments()))
    if any(each.isnan().any() for each in results.values()):  # an input is a variance, say
        drawn = {
            name: each.float().abs().to(each.dtype) if torch.is_tensor(each) else abs(each)
            for name, each in drawn.items()
        }
    return Specification(function, arguments(), {}, file.seed)


def _drawn(file: DefinitionFile, declared: TensorSpec, shape: list[int]) -> Any:
    """A matrix with fixed sizes is taken for weights, and is scaled so that a chain of products keeps its size."""
    dtype = getattr(torch, declared.dtype)
    if dtype == torch.bool:
        values = torch.rand(shape) < 0.5
    elif dtype.is_floating_point:
        is_weights = len(shape) > 1 and all(file.definition.axes[axis].type != "var" for axis in declared.shape or ())
        values = (torch.randn(shape) / math.sqrt(shape[-1] if is_weights else 1)).to(dtype)
    else:
        limits = torch.iinfo(dtype)
        values = torch.randint(max(limits.min, -_INTEGERS), min(limits.max + 1, _INTEGERS), shape, dtype=dtype)
    return values.item() if declared.shape is None else values


def _stored(file: DefinitionFile, name: str, shape: list[int]) -> torch.Tensor:
    from safetensors import safe_open

    spec = file.input_specs[name]
    if name not in file.stored:
        raise ValueError(f"{spec.path}, which holds {name}, is in no folder above the workloads; put it in one")
    with safe_open(file.stored[name], "pt") as tensors:
        values: torch.Tensor = tensors.get_tensor(spec.tensor_key or name)
    if list(values.shape) != shape:
        raise ValueError(f"{name} is {list(values.shape)} in {spec.path}, and the axes make it {shape}")
    return values
