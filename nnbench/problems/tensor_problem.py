"""What a problem must state to have every element of its outputs checked against an allowance of its own."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, TypeAlias

from nnbench.problems.base import Problem
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LARGE, VERY_LARGE, LegalValues
from nnbench.problems.unread import InputMask
from nnbench.tensors.dtypes import FLOAT16, FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

Sizes: TypeAlias = Array | float
"""There is one for each element of an output, or one for all."""

_HEADROOM = 2**10
"""The sums of a sound kernel may be this much larger than a direct one's, as a transform's are."""


class Calibration(NamedTuple):
    """What trying the reference has shown about one output."""

    error: Sizes = 0.0
    """A sound kernel may err by this much more than its `magnitude` explains."""
    step: float = math.inf
    """The results are exact multiples of this, so an error of a good part of it is no rounding."""
    undefined: Array | bool = False
    """A sound kernel may overflow at these elements, though the reference does not."""


class TensorProblem(Problem):
    """Its tensors are known before it runs, and its reference takes and returns them in float64."""

    comparator = "elements"
    takes_any_inputs = True
    output_names: ClassVar[tuple[str, ...]] = ("y",)
    axis_names: ClassVar[tuple[str, ...]] = ("row", "column")
    """They name the axes of y, for saying where errors lie."""
    row_axes: ClassVar[tuple[int, ...]] = (-1,)
    """These are the axes of the first input along which it combines elements. Channels come first."""
    multiplies: ClassVar[bool] = False
    """It says whether it sums products of two tensors, as matrix cores do."""
    pointwise: ClassVar[bool] = False
    takes_extremes: ClassVar[bool] = False
    """It says whether its `gain` holds up to the limits of float32, as that of a square does not."""
    estimated: ClassVar[bool] = False
    """It says whether its allowance is estimated from its reference, and so may prove too wide."""
    uses_array_api: ClassVar[bool] = False
    """It says whether its reference, its allowances and its inputs' domains take a device's arrays too."""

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
        """Returns what float32's errors scale with at each element. For a sum, that is its terms' absolute values.

        `y` is what `reference` returned.
        """

    def cuts(self) -> list[Cut]:
        """Returns the ways in which a large case's reference may be computed in blocks."""
        return []

    def cut(self, key: str, **axes: int) -> Cut:
        """Returns a cut along a parameter, which is the given axis of each named tensor."""
        return Cut(getattr(self, key), axes, lambda size: self.model_copy(update={key: size}))

    def terms(self) -> int:
        """Returns how many terms the longest sum has."""
        return 1

    def fewest_terms(self) -> int:
        """Returns how many terms the shortest sum has, at least."""
        return self.terms()

    def error_growth(self, values: Arrays) -> Sizes:
        """Returns the roundings to allow beyond the usual ones, where generated terms do not cancel."""
        return 0.0

    def hard_magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """Returns `magnitude` for hard inputs. It must cover what one rounding of each input would do to the result."""
        return self.magnitude(values, y)

    def hard_growth(self, values: Arrays) -> Sizes:
        """Returns `error_growth` for hard inputs, whose terms may all round one way."""
        return self.terms()

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        """Returns the elements for which the reference, `exact`, has no answer that a kernel must match."""
        return False

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        """Says what an input may hold while the others are ordinary or, with `together`, as large as they may be."""
        largest = self.largest_input()
        if together and (factors := self.multiplied_inputs()) > 1:
            largest = (largest / math.sqrt(self.terms())) ** (1 / factors)
            largest = min(largest, LARGE) if self.multiplies or tensor.constant else largest
        filter_axes = tuple(range(1, len(tensor.shape))) if tensor.constant else ()
        return LegalValues(largest, self.row_axes if tensor == self.inputs()[0] else filter_axes)

    def largest_input(self) -> float:
        """Returns the size of one input at which nothing overflows in a sound kernel."""
        types = self.sum_type, *(each.dtype for each in (self.inputs()[0], *self.outputs()) if each.dtype.is_float)
        sums = FLOAT32.largest / (1 if self.only_selects() else self.terms() * _HEADROOM)
        largest = min(sums, *(each.largest for each in types)) / self.gain()
        return largest if self.takes_extremes else min(largest, VERY_LARGE)

    def largest_for_any_function(self, tensor: Tensor, together: bool) -> float:
        """Returns an input's largest size where nothing is known of the sums, and any input may multiply any other."""
        types = self.sum_type, *(each.dtype for each in (tensor, *self.outputs()) if each.dtype.is_float)
        largest = min(each.largest for each in types) / self.gain()
        if together:
            floats = [each.dtype for each in self.inputs() if each.dtype.is_float]
            if any(
                x.is_narrow_float for x in floats
            ):  # rounding a much larger product to 16 bits might decide the result
                largest = min(largest, FLOAT16.largest / self.gain())
            longest = max(max(each.shape) for each in self.inputs())
            largest = min(LARGE, (largest / math.sqrt(longest)) ** (1 / max(1, len(floats))))
        return largest

    def largest_finite(self) -> float:
        """Returns the largest value that both its float type and its sums hold."""
        return min(self.dtype.largest, self.sum_type.largest)

    def multiplied_inputs(self) -> int:
        """Returns how many inputs are multiplied together in one term."""
        return 1 if self.takes_extremes and not self.multiplies else 2

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        """Returns the parts of these stored inputs that a kernel must not compute with, and so may hold NaN."""
        return []

    def hard_indices(self) -> dict[str, Arrays]:
        """Returns further legal values of its structured inputs, each set under the words that describe it."""
        return {}

    def calibration(self, values: Arrays, y: Any, magnitudes: Arrays, one_way: bool) -> dict[str, Calibration]:
        """An op whose allowance is `estimated` has this. With `one_way`, a sum's terms may all round the same way."""
        return {}

    def accepted(self, values: Arrays, outputs: Arrays) -> Arrays:
        """Says which elements are right, for each of a kernel's outputs that has several right answers."""
        return {}

    @property
    def has_several_answers(self) -> bool:
        return False

    def gain(self) -> float:
        """Returns how many times the first input's size a sum or a result may reach, with room to spare."""
        return 32.0 if self.multiplies else 2.0

    def staged(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """Returns the size of what a library may round to the output's type on the way, besides y itself."""
        return 0.0

    def exact_on_integers(self) -> bool:
        """Tells whether float32 holds every intermediate exactly when the inputs are small integers."""
        return False

    def only_selects(self) -> bool:
        """Tells whether each output is a copy of one input, so that no type may show any error."""
        return False

    @property
    def copies(self) -> bool:
        """It says whether outputs are inputs bit for bit, with no change of scale."""
        return self.only_selects()
