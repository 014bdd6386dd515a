"""How much of a model's work its cases stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator

from nnbench.problems.base import Problem
from nnbench.support import schema
from nnbench.support.columns import Column
from nnbench.support.schema import Flag, Schema, Size, Text

ENOUGH = 0.9
"""With less coverage, a total says too little of the model to name a winner."""
_FLOPS_A_BYTE = 8
"""It is what a processor does in the time that it takes to move a byte."""
_MOST_NAMED = 3


def work(flops: float, nbytes: float) -> float:
    """Returns an estimate of time, in no unit and for no one device."""
    return flops + _FLOPS_A_BYTE * nbytes


def work_of(problem: Problem) -> float:
    return work(*problem.least_work())


def percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{100 * share:.1f}".removesuffix(".0") + "%"


class Omission(Schema):
    """Layers of one kind that have no case."""

    kind: Text
    count: Size = 1
    share: Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 1))] = 0.0
    """It is their share of the model's work, as far as that is known."""
    work_unknown: Flag = False
    """It says whether their work cannot be told, which leaves the model's unknown too."""
    reason: Text = ""

    @property
    def label(self) -> str:
        return self.kind + f" x{self.count}" * (self.count > 1)

    def weight(self, omissions: Sequence["Omission"]) -> str:
        """Says how much of the work they are, in a model that lacks all of `omissions`."""
        if self.work_unknown:
            return "its work is unknown"
        return f"{'at most ' * (is_unknown(omissions) and self.share >= 0.001)}{percent(self.share)} of the work"


def is_unknown(omissions: Sequence[Omission]) -> bool:
    return any(each.work_unknown for each in omissions)


def covered(omissions: Sequence[Omission]) -> float:
    """Returns the share of the known work that has cases."""
    return max(0.0, 1 - sum(each.share for each in omissions))


def heaviest_first(omissions: Sequence[Omission]) -> list[Omission]:
    return sorted(omissions, key=lambda each: (not each.work_unknown, -each.share))


def summary(omissions: Sequence[Omission]) -> str:
    named = (f"{each.label} ({each.weight(omissions)})" for each in heaviest_first(omissions)[:_MOST_NAMED])
    return ", ".join(named) + " and more" * (len(omissions) > _MOST_NAMED)


@dataclass(frozen=True)
class Coverage:
    """What a case of an imported workload knows of its model."""

    coverage: Annotated[float | None, Column("The share of an imported model's work that the run's cases stand for.")]
    work_share: Annotated[float | None, Column("This case's part of that share, with its count.")]
    left_out: Annotated[str, Column("The heaviest layers that have no case, or why the coverage is unknown.")]
    work_unknown: Annotated[bool, Column("Whether the coverage is unknown. The two shares are then empty.")]

    @classmethod
    def unknown(cls, why: str) -> Self:
        return cls(None, None, why, True)
