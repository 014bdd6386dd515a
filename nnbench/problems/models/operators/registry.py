"""The operators that nnbench writes itself.

Each is a function whose positional parameters are the node's inputs and whose keyword-only ones are its attributes, so
its signature says what it understands. It may also ask for the `NodeContext`, by a keyword-only parameter named `call`.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from nnbench.support.errors import Unsupported

MICROSOFT = "com.microsoft."
Function = TypeVar("Function", bound=Callable[..., Any])


class NodeContext(NamedTuple):
    node: onnx.NodeProto
    opset: int
    rng: np.random.Generator
    run: Callable[[onnx.GraphProto, list[Any]], list[Any]]
    """It gives a subgraph's outputs from its inputs."""


class Operator(NamedTuple):
    function: Callable[..., Any]
    inputs: int | None
    attributes: frozenset[str]

    def __call__(self, call: NodeContext, inputs: list[Any]) -> tuple[Any, ...]:
        for index in range(len(inputs) if self.inputs is None else self.inputs, len(inputs)):
            require(inputs[index] is None, f"input {index}")
        attributes = {each.name: _value(each) for each in call.node.attribute}
        for name in attributes:
            require(name in self.attributes and name != "call", f"the attribute {name}")
        if "call" in self.attributes:
            attributes["call"] = call
        result = self.function(*inputs[: self.inputs], **attributes)
        return result if isinstance(result, tuple) else (result,)


class UnsupportedFeature(Unsupported):
    """Its message is the feature of an operator that is not implemented."""


_OPERATORS: dict[str, Operator] = {}
OPERATORS: Mapping[str, Operator] = _OPERATORS


def operator(*names: str, also: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Registers a function. `also` names the attributes that it takes as `**keywords`."""

    def register(function: Function) -> Function:
        spec = inspect.getfullargspec(function)
        entry = Operator(function, None if spec.varargs else len(spec.args), frozenset((*spec.kwonlyargs, *also)))
        _OPERATORS.update(dict.fromkeys(names, entry))
        return function

    return register


def require(condition: object, feature: str) -> None:
    if not condition:
        raise UnsupportedFeature(feature)


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode() for each in value]
    if attribute.type == attribute.TENSOR:
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value
