"""The slow end of a whole model's single runs."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from nnbench.support.columns import Column

LEAST_RUNS = {90: 30, 99: 300}
"""With so many runs, the slowest lies past that percentile 19 times in 20."""


class Percentiles(NamedTuple):
    p90_us: Annotated[float | None, Column(f"The 90th percentile of a model's runs, if it had {LEAST_RUNS[90]}.")]
    p99_us: Annotated[float | None, Column(f"The 99th, if it had {LEAST_RUNS[99]}.")]


def percentiles(times_us: Sequence[float]) -> Percentiles:
    return Percentiles(
        *(float(np.percentile(times_us, each)) if len(times_us) >= runs else None for each, runs in LEAST_RUNS.items())
    )
