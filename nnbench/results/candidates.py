"""Every candidate that the searches tried, as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from nnbench.results.journal import Journal
from nnbench.results.records import CandidateRecord, Round
from nnbench.results.rows import target_columns
from nnbench.results.tuning_cache import TuningCache, Winner

_COLUMNS = ["case", "case_id", "backend", "device", "implementation", *CandidateRecord.model_fields, "winner"]


def of_cache(cache: TuningCache) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for key, winner in cache.winners.items():
        rows += _rows({"case": winner.case} | key.model_dump(), winner, won=True)
    return pd.DataFrame(rows, columns=_COLUMNS)


def of_run(csv: Path) -> pd.DataFrame:
    """A run's journal also has the searches that no candidate won."""
    journal, rows = Journal.read(csv), list[dict[str, Any]]()
    for (case, target), (first, *_) in sorted(journal.rounds.items()):
        names = journal.start.cases[case].model_dump() | target_columns(journal.targets[target])
        rows += _rows(names, first, won=first.tuned)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _rows(names: dict[str, Any], search: Winner | Round, won: bool) -> Iterator[dict[str, Any]]:
    for each in search.candidates:
        chosen = (each.variant, each.settings) == (search.variant, search.settings)
        yield names | each.model_dump() | {"winner": won and chosen}
