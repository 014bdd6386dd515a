"""The planner of each op. A kernel folder registers its own, with one of these two decorators."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nnbench.kernels.builtin.core.builder import Builder, Variants
from nnbench.problems.ops import Op

_Chooser = TypeVar("_Chooser", bound=Callable[[Builder, Any], Variants])
_Planner = TypeVar("_Planner", bound=Callable[[Builder, Any], None])

PLANNERS: dict[type[Op], Callable[[Builder, Any], Variants]] = {}


def variants_of(*ops: type[Op]) -> Callable[[_Chooser], _Chooser]:
    """Registers a function that returns the algorithms which suit a case of these ops."""

    def register(chooser: _Chooser) -> _Chooser:
        PLANNERS.update(dict.fromkeys(ops, chooser))
        return chooser

    return register


def implements(op: type[Op], variant: str) -> Callable[[_Planner], _Planner]:
    """Registers a function that adds the launches of an op's only algorithm, which the results call `variant`."""

    def register(planner: _Planner) -> _Planner:
        PLANNERS[op] = lambda builder, case: {variant: partial(planner, builder, case)}
        return planner

    return register
