"""What a problem must state to have every element of its outputs checked against an allowance of its own."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeAlias

from nnbench.problems.base import Problem
from nnbench.problems.blocks import Cut
from nnbench.tensors.tensor import Array, Arrays, Tensor

Sizes: TypeAlias = Array | float
"""There is one for each element of an output, or one for all."""


class TensorProblem(Problem):
    """Its tensors are known before it runs, and its reference takes and returns them in float64."""

    comparator = "elements"
    takes_any_inputs = True
    output_names: ClassVar[tuple[str, ...]] = ("y",)
    axis_names: ClassVar[tuple[str, ...]] = ("row", "column")
    """The axes of y, for saying where errors lie."""
    row_axes: ClassVar[tuple[int, ...]] = (-1,)
    """The axes of the first input along which it combines elements."""
    multiplies: ClassVar[bool] = False
    """Whether it sums products of two tensors, as matrix cores do."""
    pointwise: ClassVar[bool] = False
    estimated: ClassVar[bool] = False
    """Whether its allowance is estimated from its reference, and so may prove too wide."""

    @abstractmethod
    def output(self) -> Tensor:
        """Describes y, which is the only output of most problems."""

    def outputs(self) -> list[Tensor]:
        """A problem with several overrides this, and lists them in `output_names`."""
        return [self.output()]

    def all_tensors(self) -> list[Tensor]:
        return [*self.inputs(), *self.outputs()]

    def bytes_moved(self) -> int:
        return sum(tensor.nbytes for tensor in self.all_tensors())

    @abstractmethod
    def magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """What float32 rounding errors scale with at each element: for a sum, its terms' absolute values.

        `y` is what `reference` returned.
        """

    def cuts(self) -> list[Cut]:
        """The ways in which a large case's reference may be computed in blocks."""
        return []

    def cut(self, key: str, **axes: int) -> Cut:
        """Along a parameter, which is the given axis of each named tensor."""
        return Cut(getattr(self, key), axes, lambda size: self.model_copy(update={key: size}))

    def terms(self) -> int:
        """How many terms the longest sum has."""
        return 1

    def fewest_terms(self) -> int:
        """How many the shortest has, at least."""
        return self.terms()

    def error_growth(self, values: Arrays) -> Sizes:
        """Roundings to allow beyond the usual ones, where generated terms do not cancel."""
        return 0.0

    def hard_magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """As `magnitude`, on hard inputs. It must cover what one rounding of each input would do to the result."""
        return self.magnitude(values, y)

    def hard_growth(self, values: Arrays) -> Sizes:
        """As `error_growth`, on hard inputs, whose terms may all round one way."""
        return self.terms()

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        """The elements for which the reference, `exact`, has no answer that a kernel must match."""
        return False

    def gain(self) -> float:
        """How many times the first input's size a sum or a result may reach, with room to spare."""
        return 32.0 if self.multiplies else 2.0

    def staged(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """The size of what a library may round to the output's type on the way, besides y itself."""
        return 0.0

    def exact_on_integers(self) -> bool:
        """Whether float32 holds every intermediate exactly when the inputs are small integers."""
        return False

    def only_selects(self) -> bool:
        """Whether each output is a copy of one input, so that no type may show any error."""
        return False

    @property
    def copies(self) -> bool:
        """Whether outputs are inputs bit for bit, with no change of scale."""
        return self.only_selects()
