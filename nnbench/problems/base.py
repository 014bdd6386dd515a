"""What every kind of problem states about itself, which is all that a trial needs to know of it."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import Field

from nnbench.problems.arithmetic import MATHS, STRICT, SUM_TYPES, Math, MathName, loosest
from nnbench.support.schema import Schema
from nnbench.tensors.dtypes import DTYPES, FLOAT32, DType, TypeName
from nnbench.tensors.tensor import Array, Arrays, Tensor

Each = TypeVar("Each")


def _one_of(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"


class Part(NamedTuple):
    """A problem that has been cut off after one of its layers, so that the first wrong layer can be found."""

    label: str
    problem: "Problem"
    sources: tuple[int, ...]
    """These are the positions of the parts whose results its last layer reads."""


class Problem(Schema):
    """One computation with all its parameters fixed, such as a layer or a whole model."""

    name: ClassVar[str]
    output_names: ClassVar[tuple[str, ...]] = ()
    """It is empty where only a run can tell them."""
    comparator: ClassVar[Literal["elements", "norm"]]
    reference_runs_in: ClassVar[Literal["any thread", "main thread", "worker"]] = "any thread"
    """A reference that loads a runtime needs a worker, and one that the user wrote may not be safe in a thread."""
    takes_any_inputs: ClassVar[bool] = False
    """It says whether the checks may choose its values, as the integer pass and the hard passes do."""
    has_examples: ClassVar[bool] = False
    """It says whether it comes with inputs, and has no others that are known to be legal. It is timed on those."""
    runs_alone: ClassVar[bool] = False
    """It says whether it shares no worker with another case."""
    least_seconds: ClassVar[float] = 0.0
    """It is the shortest warm-up, and the shortest sampling, that give its true time."""
    fills_caches: ClassVar[bool] = False
    """It says whether one run displaces its own tensors from the caches, so that no copies of it need take turns."""
    slowness: ClassVar[int] = 1
    """One step of it may take this many times `--timeout`."""

    dtype: TypeName = Field(FLOAT32, description=_one_of(DTYPES))
    math: MathName = Field(STRICT, description=f"the least precise arithmetic allowed: {_one_of(MATHS)}")

    @abstractmethod
    def inputs(self) -> list[Tensor]: ...

    def own_inputs(self, seed: int) -> Arrays:
        """Returns the inputs that it makes itself. The others are generated from their descriptions."""
        return {}

    def examples(self) -> Arrays:
        return {}

    def for_worker(self) -> Self:
        """Returns what the process that runs a kernel is told of it."""
        return self

    def with_more_trials(self) -> Self | None:
        """Returns the problem with a slower and surer estimate of its allowances, if chance has a part in those."""
        return None

    def hints(self) -> list[str]:
        """Returns what may explain a wrong result."""
        return []

    def unchecked_reason(self) -> str:
        """Says why no result of it can be told to be wrong, if none can."""
        return ""

    @abstractmethod
    def reference(self, values: Arrays) -> Array | Arrays:
        """Computes the expected outputs from the inputs, which are in logical order."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Returns the values that the results record."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Returns the values that its `case_id` is a hash of."""

    @property
    def model_format(self) -> str:
        """It is the format that a backend must be able to load, if the problem is a file."""
        return ""

    def parts(self) -> list[Part]:
        """Returns the problem cut off after each of its layers. Each part comes after those that it reads."""
        return []

    def unsupported_reason(self) -> str:
        """Says why it has no definition for these parameters, if it has none. One sweep may then mix types."""
        return ""

    def flops(self) -> int:
        """Returns 0 where that is unknown, as `bytes_moved` does."""
        return 0

    def bytes_moved(self) -> int:
        return 0

    def least_work(self) -> tuple[float, float]:
        """Returns the arithmetic and the bytes that no direct method can do without."""
        return self.flops(), self.bytes_moved()

    def weights(self) -> list[Tensor]:
        """Returns the inputs that a network fetches from memory, since no layer before has just written them."""
        return [each for each in self.inputs() if each.constant]

    def allowing(self, math: Math) -> Self:
        """Returns the problem that a kernel with its own `math` is checked on."""
        allowed = loosest(math, self.math)
        return self if allowed == self.math else self.model_copy(update={"math": allowed})

    def by_output(self, values: Each | dict[str, Each]) -> dict[str, Each]:
        """Whatever is given for each output comes by name where there are several, and may come bare for one."""
        return values if isinstance(values, dict) else dict.fromkeys(self.output_names, values)

    @property
    def product_type(self) -> DType:
        """It is the type of the operands of its multiplications."""
        return self.dtype

    @property
    def sum_type(self) -> DType:
        """It is the narrowest type that its float operands and sums may have."""
        return SUM_TYPES[self.math] if self.dtype.is_float else FLOAT32
