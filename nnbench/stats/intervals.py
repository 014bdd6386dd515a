"""95% intervals for a time."""

import math
import statistics
from functools import cache


def median_interval(ordered: list[float]) -> tuple[float, float]:
    """It comes from order statistics, so it assumes no distribution."""
    count = len(ordered)
    rank = max(0, math.floor((count - 1.96 * math.sqrt(count) + 1) / 2) - 1)
    return ordered[rank], ordered[count - 1 - rank]


def geometric_mean_interval(times: list[float]) -> tuple[float, float]:
    logs = [math.log(max(each, 1e-9)) for each in times]
    reach = _student(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    centre = statistics.fmean(logs)
    return math.exp(centre - reach), math.exp(centre + reach)


@cache
def _student(freedom: int) -> float:
    from scipy.special import stdtrit  # slow to import, and a dry run never needs it

    return float(stdtrit(freedom, 0.975))
