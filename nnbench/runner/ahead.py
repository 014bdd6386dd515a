"""Makes the inputs and references of small cases ahead of their trials, on cores that would be idle.

A failure is left for the case's own trial to meet and report.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from importlib import import_module

import threadpoolctl

from nnbench import host
from nnbench.errors import Unsupported
from nnbench.job.oracle import Oracle
from nnbench.measure.expected import KEPT_BYTES
from nnbench.ops.blocks import LEAST_ROOM, is_whole
from nnbench.ops.data import Pass, passes
from nnbench.ops.hard import HARD
from nnbench.ops.model import Model
from nnbench.workers.process import Failure, Worker
from nnbench.workers.service import Service

_PASSES: tuple[Pass, ...] = ("integer", "real", *HARD)
_MOST_BYTES, _MOST_FLOPS = 2**25, 2**32
"""Of a case. A larger one keeps every core busy by itself."""
_CPUS_A_THREAD, _CASES_A_THREAD, _MOST_THREADS = 2, 4, 8


@contextmanager
def computing_references(oracles: Iterable[Oracle]) -> Iterator[None]:
    """For while the workers load. All are done when the block ends."""
    chosen, room = [], host.spare_memory()
    for oracle in filter(_is_small, oracles):
        room -= len(_PASSES) * KEPT_BYTES * sum(each.size for each in oracle.case.op.outputs())
        chosen += [oracle] * (room >= 0)
    limits = host.usable_cpus() // _CPUS_A_THREAD, len(chosen) // _CASES_A_THREAD, host.spare_memory() // LEAST_ROOM
    if (count := min(_MOST_THREADS, *limits)) < 2:
        yield
        return
    with threadpoolctl.threadpool_limits(1):
        threads = ThreadPoolExecutor(count)
        try:
            begun: list[Future[object]] = [threads.submit(_compute_all, oracle) for oracle in chosen]
            begun.append(threads.submit(import_module, "scipy.special"))  # for the second round's intervals
            yield
            wait(begun)
        finally:
            threads.shutdown(cancel_futures=True)


def generate(oracle: Oracle, workers: Sequence[Worker[Service]], first: bool, seed: int) -> None:
    """The workers make the inputs side by side. In the `first` round, the references are computed meanwhile."""
    if not _is_small(oracle) or oracle.case.op.lack():
        return
    wanted = passes(oracle.case)[0 if first else -1 :]
    replies = [worker.submit(Service.generate, oracle.case, wanted, seed) for worker in workers]
    with suppress(Unsupported, MemoryError):
        _compute(oracle, wanted)
    for reply in replies:
        with suppress(Failure):
            reply.result()


def _is_small(oracle: Oracle) -> bool:
    """Only nnbench's own ops are known to be safe in threads."""
    op = oracle.case.op
    own = type(op).__module__.startswith("nnbench.ops.") and not isinstance(op, Model)
    small = own and op.bytes_moved() <= _MOST_BYTES and op.flops() <= _MOST_FLOPS
    return small and not oracle.case.tensors and is_whole(op)


def _compute(oracle: Oracle, wanted: Sequence[Pass]) -> None:
    oracle.require_reference()
    for which in wanted:
        oracle.expected(which)


def _compute_all(oracle: Oracle) -> None:
    _compute(oracle, _PASSES)
    oracle.keep_only(_PASSES)  # which frees the inputs
