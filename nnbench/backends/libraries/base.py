"""What every library declares: how it computes each op, and which element types it takes."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar, get_args

import numpy as np

from nnbench.backends.base import Backend, Program
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays, Tensor

COMMON_DTYPES = (FLOAT32, FLOAT16, UINT8, INT8, INT32)
_FIXED_Y_QUANTS = {"softmax": (1 / 256, 0), "sigmoid": (1 / 256, 0), "tanh": (1 / 128, 128)}
"""LiteRT and NNAPI give these functions only one output scale, and one zero point, which is here that of uint8."""

Lowered = TypeVar("Lowered")
Function = TypeVar("Function", bound=Callable[..., Any])


class Lowerings(Generic[Lowered]):
    """The functions that put ops in one library's terms. An op never inherits one, as it may compute something else."""

    def __init__(self, refusal: str) -> None:
        """`refusal` is the message for an op that has none, and `{op}` in it stands for the op's name."""
        self._refusal, self._functions = refusal, dict[type, Callable[..., Lowered]]()
        self._features: dict[Callable[..., Any], Collection[str]] = {}

    def register(self, function: Function) -> Function:
        """Adds a function for the class, or each class of the union, with which its parameter `op` is annotated."""
        annotation = function.__annotations__["op"]
        for kind in get_args(annotation) or [annotation]:
            if "name" not in vars(kind) or kind in self._functions:
                raise TypeError(f"{kind.__name__} is a family of ops, or has a lowering already")
            self._functions[kind] = function
        return function

    def register_with(self, *features: str) -> Callable[[Function], Function]:
        """Adds a function that also takes these of its op's `features`."""

        def register(function: Function) -> Function:
            self._features[function] = features
            return self.register(function)

        return register

    def __contains__(self, op: Op) -> bool:
        return not self._lacking(op)

    def find(self, op: Op) -> Callable[..., Lowered]:
        if lacking := self._lacking(op):
            raise Unsupported(self._refusal.format(op=lacking))
        return self._functions[type(op)]

    def _lacking(self, op: Op) -> str:
        if not (function := self._functions.get(type(op))):
            return op.name
        others = [key for key in op.features if getattr(op, key) and key not in self._features.get(function, ())]
        return f"{op.name} with {' and '.join(others)}" if others else ""


class Library(Backend):
    """A backend with kernels of its own. An op or a type that it does not declare is unsupported."""

    lowerings: ClassVar[Lowerings[Any]]
    dtypes: ClassVar[Collection[DType]]

    def __init__(self, device: Device) -> None:
        self.device = device

    def takes(self, dtype: DType) -> bool:
        return dtype in self.dtypes

    def declares(self, op: Op) -> bool:
        return op in self.lowerings and super().declares(op)

    def build(self, op: Op, kernel: UserKernel | None, wanted: Settings = DEFAULTS) -> Program:
        if kernel:
            return self.build_function(op, kernel, wanted)
        self.lowerings.find(op)
        return self.lower(op, wanted)

    @abstractmethod
    def lower(self, op: Op, wanted: Settings) -> Program:
        """Builds the program for an op that has a lowering."""

    def build_function(self, op: Op, kernel: UserKernel, wanted: Settings) -> Program:
        """A backend that is registered with `function_modules` has this, for the user's Python functions."""
        raise NotImplementedError


def blank_constants(op: Op) -> Arrays:
    """Returns zeros that take no memory, with which a lowering can refuse a case before anything is allocated."""
    return {x.name: np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape) for x in op.inputs() if x.constant}


def in_nchw(op: Op) -> dict[str, Tensor]:
    return {each.name: replace(each, channels_last=False) for each in op.all_tensors()}


def layout_setting(op: Op, y: Tensor) -> str:
    """Returns what the `settings` column says if the library holds the output in another layout than the case's."""
    return "" if y.channels_last == op.output().channels_last else f"layout={'NHWC' if y.channels_last else 'NCHW'}"


def require_fixed_y_quant(library: str, op: Op, fn: str) -> None:
    y, (scale, unsigned_zero_point) = op.output(), _FIXED_Y_QUANTS[fn]
    if y.quant and y.quant != Quant((scale,), zero_point := unsigned_zero_point + y.dtype.limits[0]):
        raise Unsupported(f"{library} needs a quantised {fn} to have y_scale {scale} and y_zero_point {zero_point}")


def lstm_gates(values: Arrays, layer: int, order: str) -> list[list[Array]]:
    """Returns a layer's w, r and the sum of its two biases, each split by gate. The op's own order is "iofc"."""
    w, r, biases = (values[f"{name}{layer}"] for name in ("w", "r", "bias"))
    return [[np.split(each, 4)["iofc".index(gate)] for gate in order] for each in (w, r, np.add(*np.split(biases, 2)))]
