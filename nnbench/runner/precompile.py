"""Compiles a run's kernels on every core before anything is timed, so that each round finds them in a cache."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from nnbench.backends.common import quirks
from nnbench.backends.registry import registered
from nnbench.backends.remote.machine import machine_of
from nnbench.kernels.launch import Settings
from nnbench.options import Config
from nnbench.problems.case import Case
from nnbench.problems.model import Model
from nnbench.results.records import Round
from nnbench.runner.job import Job
from nnbench.runner.targets import Target
from nnbench.runner.workers import caches
from nnbench.runner.workers.pool import Pool, room_for_workers
from nnbench.runner.workers.process import Failure, Worker
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.disk_cache import cached
from nnbench.version import __version__

Row = tuple[int, int]
"""The numbers of a case and a target."""

_ROWS_A_WORKER = 4
"""For fewer, starting it costs more than it saves."""
_MOST_WORKERS = 8
_MOST_BYTES = 2**27
"""Of a case's tensors. Beside the work on larger ones, compiling takes no time worth saving."""


class Order(NamedTuple):
    case: Case
    wanted: Settings


class Precompiled(NamedTuple):
    build_seconds: float
    launch_seconds: float

    def charge(self, record: Round) -> None:
        """The row's own build found a warm cache, which would hide what compiling costs."""
        if record.compile_ms is not None:
            record.compile_ms = max(record.compile_ms, self.build_seconds * 1e3)
        if record.first_run_us is not None:
            record.first_run_us += self.launch_seconds * 1e6


class PrecompileService(Service):
    """A worker that only compiles."""

    def open(self, device: Device, config: Config) -> None:
        quirks.unpin_pocl_threads()
        super().open(device, config)


def orders_of(job: Job, index: int, target: Target, numbers: Iterable[int]) -> dict[Row, Order]:
    """For those of the numbered cases that the target runs, and may compile ahead."""
    cases = {number: case for number in numbers if target.runs(case := job.cases[number]) and _gains(case, target)}
    return {(number, index): Order(case, job.pinned(case, target)) for number, case in cases.items()}


def _gains(case: Case, target: Target) -> bool:
    """Whether a row may be compiled ahead. A user's kernel is not, since nothing of it may run unchecked."""
    registration = registered()[target.device.backend]
    return not target.kernel and bool(registration.language or registration.caches_code) and is_small(case)


def is_small(case: Case) -> bool:
    return not isinstance(case.op, Model) and case.op.bytes_moved() <= _MOST_BYTES


def precompile(
    device: Device,
    orders: Mapping[Row, Order],
    config: Config,
    begun: Callable[[int], None],
    at_hand: Callable[[Device, int], Sequence[Worker[Service]]] | None = None,
) -> dict[Row, Precompiled]:
    """`begun` is told the number of cores. `at_hand` gives at least that many idle workers on the device, or none.

    A failure is left for the row's own trial to meet and report.
    """
    largest = max((order.case.op.bytes_moved() for order in orders.values()), default=0)
    cpus = min(host.usable_cpus(), machine_of(config).cpus)
    count = min(cpus, _MOST_WORKERS, len(orders) // _ROWS_A_WORKER, room_for_workers(config, largest))
    done: dict[Row, Precompiled] = {}
    if count < 2:
        return done

    def compile_all() -> bytes:
        begun(count)
        with Pool(PrecompileService, config) as pool:
            if not (workers := list(at_hand(device, count) if at_hand else ())):
                pool.open(dict.fromkeys(range(count), device))
                for lane in range(count):
                    with suppress(Failure):
                        workers.append(pool.ready(lane))
            shares = shared_out(orders, len(workers))
            if compile_shares(zip(workers, shares, strict=True), config, done, whole=True) < max(count, len(workers)):
                raise Failure("run_error", "some kernels were not compiled ahead")
        return b""

    # The entry only says that this was done. If the driver has since lost its code, each row compiles its own.
    rows = [(case.id, dict(wanted)) for case, wanted in orders.values()]
    key = repr((__version__, device, config.remote, config.threads, config.device_env, caches.places(), rows))
    with suppress(Failure):
        cached("precompiled", key.encode(), compile_all)
    return done


def shared_out(orders: Mapping[Row, Order], count: int) -> list[dict[Row, Order]]:
    return [dict(list(orders.items())[lane::count]) for lane in range(count)]


def note_times(done: dict[Row, Precompiled], news: object) -> None:
    """Keeps a row's first times, from the news of `Service.precompile`."""
    if isinstance(news, tuple):
        done.setdefault(news[0], Precompiled(*news[1:]))


def compile_shares(
    shares: Iterable[tuple[Worker[Service], Mapping[Row, Order]]],
    config: Config,
    done: dict[Row, Precompiled],
    whole: bool,
) -> int:
    """Side by side. Each row's first times are added to `done`. Returns how many of the workers finished."""
    finished = 0
    for reply in [worker.submit(Service.precompile, share, config.seed, whole) for worker, share in shares]:
        with suppress(Failure):
            reply.result(heard=partial(note_times, done))
            finished += 1
    return finished
