"""Every candidate that the searches tried, as a table."""

from pathlib import Path

import pandas as pd

from nnbench.results.journal import Journal
from nnbench.results.records import Tried
from nnbench.results.tuning_cache import TuningCache

_COLUMNS = ["case", "case_id", "backend", "device", "implementation", *Tried.model_fields, "winner"]


def of_cache(cache: TuningCache) -> pd.DataFrame:
    rows = [
        {
            "case": winner.case,
            **key.model_dump(),
            **each.model_dump(),
            "winner": _won(each, winner.variant, winner.settings),
        }
        for key, winner in cache.winners.items()
        for each in winner.candidates
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def of_run(csv: Path) -> pd.DataFrame:
    """A run's journal also has the searches that no candidate won."""
    journal, rows = Journal.read(csv), []
    for (case, target), (first, *_) in sorted(journal.rounds.items()):
        device, implementation = journal.targets[target].device, journal.targets[target].implementation
        names = journal.start.cases[case].model_dump() | {"backend": device.backend, "device": device.name}
        rows += [
            {
                **names,
                "implementation": implementation,
                **each.model_dump(),
                "winner": first.tuned and _won(each, first.variant, first.settings),
            }
            for each in first.candidates
        ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _won(candidate: Tried, variant: str, settings: str) -> bool:
    return (candidate.variant, candidate.settings) == (variant, settings)
