"""Times each row twice in turn, with the default config and with rounds ten times as long, and compares the two.

Usage: python scripts/against_long_rounds.py WORKLOAD BACKEND...
"""

import os
import statistics
import sys
from typing import Any

from nnbench.support.threads import SHORT_SPIN

os.environ.update(SHORT_SPIN)

from nnbench.checking.oracle import Oracle
from nnbench.results.journal import Journal
from nnbench.results.records import Round
from nnbench.runner import rounds
from nnbench.runner.job import Job, prepare
from nnbench.runner.observer import Observer
from nnbench.runner.targets import Target
from nnbench.runner.trial import Trial

LONG = {"warmup": 0.05, "min_time": 0.1, "max_time": 0.5, "precision": 0.01}


class LongIfEven(Trial):
    def __init__(self, job: Job, oracle: Oracle, target: Target, record: Round, *rest: Any) -> None:
        super().__init__(job if record.target % 2 else job.with_options(**LONG), oracle, target, record, *rest)


def main(workload: str, backends: list[str]) -> None:
    job = prepare([workload], [], {"backend": backends}, os.environ)
    targets = [target for target in job.targets(print) for _ in range(2)]
    journal = Journal(job.start_record(targets))
    vars(rounds)["Trial"] = LongIfEven
    rounds.Rounds(job, targets, journal, Observer()).run(lambda: None)
    for index in range(0, len(targets), 2):
        ratios = [
            statistics.median(short.samples.times_us) / statistics.median(long.samples.times_us)
            for case in range(len(job.cases))
            for long, short in zip(journal.rounds[case, index], journal.rounds[case, index + 1], strict=True)
            if long.samples and short.samples
        ]
        middle, mean = statistics.median(ratios), statistics.geometric_mean(ratios)
        print(f"{targets[index].device.backend}: short over long has median {middle:.3f} and geometric mean {mean:.3f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else sys.exit(__doc__)
