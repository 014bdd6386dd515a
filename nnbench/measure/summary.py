"""From the raw samples of several rounds to one time, its interval and its warnings."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from nnbench.measure import meters
from nnbench.measure.sampling import Samples
from nnbench.stats.intervals import geometric_mean_interval, median_interval
from nnbench.support.columns import Column, spaced, warnings_of

NOISY = 0.10
"""A spread between rounds, or an interval of the pooled samples, wider than this share of the median."""
DRIFT = 0.05
_DRIFT_SAMPLES = 4
"""Each third of a round needs at least so many samples to show a drift."""

ADVICE = {
    "noisy": f"Repeated measurements differ by more than {NOISY:.0%}. Stop other work on the machine, or add --rounds.",
    "drift": "The time kept rising or falling while it was measured. Let the device settle, or raise --warmup.",
    **warnings_of(*meters.reading_types()),
    "emulated": "It ran under an emulator, so the time says nothing about a real device.",
    "contended": "Another nnbench was using the same device. Run them one after the other.",
    "timer_mismatch": "The device's timer gave times that cannot be right, so the host's clock was used. "
    "Short times may be a little too long.",
    "launch_bound": "The layer is so short that launching it alone and waiting takes over twice the time shown. "
    "Queue it with others, or fuse it.",
    "one_round": "One round cannot show how much the time varies between processes. Use --rounds 3.",
}


@dataclass(frozen=True)
class Summary:
    median_us: Annotated[float, Column("The time of one run, which is the median of the rounds' medians.")]
    ci_low_us: Annotated[float, Column("The lower end of its 95% interval.")]
    ci_high_us: Annotated[float, Column("The upper end of that interval.")]
    min_us: Annotated[float, Column("The fastest sample.")]
    samples: Annotated[int, Column("How many samples were taken.")]
    rounds: Annotated[int, Column("How many processes took them.")]
    round_medians_us: Annotated[str, Column("Each round's median, separated by spaces.")]
    timer: Annotated[str, Column("Whether the time is by the `device`'s timer or by the `wall` clock.")]
    wall_us: Annotated[float, Column("The host's time to launch the op once and wait for it.")]
    warnings: list[str]


def summarise(rounds: Sequence[Samples]) -> Summary:
    device = all(each.timer_agrees for each in rounds)  # one row never mixes two clocks
    times = [each.device_us if device else each.wall_us for each in rounds]
    medians = [statistics.median(each) for each in times]
    median, launch = statistics.median(medians), statistics.median(each.launch_us for each in rounds)
    low, high = median_interval(sorted(time for each in times for time in each))
    spread = max(high - low, max(medians) - min(medians))
    if len(rounds) > 1:
        between = geometric_mean_interval(medians)  # samples within a process are not independent
        low, high = min(low, between[0]), max(high, between[1])
    low, high = min(low, median), max(high, median)
    raised = {
        "noisy": spread > NOISY * median,
        "drift": _drifts(times, medians),
        "timer_mismatch": not device and any(each.device_us for each in rounds),
        "launch_bound": launch > 2 * median,
        "one_round": len(rounds) == 1,
    }
    warnings = [name for name in ADVICE if raised.get(name) or any(each.readings.get(name) for each in rounds)]
    fastest, count, timer = min(map(min, times)), sum(map(len, times)), "device" if device else "wall"
    return Summary(median, low, high, fastest, count, len(rounds), spaced(medians), timer, launch, warnings)


def _drifts(times: list[list[float]], medians: list[float]) -> bool:
    """Says whether most rounds moved one way as they ran, or four rounds or more did one after another."""
    within = sum(map(_trend, times))
    steady = len(medians) >= 4 and medians in (sorted(medians), sorted(medians, reverse=True))
    return abs(within) > len(times) / 2 or (steady and max(medians) > (1 + DRIFT) * min(medians))


def _trend(times: list[float]) -> int:
    third = len(times) // 3
    if third < _DRIFT_SAMPLES:
        return 0
    early, late = median_interval(sorted(times[:third])), median_interval(sorted(times[-third:]))
    return (late[0] > early[1] * (1 + DRIFT)) - (early[0] > late[1] * (1 + DRIFT))
