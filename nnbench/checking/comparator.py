"""What any way of comparing outputs with a reference must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from nnbench.checking.output_diff import OutputDiff
from nnbench.problems.models.model import Model
from nnbench.tensors.tensor import Arrays


@dataclass(frozen=True)
class Tolerance:
    """The user's own tolerance, which replaces the derived allowance."""

    atol: float
    rtol: float

    def __str__(self) -> str:
        return f"atol={self.atol:g} rtol={self.rtol:g}"


class Leeway(NamedTuple):
    """What a program or its device does that rounds more than usual."""

    amplification: float = 0.0
    """A program that sums in a transformed domain declares this many times a direct sum's error."""
    truncates: bool = False
    """It says whether the device's float32 arithmetic rounds toward zero."""
    x_block: int = 0
    """A program that rounds the x of a product to 8 bits declares how many neighbours share a scale."""


@dataclass(frozen=True)
class Verdict:
    max_abs_err: float
    err_ratio: float
    """It is the largest ratio of an error to its allowance."""
    message: str = ""
    """It is empty if the outputs are right."""
    wrong: Arrays = field(default_factory=dict)
    """For each output that has wrong elements, it says which they are."""


class Comparator(ABC):
    """It holds the reference's results for one case on one pass, which every backend and round shares."""

    pieces: Model | None = None
    """It is the model in pieces, if it must also be run so to be checked. `compare_pieces` judges that run."""
    output_diff: OutputDiff | None = None

    @property
    @abstractmethod
    def values(self) -> Arrays:
        """It holds the expected outputs by name. For a quantised type, they are stored steps."""

    @abstractmethod
    def compare(self, outputs: Arrays, leeway: Leeway) -> Verdict: ...

    @abstractmethod
    def label(self, reasons: Sequence[str]) -> str:
        """Says where the allowance came from, given the reasons for which it was widened."""

    @classmethod
    @abstractmethod
    def vacuous(cls, ordinary: Sequence[Self], hard: Iterable[Self]) -> str:
        """Says why these passes could not tell a wrong output from the right one, if they could not."""

    def checks_anything(self) -> bool:
        return True

    def compare_pieces(self, outputs: Arrays) -> Verdict:
        raise NotImplementedError

    def bias(self, outputs: Arrays, leeway: Leeway) -> str:
        """Says which way the outputs' rounding leans, if it does."""
        return ""
