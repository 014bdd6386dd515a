"""The lines of a conformance run's journal."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from nnbench.measure.sampling import Samples
from nnbench.results.journal import BaseJournal
from nnbench.results.records import Record, Start, Status
from nnbench.tools.conform.cases import CONVERSIONS, Row, spell_width
from nnbench.tools.conform.judge import ConversionTally


class ConformStart(Start):
    command: Literal["conform"] = "conform"
    conversions: list[str]
    widths: list[int]


class ConformRound(Record):
    """A row's first is its check, over all its inputs. Each later one is a round of timing."""

    type: Literal["outcome"] = "outcome"
    case: str
    width: int
    target: int
    status: Status = "ok"
    message: str = ""
    tally: ConversionTally | None = None
    samples: Samples | None = None


class ConformJournal(BaseJournal[ConformStart, ConformRound]):
    command, lines = "conform", TypeAdapter(Annotated[ConformStart | ConformRound, Field(discriminator="type")])

    def __init__(self, start: ConformStart, csv: Path | None = None) -> None:
        super().__init__(start, csv)
        self.outcomes: dict[tuple[Row, int], list[ConformRound]] = {}

    def remember(self, record: ConformRound) -> None:
        known = record.case in CONVERSIONS and record.width in CONVERSIONS[record.case].widths
        if not known or record.target not in range(len(self.start.targets)):
            raise ValueError(record)
        self.outcomes.setdefault((Row(record.case, record.width), record.target), []).append(record)

    def other_cases(self, new: ConformStart) -> str:
        old = self.start
        if old.widths != new.widths:
            return f"--vector-width {','.join(map(spell_width, old.widths))}"
        if differing := sorted(set(old.conversions) ^ set(new.conversions)):
            return f"other conversions ({'with' if differing[0] in old.conversions else 'without'} {differing[0]})"
        return ""
