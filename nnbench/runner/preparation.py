"""The work that a run does ahead of its rounds, on cores that would be idle: starting, compiling and references.

All of it only saves time, so a failure is left for the row's own trial to meet and report.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import threadpoolctl

from nnbench.backends.registry import registered
from nnbench.checking.hard import hard_passes
from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.problems.blocks import LEAST_ROOM, is_large
from nnbench.results.records import Round
from nnbench.runner.job import Job
from nnbench.runner.scheduler import Scheduler, Task
from nnbench.runner.targets import Target
from nnbench.runner.workers.pool import WORKER_COPIES, WorkerPool, memory_budget, most_workers
from nnbench.runner.workers.process import START_SECONDS, Failure, Worker
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported

Row = tuple[int, int]
"""The numbers of a case and a target."""

_ROWS_A_TASK = {"cpu": 4, "gpu": 12}
"""A task must be worth a worker, and a GPU's driver takes long to open it for one process after another."""
_MOST_BYTES = 2**27
"""Beside the work on a case with larger tensors, compiling takes no time worth saving."""


class CompileTimes(NamedTuple):
    build_seconds: float
    launch_seconds: float

    def charge(self, record: Round) -> None:
        """The row's own build found a warm cache, which would hide what compiling costs."""
        if record.compile_ms is not None:
            record.compile_ms = max(record.compile_ms, self.build_seconds * 1e3)
        if record.first_run_us is not None:
            record.first_run_us += self.launch_seconds * 1e6


def prepare(
    job: Job,
    pool: WorkerPool[Service],
    workers: Mapping[Device, int],
    rows: Mapping[Row, Target],
    oracles: Sequence[Oracle],
) -> dict[Row, CompileTimes]:
    """Leaves that many spare `workers` in the pool, the `rows` in their drivers' caches, and the `oracles` filled."""
    largest = max((job.cases[case].problem.bytes_moved() for case, _ in rows), default=0)
    budget = memory_budget(job.options, *(_memory(pool, device) for device in workers)) - WORKER_COPIES * largest
    cores, times = min(host.usable_cpus(), job.machine.cpus), dict[Row, CompileTimes]()
    scheduler, references = Scheduler(pool, cores, budget, most_workers(job.options)), list(reference_tasks(oracles))
    ops = {job.cases[case].problem.name for case, _ in rows}
    scheduler.add(_interleaved([start_tasks(device, count, ops) for device, count in workers.items()]))
    scheduler.add(_interleaved([references, *(compile_tasks(job, device, rows, times) for device in workers)]))
    with threadpoolctl.threadpool_limits(max(1, cores // max(1, len(references)))):
        scheduler.barrier()
    pool.keep_spares(workers)
    return times


def start_tasks(device: Device, count: int, ops: Collection[str]) -> list[Task]:
    """Each round needs a process of its own, and opening a device takes only one core."""
    return [Task(partial(_warm_up, ops), device, new_worker=number > 0) for number in range(count)]


def compile_tasks(
    job: Job, device: Device, rows: Mapping[Row, Target], times: dict[Row, CompileTimes]
) -> Iterator[Task]:
    """A user's kernel is not compiled ahead, since nothing of it may run unchecked."""
    registration, options = registered()[device.backend], job.options
    orders = {
        row: (case, job.pinned(case, target))
        for row, target in rows.items()
        if target.device == device and not target.kernel
        if 0 < (case := job.cases[row[0]]).problem.bytes_moved() <= _MOST_BYTES
    }
    if not (registration.language or registration.caches_code) or len(orders) <= _ROWS_A_TASK["cpu"]:
        return
    size = _ROWS_A_TASK["cpu" if device.kind == "cpu" else "gpu"]

    def precompile(batch: list[Row], worker: Worker[Service]) -> None:
        seconds = worker.call(Service.precompile, [orders[row] for row in batch], options.seed)
        times.update(zip(batch, map(CompileTimes._make, seconds), strict=True))

    for at in range(0, len(orders), size):
        batch = list(orders)[at : at + size]
        largest = max(orders[row][0].problem.bytes_moved() for row in batch)
        yield Task(partial(precompile, batch), device, nbytes=WORKER_COPIES * largest)


def reference_tasks(oracles: Sequence[Oracle]) -> Iterator[Task]:
    for oracle in oracles:
        case = oracle.case
        if case.problem.reference_runs_in == "any thread" and oracle.kept_bytes:
            if case.problem.unsupported_reason() or is_large(case.tensor_problem):
                continue
            kept = oracle.kept_bytes * len(passes(case) + hard_passes(case, oracle.seed))
            yield Task(partial(_compute, oracle), nbytes=LEAST_ROOM, kept_bytes=kept)


def _memory(pool: WorkerPool[Service], device: Device) -> int | None:
    try:
        return pool.worker(device, device).call(Service.device_memory)
    except Failure:
        return None
    finally:
        pool.release(device)


def _warm_up(ops: Collection[str], worker: Worker[Service]) -> None:
    worker.submit(Service.warm_up, ops).result(START_SECONDS)


def _compute(oracle: Oracle) -> None:
    wanted = passes(oracle.case)
    with suppress(Unsupported, MemoryError):
        oracle.require_reference()
        wanted += oracle.hard_passes()
        for which in wanted:
            oracle.comparator(which)
    oracle.keep_only(wanted)  # which frees the inputs


def _interleaved(lists: Sequence[Iterable[Task]]) -> Iterator[Task]:
    return filter(None, chain.from_iterable(zip_longest(*lists)))
