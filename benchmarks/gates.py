"""Counts how often the gates err on simulated times, and times `history` on a year of nightly files."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import nnbench
from nnbench.analysis import verdicts
from nnbench.analysis.changes import changes
from nnbench.analysis.gate import ON_REGRESSION
from nnbench.analysis.history import THRESHOLD_PERCENT, history_of
from nnbench.analysis.history.runs import Runs, read_runs
from nnbench.analysis.rounds import judge_times
from nnbench.results.csv_file import write_results
from nnbench.stats.noise import Floats
from nnbench.stats.pairs import is_look
from nnbench.stats.steps import ChangePoint, find_steps

EXAMPLE = Path(__file__).parent.parent / "results" / "example-h100-resnet50.csv"
Noise = Callable[[np.random.Generator, tuple[int, int]], Floats]
"""Errors in the logarithm of time, by row and by round or night, about 1 in size."""


def lingering(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    errors = random.normal(size=shape)
    for at in range(1, shape[1]):
        errors[:, at] = 0.6 * errors[:, at - 1] + 0.8 * errors[:, at]
    return errors


NOISES: dict[str, Noise] = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy tails": lambda random, shape: random.standard_t(3, shape),
    "bad moments": lambda random, shape: random.normal(size=shape) + 20 * (random.random(shape) < 0.03),
    "shared by the rows": lambda random, shape: random.normal(size=shape) / 2 + random.normal(size=shape[1]),
    "unlike rows": lambda random, shape: random.normal(size=shape) * random.lognormal(0, 0.7, (shape[0], 1)),
}


def ab(before: Floats, after: Floats, threshold: float) -> list[str]:
    """The verdicts of the rows and then of their total, when rounds are added by `ab`'s rule until these run out."""
    rows, most = before.shape
    looks = np.array([each for each in range(most + 1) if is_look(each, 3) or each == most])
    counts, going = np.zeros(rows, int), np.ones(rows, bool)
    while going.any():
        counts[going] = looks[np.searchsorted(looks, counts[going], "right")]
        old, new = (
            pd.DataFrame(
                {"median_us": np.median(times[:n]), "count": 1, "round_medians_us": " ".join(map(str, times[:n]))}
                for times, n in zip(side, counts, strict=True)
            )
            for side in (before, after)
        )
        cases, total = judge_times(old, new, np.zeros(rows, np.intp), [np.arange(rows)], threshold, None, paired=True)
        going = (cases["verdict"] == "unsure").to_numpy() & (counts < most)
    return [*cases["verdict"], *total["verdict"]]


def ab_trial(random: np.random.Generator, noise: Noise, size: float, factor: float, threshold: float) -> list[str]:
    """Twelve rows and 60 rounds, on a machine that drifts by 10%. The first row is slowed by `factor`."""
    drift = 0.1 * lingering(random, (12, 60))
    before, after = (100 * np.exp(drift + size * noise(random, (12, 60))) for _ in range(2))
    after[0] *= factor
    return ab(before, after, threshold)


def history_trial(
    random: np.random.Generator, noise: Noise, shape: tuple[int, int], step_at: int = 0
) -> list[list[ChangePoint]]:
    """The lasting steps that are found in 1% noise. The first row is 5% slower from `step_at`, unless that is 0."""
    logs = 0.01 * noise(random, shape)
    logs[0, step_at:] += np.log(1.05)
    timelines = find_steps(list(logs), np.zeros(shape[0], np.intp), THRESHOLD_PERCENT)
    return [[step for step in each.steps if step.lasting] for each in timelines]


@cache
def example() -> pd.DataFrame:
    return nnbench.read_results(EXAMPLE)


def h100_run(random: np.random.Generator, factor: float = 1) -> pd.DataFrame:
    """The H100 example, run again with each row's own spread between rounds. One row is slowed by `factor`."""
    logs = np.log([list(map(float, rounds.split())) for rounds in example()["round_medians_us"]])
    times = random.lognormal(logs.mean(axis=1), logs.std(axis=1, ddof=1), logs.T.shape).T
    times[random.integers(len(times))] *= factor
    rounds = [" ".join(map(str, each)) for each in times]
    return example().assign(median_us=np.median(times, axis=1), round_medians_us=rounds)


def h100_trial(random: np.random.Generator, factor: float) -> bool:
    """Whether two such runs pass `compare --fail-on-regression`."""
    return not ON_REGRESSION.reasons(
        changes(h100_run(random), h100_run(random, factor), verdicts.THRESHOLD_PERCENT, None)
    ).any()


def nights_trial(random: np.random.Generator, runs: Runs, noise: Noise, factor: float) -> bool:
    """Whether the runs pass `history --fail-on-regression` with 1% noise. The latest time of one row is slowed."""
    times = 100 * np.exp(0.01 * noise(random, (len(runs.latest), len(runs.paths))))
    times[0, -1] *= factor
    rows = runs.rows.assign(median_us=times[runs.rows["series"], runs.rows["run"]])
    found = history_of(runs._replace(rows=rows, latest=runs.latest.assign(median_us=times[:, -1])))
    return not ON_REGRESSION.reasons(found.standing).any()


def write_nights(folder: Path, nights: int, size: int) -> None:
    """The H100 example's rows, with 1% noise. From two thirds of the way, a new driver makes the first 5% slower."""
    random = np.random.default_rng(0)
    copy, row = np.divmod(np.arange(size), len(example()))
    rows = example().iloc[row].reset_index(drop=True)
    rows["workload"] = [f"net-{each + 1}" for each in copy]
    for night, day in enumerate(pd.date_range("2026-01-01 02:00", periods=nights, tz="UTC")):
        late, scale = night >= 2 * nights // 3, random.lognormal(0, 0.01, size)
        scale[0] *= 1.05 if late else 1
        times = {key: (rows[key] * scale).round(4) for key in ("median_us", "ci_low_us", "ci_high_us")}
        run = {"run_id": f"r{night:012x}", "started": day.isoformat(), "driver": "590.1" if late else "580.1"}
        write_results(rows.assign(**times, **run), folder / f"night-{night + 1}.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials, random = range(parser.parse_args().trials), np.random.default_rng(0)
    for name, noise in NOISES.items():
        alarms = np.mean(["slower" in ab_trial(random, noise, 0.02, 1, 0) for _ in trials])
        caught = np.mean([ab_trial(random, noise, 0.01, 1.03, 1)[0] == "slower" for _ in trials])
        print(f"ab, {name}: {alarms:.1%} false alarms at a threshold of 0; 3% in 1% noise caught in {caught:.1%}")
    for name, noise in (NOISES | {"lingering": lingering}).items():
        for shape in ((20, 30), (200, 365)):
            nights, few = random.integers(5, shape[1] - 7, len(trials)), trials[:: 1 + shape[0] // 100]
            found = [(history_trial(random, noise, shape, int(nights[at])), nights[at]) for at in few]
            alarms = np.mean([any(steps[1:]) for steps, _ in found])
            dated = np.mean([[step.at for step in steps[0]] == [night] for steps, night in found])
            print(f"history, {shape[0]} rows, {shape[1]} runs, {name}: {alarms:.1%} false alarms; {dated:.1%} dated")
    for factor in (1, 1.25):
        failed = np.mean([not h100_trial(random, factor) for _ in trials])
        print(f"compare's gate, H100, one row at {factor:g} times its time: failed {failed:.1%}")
    with tempfile.TemporaryDirectory() as folder:
        write_nights(Path(folder), 30, 20)
        runs = read_runs([folder])
    for name, noise in (NOISES | {"lingering": lingering}).items():
        alarms = np.mean([not nights_trial(random, runs, noise, 1) for _ in trials])
        caught = np.mean([not nights_trial(random, runs, noise, 1.3) for _ in trials])
        print(f"history's gate, {name}: {alarms:.1%} false alarms; 30% on the latest night caught in {caught:.1%}")
    with tempfile.TemporaryDirectory() as folder:
        write_nights(Path(folder), 365, 200)
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "nnbench", "history", folder], check=True)
        print(f"365 runs of 200 rows took {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    main()
