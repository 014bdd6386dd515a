"""All that a candidate's process is told of a problem: how it is called, and with what. It needs no PyTorch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nnbench.tensors.array_api import HOST
from nnbench.tensors.tensor import Array, Arrays, Tensor


@dataclass(frozen=True)
class Argument:
    """It stands for a tensor among the arguments."""

    name: str
    """It names the input that has its values. It is empty if the reference overwrites them unread."""
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """It lists the axes from the outermost in memory, which is the order that its input has."""
    is_bool: bool
    written: str = ""
    """It names the output that it becomes, if the reference writes to it."""
    gradient: str = ""


class Result(NamedTuple):
    """A tensor or a number that the reference returns."""

    name: str
    path: str
    """It says where it lies in what is returned, such as `[0]['loss']`."""
    shape: tuple[int, ...]
    dtype: str
    cotangent: str = ""


class StateTensor(NamedTuple):
    """A parameter or a buffer of the reference."""

    name: str
    values: Array
    was: float | None
    """It is the one value that all its elements had, if it has been drawn afresh."""


@dataclass(frozen=True, eq=False)
class Interface:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    examples: Arrays = field(default_factory=dict)
    device: str = HOST
    """The examples lie there, and the reference runs there."""
    arguments: bytes = b""
    """It is a pickle of the positional arguments and the keywords, with an Argument in place of each tensor."""
    results: list[Result] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """It names the outputs that are arguments, which the reference writes in place."""
    parameter_gradients: dict[str, str] = field(default_factory=dict)
    """It gives the output that is the gradient of each of these parameters."""
    state: list[StateTensor] = field(default_factory=list)
    constructor: bytes = b""
    """If the candidate is a class, this is a pickle of its arguments, of the seed and of any type to convert it to."""
    evaluates: bool = False
    """It says whether a module is put in evaluation mode, since the reference is random in training."""
    unchecked: str = ""
    """It says why no result can be told to be wrong."""
    fault: str = ""
    """It says why the reference cannot run."""
