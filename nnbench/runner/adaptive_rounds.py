"""How long the runtimes of a whole model go on taking turns, and how many runs each turn has."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from nnbench.measure.percentiles import LEAST_RUNS
from nnbench.results.records import Round
from nnbench.runner.job import Job

Rows = Mapping[int, Sequence[Round]]
"""It holds each target's rounds so far."""


class AdaptiveRounds:
    """After the planned rounds, the leader and those that it is not clearly ahead of get more, while there is time."""

    def __init__(self, job: Job, rows: Callable[[], Rows]) -> None:
        self._job, self._rows, self._deadline = job, rows, math.inf

    def undecided(self, round_: int) -> list[int]:
        """Returns the targets that are to have this round, whether or not it was planned for them."""
        from nnbench.stats.pairs import MOST_ROUNDS, clearly_ahead, is_look  # with SciPy, which few runs need so soon

        if round_ == 1:  # the first round has the checks, whose time does not count
            self._deadline = time.monotonic() + self._job.options.model_time
        if not self._job.rounds <= round_ < MOST_ROUNDS or time.monotonic() >= self._deadline:
            return []
        rows = {at: done for at, done in self._rows().items() if len(done) >= round_ and done[-1].status == "ok"}
        times = {at: medians for at, done in rows.items() if done[0].status == "ok" and (medians := _medians(done))}
        if not times:
            return []
        leader = min(times, key=lambda at: statistics.median(times[at]))
        looks = round_ == self._job.rounds or is_look(round_, self._job.rounds)
        rivals = [at for at in times if at != leader and not (looks and clearly_ahead(times[leader], times[at]))]
        return [leader, *rivals] if rivals else []


def samples_wanted(job: Job, done: Sequence[Round]) -> int:
    """Returns what a planned round must add for the highest percentile that half of `model_time` is enough for."""
    if not (medians := _medians(done)) or (left := job.rounds - len(done)) < 1:
        return job.options.min_samples
    had = sum(len(each.samples.times_us) for each in done if each.samples)
    affordable = job.options.model_time / 2 / (statistics.median(medians) / 1e6)
    wanted = max((runs for runs in LEAST_RUNS.values() if runs <= max(affordable, had)), default=0)
    return max(job.options.min_samples, math.ceil((wanted - had) / left))


def _medians(done: Sequence[Round]) -> list[float]:
    return [statistics.median(each.samples.times_us) for each in done if each.samples]
