"""Runs a job from end to end: claims its files, finds its devices, and measures here or on a cluster."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nnbench.results.claim import claimed
from nnbench.runner import reference_device
from nnbench.runner.files import make_folders
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds
from nnbench.runner.targets import Target
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.tools.cluster.connection import connect
from nnbench.tools.cluster.dispatch import Dispatch
from nnbench.tools.cluster.members import enlist

if TYPE_CHECKING:
    from nnbench.results.saving import Finished, Work

_Targets = Callable[[Callable[[str], None]], list[Target]]


def execute(job: Job, observer: Observer, save: bool = True, targets_of: _Targets | None = None) -> "Finished":
    """Without `save`, files are written only if the job names an output. `targets_of` chooses in place of the job."""
    with claimed(job.options, job.name, save, job.sources) as csv, ExitStack() as stack:
        make_folders(job.options)
        if job.options.cluster:
            cluster = stack.enter_context(connect(job.options.cluster))
            members = enlist(cluster, job, observer.note)
            journal = job.journal(job.start_record([]), csv)
            work: Work = Dispatch(cluster, job, members, journal, observer).run
        else:
            pool = stack.enter_context(WorkerPool(Service, job.options, observer.printed))
            with reference_device.importing(job.cases, [each.backend for each in job.requests]):
                targets = targets_of(observer.note) if targets_of else job.targets(observer.note, pool, observer.absent)
            journal = job.journal(job.start_record(targets), csv)
            work = Rounds(job, targets, observer, journal, pool).run
        from nnbench.results.saving import saving_runs  # with pandas, which the workers need not wait for

        return saving_runs(work, [journal], csv, job.options.strict, observer.note)[0]
