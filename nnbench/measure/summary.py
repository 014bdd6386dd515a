"""From the raw samples of several rounds to one time, its interval and its warnings."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from nnbench.measure.sampling import Samples
from nnbench.measure.stopping import median_interval

NOISY = 0.10
"""A spread between rounds, or an interval of the pooled samples, wider than this share of the median."""
DRIFT = 0.05
_DRIFT_SAMPLES = 4
"""In each third of a round, at least."""

RESULT_ADVICE = {
    "fragile": "The result is right on ordinary inputs, but wrong on hard ones. Without --no-strict, the row fails.",
    "biased": "The rounding errs in one direction, which adds up over a network. Without --no-strict, the row fails.",
    "vacuous": "An output of zeros would pass this tolerance. Tighten --atol and --rtol, or your op's `magnitude`.",
    "wrong_candidate": "Some of the kernel's tuning values give wrong results. Without --no-strict, the row fails.",
    "impossible": "The time is shorter than the stored peaks allow. See that the kernel does its work, "
    "or run `nnbench peak` again.",
}
"""For the warnings that cast doubt on a result. A row's `message` has the details."""
ADVICE = {
    "noisy": f"Repeated measurements differ by more than {NOISY:.0%}. Stop other work on the machine, or add --rounds.",
    "drift": "The time kept rising or falling while it was measured. Let the device settle, or raise --warmup.",
    "throttled": "The device ran below its usual clock, so the time is too long. Let it cool, or fix its clocks.",
    "hot": "The device was timed before it had cooled. Raise --cool-time or --cool-to.",
    "emulated": "It ran under an emulator, so the time says nothing about a real device.",
    "contended": "Another nnbench was using the same device. Run them one after the other.",
    "unheld": "The driver could not queue the launches in advance, so the time includes the host's cost of making "
    "them. Trust it only where it is long.",
    "timer_mismatch": "The device's timer gave times that cannot be right, so the host's clock was used. "
    "Short times may be a little too long.",
    "launch_bound": "The layer is so short that launching it alone and waiting takes over twice the time shown. "
    "Queue it with others, or fuse it.",
    "one_round": "One round cannot show how much the time varies between processes. Use --rounds 3.",
}


@dataclass(frozen=True)
class Summary:
    median_us: float
    ci_low_us: float
    ci_high_us: float
    min_us: float
    samples: int
    round_medians_us: list[float]
    timer: str
    wall_us: float
    clock_mhz: float | None
    temperature_c: float | None
    warnings: list[str]


def summarise(rounds: Sequence[Samples]) -> Summary:
    device = all(each.timer_agrees for each in rounds)  # one row never mixes two clocks
    times = [each.device_us if device else each.wall_us for each in rounds]
    medians = [statistics.median(each) for each in times]
    median, launch = statistics.median(medians), statistics.median(each.launch_us for each in rounds)
    low, high = median_interval(sorted(time for each in times for time in each))
    spread = max(high - low, max(medians) - min(medians))
    if len(rounds) > 1:
        between = _between_rounds(medians)
        low, high = min(low, between[0]), max(high, between[1])
    low, high = min(low, median), max(high, median)
    raised = {
        "noisy": spread > NOISY * median,
        "drift": _drifts(times, medians),
        "throttled": any(each.throttled for each in rounds),
        "hot": any(each.hot for each in rounds),
        "emulated": any(each.emulated for each in rounds),
        "contended": any(each.contended for each in rounds),
        "unheld": any(each.unheld for each in rounds),
        "timer_mismatch": not device and any(each.device_us for each in rounds),
        "launch_bound": launch > 2 * median,
        "one_round": len(rounds) == 1,
    }
    warnings = [name for name, applies in raised.items() if applies]
    fastest, count = min(map(min, times)), sum(map(len, times))
    clocks = [each.clock_mhz for each in rounds if each.clock_mhz]
    timer, clock = "device" if device else "wall", statistics.median(clocks) if clocks else None
    hottest = max((each.temperature_c for each in rounds if each.temperature_c), default=None)
    return Summary(median, low, high, fastest, count, medians, timer, launch, clock, hottest, warnings)


def _between_rounds(medians: list[float]) -> tuple[float, float]:
    """Samples within a process are not independent, so each round counts as one observation."""
    logs = [math.log(max(median, 1e-9)) for median in medians]
    reach = _student(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    centre = statistics.fmean(logs)
    return math.exp(centre - reach), math.exp(centre + reach)


@cache
def _student(freedom: int) -> float:
    from scipy.special import stdtrit  # slow to import, and a dry run never needs it

    return float(stdtrit(freedom, 0.975))


def _drifts(times: list[list[float]], medians: list[float]) -> bool:
    """Whether most rounds moved one way as they ran, or four rounds or more did one after another."""
    within = sum(map(_trend, times))
    steady = len(medians) >= 4 and medians in (sorted(medians), sorted(medians, reverse=True))
    return abs(within) > len(times) / 2 or (steady and max(medians) > (1 + DRIFT) * min(medians))


def _trend(times: list[float]) -> int:
    third = len(times) // 3
    if third < _DRIFT_SAMPLES:
        return 0
    early, late = median_interval(sorted(times[:third])), median_interval(sorted(times[-third:]))
    return (late[0] > early[1] * (1 + DRIFT)) - (early[0] > late[1] * (1 + DRIFT))
