"""Timing one program for one round: warm-up, batching, the check on the device's timer, and sampling."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from pydantic import Field

from nnbench.measure.stopping import StoppingRule
from nnbench.options import ALL_COLD, Cache, Config
from nnbench.support.schema import Schema

SAMPLE_SECONDS = 2e-3
"""Short runs are batched up to this, next to which a launch from Python and a timer's tick are small."""
_TIMER_CHECKS = 5
_TIMER_SHORTFALL = 0.85
_TIMER_EXCESS = 1.03
_LONGER_BATCH = 4
"""In one so many times as long, the host's wait counts for less, and a wrong timer is as wrong."""
_WAKE_SECONDS = 3e-5
"""How late the host may learn that a batch has started."""
_SUBMIT_SECONDS = 3e-4
"""What submitting a batch and waking the host may add to the wall time."""


class Span(NamedTuple):
    """Seconds from the start of a batch to its end, by the host's clock and by the device's if it has one."""

    wall: float
    device: float | None


class Timed(Protocol):
    max_batch: int

    def run(self, count: int) -> Span: ...

    def run_plainly(self) -> float | None: ...


class Samples(Schema):
    """One round's raw samples, each the time of one run."""

    batch: int
    wall_us: list[float]
    device_us: list[float]
    """It is empty if the device has no timer."""
    timer_agrees: bool
    launch_us: float
    """The host's time for one launch and the wait for it."""
    readings: dict[str, bool | int | float] = Field(default_factory=dict)
    """What the meters saw meanwhile, by the name of a column or a warning."""
    cache: Cache | None = None
    """It is the state of the caches, which is warm where a backend cannot keep the weights out of them."""

    @property
    def times_us(self) -> list[float]:
        return self.device_us if self.timer_agrees else self.wall_us


def ticks_between(start: int, end: int, valid_bits: int) -> int:
    """Timestamps wrap around."""
    return (end - start) % (1 << valid_bits)


def timer_agrees(spans: list[Span]) -> bool:
    """A busy host only ever adds to the wall time, so the closest span decides whether the timer reads short."""
    pairs = [(span.wall, span.device) for span in spans if span.device is not None]
    if not pairs or statistics.median(device - wall * _TIMER_EXCESS for wall, device in pairs) > _WAKE_SECONDS:
        return False
    return any(device >= _TIMER_SHORTFALL * (wall - min(_SUBMIT_SECONDS, wall / 2)) for wall, device in pairs)


def _may_have_waited(span: Span) -> bool:
    """Says whether a host that is slow to wake could explain why the timer read short."""
    return span.device is not None and 0 < span.wall - span.device < min(SAMPLE_SECONDS, 3 * span.device)


def sample(
    program: Timed,
    config: Config,
    alive: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> Samples:
    """`alive` is called between launches, outside every span. For a cache that is all cold, it needs `run_cold`."""

    def run(count: int, cold: bool = False) -> Span:
        alive()
        return cast(Any, program).run_cold() if cold else program.run(count)

    def check_timer() -> bool:
        while spans[0].device is not None and len(spans) < _TIMER_CHECKS and not timer_agrees(spans):
            spans.append(run(batch))
        return timer_agrees(spans)

    start, singles = clock(), list[float]()
    while (
        not singles or clock() - start < config.warmup / 2 or (len(singles) < 3 and singles[-1] < 10 * SAMPLE_SECONDS)
    ):
        alive()
        before = clock()
        singles.append(program.run_plainly() or clock() - before)

    batch, spans = 1, [run(1)]
    seconds = min(*singles, spans[0].wall)  # the least, so that one slow launch does not pass for a long op
    while seconds < SAMPLE_SECONDS and batch < program.max_batch:
        # Much of a short launch's wall time is the wait. The timer is not yet trusted with more than that.
        work = min(seconds, max(spans[0].device or seconds, seconds - _WAKE_SECONDS))
        batch = min(program.max_batch, math.ceil(1.2 * batch * SAMPLE_SECONDS / max(work, 1e-9)))
        spans = [run(batch), run(batch)]  # the first builds what the second replays
        seconds = min(span.wall for span in spans)
    while clock() - start < config.warmup:
        spans.append(run(batch))
    agrees = check_timer()
    if not agrees and batch < program.max_batch and any(map(_may_have_waited, spans)):
        batch = min(program.max_batch, _LONGER_BATCH * batch)
        spans = [run(batch), run(batch)]
        agrees = check_timer()

    cold = config.cache in ALL_COLD  # a rotation is a program whose cold run is one cycle
    count = 1 if cold else batch
    if cold:
        run(1, cold)  # the first eviction also allocates its memory
    rule, start, taken = StoppingRule(config, agrees), clock(), []
    while not rule.done(clock() - start):
        taken.append(span := run(count, cold))
        rule.add(span.device if agrees and span.device is not None else span.wall)
    return Samples(
        batch=count,
        wall_us=[_microseconds(span.wall / count) for span in taken],
        device_us=[_microseconds(span.device / count) for span in taken if span.device is not None],
        # A timer that stopped or jumped after the check is no better than one that failed it.
        timer_agrees=agrees and all(span.device for span in taken) and (cold or timer_agrees(taken + spans)),
        launch_us=_microseconds(statistics.median(singles)),
    )


def _microseconds(seconds: float) -> float:
    return float(f"{seconds * 1e6:.6g}")
