"""A PyTorch function or module with example inputs, as a problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Self

from nnbench.problems.legal import VERY_LARGE, LegalValues
from nnbench.problems.ops.base import Op
from nnbench.problems.pytorch.interface import Interface
from nnbench.problems.tensor_problem import Calibration, Sizes
from nnbench.tensors.array_api import HOST, namespace, rounded
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.problems.pytorch.reference import Reference

BACKEND, REFERENCE = "torch", "reference"
"""Its rows are on this backend, and the second is the `implementation` of the reference's own."""
_SCALED, _MORE_TRIALS = 0.75, 8


class TorchProblem(Op):
    """Its reference is loaded when it is first needed, since a suite's problems do not fit in memory together."""

    name = "pytorch"
    axis_names = ()
    estimated = has_examples = runs_alone = uses_array_api = True
    reference_runs_in = "main thread"

    source: Any = None
    """It returns the Reference, given the device. A worker is given the `described` problem, which has none."""
    described: Any = None
    device: str = HOST
    """Its reference runs there if it can."""
    trials: int = 1
    """Its allowances come from this many sets of runs with rounding noise."""
    digest: str = ""
    sizes: str = ""
    """It lists the sizes that the user has replaced."""

    @property
    def interface(self) -> Interface:
        return self.described or _loaded(self.source, self.device).interface

    def for_worker(self) -> Self:
        """A worker makes its inputs from the examples, unless those lie on a GPU and the inputs are sent."""
        interface = replace(self.interface, examples={}) if self.interface.device else self.interface
        return self.model_copy(update={"source": None, "described": interface})

    def with_more_trials(self) -> Self:
        return self.model_copy(update={"trials": _MORE_TRIALS})

    @classmethod
    @cache
    def optional(cls) -> tuple[str, ...]:
        return ()

    @property
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(each.name for each in self.outputs())

    @property
    def takes_any_inputs(self) -> bool:  # type: ignore[override]
        return not (self.interface.unchecked or self.interface.fault)

    def inputs(self) -> list[Tensor]:
        return self.interface.inputs

    def outputs(self) -> list[Tensor]:
        return self.interface.outputs

    def output(self) -> Tensor:
        return self.outputs()[0]

    def examples(self) -> Arrays:
        return self.interface.examples

    def own_inputs(self, seed: int) -> Arrays:
        if not self.takes_any_inputs:
            return dict(self.examples())
        return {each.name: like_example(each, self.examples()[each.name]) for each in self.inputs() if each.structured}

    def parameters(self) -> dict[str, Any]:
        """Its type is known only if it was asked for, or once the problem has been loaded."""
        typed = {"dtype": self.dtype.name} if "dtype" in self.model_fields_set else {}
        return typed | {"math": self.math} | ({"sizes": self.sizes} if self.sizes else {})

    def identity(self) -> dict[str, Any]:
        return {"digest": self.digest} | self.parameters()

    def bytes_moved(self) -> int:
        """It is unknown, since the reference may have any tensors of its own."""
        return 0

    def weights(self) -> list[Tensor]:
        return []

    def unsupported_reason(self) -> str:
        return self.interface.fault

    def unchecked_reason(self) -> str:
        return self.interface.unchecked

    def hints(self) -> list[str]:
        names = [each.name for each in self.interface.state if each.was is not None]
        more = f" and {len(names) - 3} more" * (len(names) > 3)
        return [f"nnbench drew new values for {', '.join(names[:3])}{more}, which it must use"] * bool(names)

    def gain(self) -> float:
        return 32.0

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        return LegalValues(min(self.largest_for_any_function(tensor, together), VERY_LARGE), (-1,))

    def reference(self, values: Arrays) -> Arrays:
        return _loaded(self.source, self.device).exact(values)

    def magnitude(self, values: Arrays, y: Any) -> dict[str, Sizes]:
        return dict(_loaded(self.source, self.device).magnitudes(values, y, self, self.trials, one_way=False))

    def hard_magnitude(self, values: Arrays, y: Any) -> dict[str, Sizes]:
        return dict(_loaded(self.source, self.device).magnitudes(values, y, self, self.trials, one_way=True))

    def hard_growth(self, values: Arrays) -> Sizes:
        return 0

    def calibration(self, values: Arrays, y: Any, magnitudes: Arrays, one_way: bool) -> dict[str, Calibration]:
        errors = {x.name: 0.0 if x.dtype.is_float else magnitudes[x.name] for x in self.outputs()}
        return {
            name: Calibration(errors[name], undefined=namespace(each).isnan(each)) for name, each in magnitudes.items()
        }

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        if hard and output.dtype.is_float:
            return ~(abs(exact) < output.dtype.largest / 2)
        return namespace(exact).isnan(exact)


def like_example(tensor: Tensor, example: Array) -> Array:
    """Returns other values for a structured input where that is surely legal, as scaling a triangular matrix is."""
    xp = namespace(example)
    if not tensor.dtype.is_float:
        return example if tensor.constant else (tensor.domain or xp.asarray)(xp.roll(example, 1))
    wide = rounded(example, FLOAT32) if tensor.dtype.is_narrow_float else example
    return example if (wide == xp.round(wide)).all() else rounded(wide * _SCALED, tensor.dtype)


@lru_cache(1)
def _loaded(source: Callable[[str], "Reference"], device: str) -> "Reference":
    return source(device)
