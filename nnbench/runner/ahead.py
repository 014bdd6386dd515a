"""Makes the inputs and references of small cases ahead of their trials, on cores that would be idle.

A failure is left for the case's own trial to meet and report.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import threadpoolctl

from nnbench.checking.expected import KEPT_BYTES
from nnbench.checking.hard import HARD
from nnbench.checking.inputs import Pass, passes
from nnbench.checking.oracle import Oracle
from nnbench.problems.case import Case
from nnbench.problems.model import Model
from nnbench.problems.ops.blocks import LEAST_ROOM, is_whole
from nnbench.runner.job import Job
from nnbench.runner.targets import Target
from nnbench.runner.workers.process import Failure, Reply, Worker
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.errors import Unsupported

GROUP_CASES = 250
"""The most whose rounds are run together, and so the most that are prepared at once."""

_PASSES: tuple[Pass, ...] = ("integer", "real", *HARD)
_MOST_BYTES, _MOST_FLOPS = 2**25, 2**32
"""Of a case. A larger one keeps every core busy by itself."""
_CPUS_A_THREAD, _CASES_A_THREAD, _MOST_THREADS = 2, 4, 8


class References:
    """Computes the small cases' references in threads, while devices are found and the workers load."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._oracles: dict[int, Oracle] = {}
        self._begun: list[Future[object]] = []
        self._undo = ExitStack()

    def begin(self, cases: Iterable[int]) -> None:
        """Returns at once. Only the first call that finds enough to do has any effect."""
        if self._begun:
            return
        job, chosen = self._job, {}
        room = spare = host.spare_memory()
        for number in (each for each in cases if _is_small(job.cases[each])):
            room -= len(_PASSES) * KEPT_BYTES * sum(each.size for each in job.cases[number].op.outputs())
            if room >= 0:
                chosen[number] = Oracle(job.cases[number], job, shared=True)
        limits = host.usable_cpus() // _CPUS_A_THREAD, len(chosen) // _CASES_A_THREAD, spare // LEAST_ROOM
        if (count := min(_MOST_THREADS, *limits)) > 1:
            self._undo.enter_context(threadpoolctl.threadpool_limits(1))
            threads, self._oracles = ThreadPoolExecutor(count), chosen
            self._undo.callback(threads.shutdown, cancel_futures=True)
            self._begun = [threads.submit(_compute_all, oracle) for oracle in chosen.values()]

    def finish(self) -> dict[int, Oracle]:
        """By the cases' numbers, once every thread has ended."""
        wait(self._begun)
        self.close()
        oracles, self._oracles = self._oracles, {}
        return oracles

    def close(self) -> None:
        self._undo.close()


class Inputs:
    """Has workers make the inputs of a whole run before their rounds, if every case is small and memory allows."""

    def __init__(self, job: Job) -> None:
        wanted = host.usable_cpus() // _CPUS_A_THREAD > 1 and len(job.cases) <= GROUP_CASES
        self._job, self._room = job, host.spare_memory() if wanted and all(map(_is_small, job.cases)) else 0

    def begin(self, worker: Worker[Service], target: Target, first: bool) -> list[Reply[None]]:
        """The `first` round checks every pass, and the others only the one that is timed."""
        if not self._room:
            return []
        cases = [case for case in self._job.cases if target.runs(case) and not case.op.lack()]
        wanted = _PASSES if first else ("real",)
        if (size := len(wanted) * sum(each.nbytes for case in cases for each in case.op.inputs())) >= self._room:
            return []
        self._room -= size
        return [worker.submit(Service.generate, cases, wanted, self._job.options.seed)]


def generate(oracle: Oracle, workers: Sequence[Worker[Service]], first: bool, seed: int) -> None:
    """The workers make the inputs side by side. In the `first` round, the references are computed meanwhile."""
    if not _is_small(oracle.case) or oracle.case.op.lack():
        return
    wanted = passes(oracle.case)[0 if first else -1 :]
    replies = [worker.submit(Service.generate, [oracle.case], wanted, seed) for worker in workers]
    with suppress(Unsupported, MemoryError):
        _compute(oracle, wanted)
    for reply in replies:
        with suppress(Failure):
            reply.result()


def _is_small(case: Case) -> bool:
    """Only nnbench's own ops are known to be safe in threads."""
    op = case.op
    own = type(op).__module__.startswith("nnbench.problems.ops.") and not isinstance(op, Model)
    small = own and op.bytes_moved() <= _MOST_BYTES and op.flops() <= _MOST_FLOPS
    return small and not case.tensors and is_whole(op)


def _compute(oracle: Oracle, wanted: Sequence[Pass]) -> None:
    oracle.require_reference()
    for which in wanted:
        oracle.expected(which)


def _compute_all(oracle: Oracle) -> None:
    _compute(oracle, _PASSES)
    oracle.keep_only(_PASSES)  # which frees the inputs
