"""How much of a model's work its cases stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from nnbench import schema
from nnbench.ops.base import Op
from nnbench.schema import Flag, Schema, Size, Text

ENOUGH = 0.9
"""With less coverage, a total says too little of the model to name a winner."""
_FLOPS_A_BYTE = 8
"""What a processor does in the time that it takes to move a byte."""
_MOST_NAMED = 3


def work(flops: float, nbytes: float) -> float:
    """An estimate of time, in no unit and for no one device."""
    return flops + _FLOPS_A_BYTE * nbytes


def work_of(op: Op) -> float:
    return work(*op.least_work())


def percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{100 * share:.1f}".removesuffix(".0") + "%"


class Omission(Schema):
    """Layers of one kind that have no case."""

    kind: Text
    count: Size = 1
    share: Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 1))] = 0.0
    """Of the model's work."""
    work_unknown: Flag = False
    """Whether they are heavy, and `share` is only a guess."""
    reason: Text = ""

    @property
    def weight(self) -> str:
        return "heavy, but its work is unknown" if self.work_unknown else f"{percent(self.share)} of the work"

    def __str__(self) -> str:
        return f"{self.kind}{f' x{self.count}' * (self.count > 1)} ({self.weight})"


def covered(omissions: Sequence[Omission]) -> float:
    return max(0.0, 1 - sum(each.share for each in omissions))


def heaviest_first(omissions: Sequence[Omission]) -> list[Omission]:
    return sorted(omissions, key=lambda each: (not each.work_unknown, -each.share))


def summary(omissions: Sequence[Omission]) -> str:
    ranked = heaviest_first(omissions)
    return ", ".join(map(str, ranked[:_MOST_NAMED])) + " and more" * (len(ranked) > _MOST_NAMED)


@dataclass(frozen=True)
class Coverage:
    """What a case of an imported workload knows of its model. Each field is a column of the results."""

    coverage: float
    """The share of the model's work that the run's cases stand for."""
    work_share: float
    """This case's own, with its count."""
    left_out: str
    work_unknown: bool
