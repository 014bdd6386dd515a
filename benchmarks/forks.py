"""Sets rounds in forked workers beside rounds in new interpreters: their times, and how much those vary.

Usage: python -m benchmarks forks ROUNDS BACKEND...

The two kinds take turns on the cases of `quickstart`. A spread is the interquartile range of the rounds' medians.
"""

import statistics
import sys
from collections.abc import Iterator

import pandas as pd

from nnbench.checking.steps import first_step
from nnbench.runner.job import Job, prepare
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.support.device import Device


def one_round(job: Job, device: Device, forked: bool) -> Iterator[tuple[str, float]]:
    with WorkerPool(Service, job.options) as pool:
        pool.use_forks(forked)
        for case in job.cases:
            try:
                (worker := pool.worker(0, device)).call(Service.build, case, None)
            except Failure:
                continue
            worker.call(Service.check, first_step("real"), 0)
            yield case.id, statistics.median(worker.call(Service.sample, job.options)[0].times_us)
            worker.call(Service.unload, True)


def main(rounds: int, backends: list[str]) -> None:
    job = prepare([], [], {"backend": backends}, {})
    times = pd.DataFrame(
        (target.device.backend, case, forked, time)
        for target in job.targets(print)
        for number in range(2 * rounds)
        for forked in [number % 4 in (0, 3)]
        for case, time in one_round(job, target.device, forked)
    ).set_axis(["backend", "case", "forked", "us"], axis=1)
    rows = times.groupby(["backend", "case", "forked"])["us"]
    medians, spreads = rows.median().unstack(), ((rows.quantile(0.75) - rows.quantile(0.25)) / rows.median()).unstack()
    table = {"forks' time over new": medians[True] / medians[False], "forks' spread": spreads[True]}
    print("The median over the cases:")
    print(pd.DataFrame(table | {"new ones' spread": spreads[False]}).groupby("backend").median().round(3))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:]) if sys.argv[2:] else sys.exit(__doc__)
