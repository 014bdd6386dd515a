"""Runs one workload in two environments, in turns, and leaves two runs that `compare` takes in pairs."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from nnbench.results.claim import claimed
from nnbench.results.saving import Finished, saving_runs
from nnbench.runner.files import make_folders
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.support.errors import InputError
from nnbench.tools.ab.sides import NAMES
from nnbench.tools.ab.turns import Turns, Undecided


def execute(
    jobs: Sequence[Job], folder: Path, undecided: Undecided, budget: float, observer: Observer
) -> list[Finished]:
    """The rows that are `undecided` get more rounds, until `budget` seconds have passed since this was called."""
    deadline = time.monotonic() + budget
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder with -o")
    with ExitStack() as stack:
        jobs = [job.with_options(output=str(folder / f"{name}.csv")) for job, name in zip(jobs, NAMES, strict=True)]
        files = [stack.enter_context(claimed(job.options, job.name, True, job.sources)) for job in jobs]
        pools = [stack.enter_context(WorkerPool(Service, job.options, observer.printed)) for job in jobs]
        targets = [job.targets(observer.note, pool, observer.absent) for job, pool in zip(jobs, pools, strict=True)]
        starts = [job.start_record(own) for job, own in zip(jobs, targets, strict=True)]
        sides = []
        for job, own, start, other, csv, pool in zip(jobs, targets, starts, starts[::-1], files, pools, strict=True):
            make_folders(job.options)
            journal = job.journal(start.model_copy(update={"paired_with": other.run_id}), csv)
            sides.append(Rounds(job, own, observer, journal, pool))
        work = partial(Turns(sides, observer).run, undecided, deadline)
        return saving_runs(work, [side.journal for side in sides], folder, jobs[1].options.strict, observer.note)
