"""Runs a job from end to end: claims its files, finds its devices, and measures here or on a cluster."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from nnbench.results.claim import claimed
from nnbench.results.records import End
from nnbench.runner.files import make_folders
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.preparation import load_libraries
from nnbench.runner.rounds import Rounds
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.tools.cluster.connection import connect
from nnbench.tools.cluster.dispatch import Dispatch
from nnbench.tools.cluster.members import enlist

if TYPE_CHECKING:
    from nnbench.results.saving import Finished


def execute(job: Job, observer: Observer, save: bool = True) -> "Finished":
    """Without `save`, files are written only if the job names an output."""
    with claimed(job.options, job.name, save, job.sources) as csv:
        make_folders(job.options)
        if job.options.cluster:
            return _on_cluster(job, observer, csv)
        with WorkerPool(Service, job.options, observer.printed) as pool:
            load_libraries(job, pool)
            targets = job.targets(observer.note, pool, observer.absent)
            from nnbench.results.saving import saving_runs  # with pandas, which the workers need not wait for

            journal = job.journal(job.start_record(targets), csv)

            def work(after_record: Callable[[], None]) -> None:
                Rounds(job, targets, journal, observer, pool).run(after_record)
                journal.add(End())

            return saving_runs(work, [journal], csv, job.options.strict, observer.note)[0]


def _on_cluster(job: Job, observer: Observer, csv: Path | None) -> "Finished":
    from nnbench.results.saving import saving_runs

    with connect(job.options.cluster) as cluster:
        members = enlist(cluster, job, observer.note)
        journal = job.journal(job.start_record([]), csv)
        dispatch = Dispatch(cluster, job, members, journal, observer)
        return saving_runs(dispatch.run, [journal], csv, job.options.strict, observer.note)[0]
