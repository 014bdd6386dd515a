"""What the linear recurrences share: each takes a state in float32, goes through some steps, and returns the next."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from nnbench.problems.arithmetic import SUM_ERROR
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import Op
from nnbench.problems.tensor_problem import Sizes
from nnbench.support import schema
from nnbench.support.schema import Size
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Arrays, Tensor

StateSize = Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 512))]

CHUNK = 64
"""Fast kernels turn about this many steps into products of matrices."""


class Recurrence(Op):
    uses_array_api = True
    output_names = ("y", "next_state")
    rate_inputs: ClassVar[tuple[str, ...]]
    """These inputs set how fast the state decays, and are never large."""

    batch: Size = Field(1, description="sequences")
    steps: Size = Field(description="length of a sequence; 1 to decode")

    @property
    @abstractmethod
    def state_shape(self) -> tuple[int, ...]: ...

    @property
    def state(self) -> Tensor:
        return Tensor("state", (self.batch, *self.state_shape), FLOAT32)

    def outputs(self) -> list[Tensor]:
        return [self.output(), Tensor("next_state", self.state.shape, FLOAT32, output=True)]

    def weights(self) -> list[Tensor]:
        """The state is from an earlier step, as a cache of keys is."""
        return [*super().weights(), self.state]

    def fewest_terms(self) -> int:
        return 1

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        largest = 4.0 if tensor.name in self.rate_inputs else self._largest_operand(together)
        return LegalValues(largest, (len(tensor.shape) - 1,) * (len(tensor.shape) > 1))

    @abstractmethod
    def _largest_operand(self, together: bool) -> float: ...

    def magnitude(self, values: Arrays, y: Any) -> dict[str, Sizes]:
        return self._magnitudes(values, independent=True)

    def hard_magnitude(self, values: Arrays, y: Any) -> dict[str, Sizes]:
        return self._magnitudes(values, independent=False)

    @abstractmethod
    def _magnitudes(self, values: Arrays, independent: bool) -> dict[str, Sizes]:
        """With `independent`, the errors of a sum's terms partly cancel, as they do for generated inputs."""

    def chunk_factor(self, terms: int) -> float:
        """A kernel that works in chunks rounds its matrices to the inputs' type, as flash attention does its weights.

        This returns how much larger that makes a magnitude, where so many of those errors partly cancel.
        """
        if self.steps == 1 or not self.dtype.is_narrow_float:
            return 1.0
        return 1 + self.dtype.unit_roundoff / (SUM_ERROR * self.sum_type.unit_roundoff) * min(2, 2 / math.sqrt(terms))
