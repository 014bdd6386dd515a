"""Compiles a run's kernels on every core before anything is timed, so that each round finds them in a cache."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from nnbench import host
from nnbench.backends.common import quirks
from nnbench.backends.registry import registered
from nnbench.backends.remote.machine import machine_of
from nnbench.device import Device
from nnbench.disk_cache import cached
from nnbench.errors import CompileError, Unsupported
from nnbench.job.targets import Target
from nnbench.kernels.core.launch import Settings
from nnbench.ops.case import Case
from nnbench.ops.data import make_inputs, passes
from nnbench.ops.model import Model
from nnbench.options import Config
from nnbench.results.records import Round
from nnbench.version import __version__
from nnbench.workers import caches
from nnbench.workers.pool import Pool, room_for_workers
from nnbench.workers.process import Failure
from nnbench.workers.service import Service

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
    """The worker's side."""

    def open(self, device: Device, config: Config) -> None:
        quirks.unpin_pocl_threads()
        super().open(device, config)

    def precompile(self, orders: Mapping[Row, Order], seed: int) -> None:
        """Its news is each row that it has compiled, with the times."""
        for row, (case, wanted) in orders.items():
            with suppress(Unsupported, CompileError):
                self._tell((row, self._precompile(case, wanted, seed)))

    def _precompile(self, case: Case, wanted: Settings, seed: int) -> Precompiled:
        start = time.perf_counter()
        program = self._device.build_with(case.op, None, wanted)
        built = time.perf_counter() - start
        launched = program.precompile(make_inputs(case, which, seed) for which in passes(case))
        program.close()
        return Precompiled(built + program.compile_seconds, launched)


def gains(case: Case, target: Target) -> bool:
    """Whether a row may be compiled ahead. A user's kernel is not, since nothing of it may run unchecked."""
    registration = registered()[target.device.backend]
    if target.kernel or isinstance(case.op, Model) or not (registration.language or registration.caches_code):
        return False
    return case.op.bytes_moved() <= _MOST_BYTES


def precompile(
    device: Device, orders: Mapping[Row, Order], config: Config, begun: Callable[[int], None]
) -> dict[Row, Precompiled]:
    """`begun` is told the number of workers. A failure is left for the row's own trial to meet and report."""
    largest = max((order.case.op.bytes_moved() for order in orders.values()), default=0)
    cpus = min(host.usable_cpus(), machine_of(config).cpus)
    count = min(cpus, _MOST_WORKERS, len(orders) // _ROWS_A_WORKER, room_for_workers(config, largest))
    done: dict[Row, Precompiled] = {}
    if count < 2:
        return done

    def heard(news: object) -> None:
        if isinstance(news, tuple):
            done.update([news])

    def compile_all() -> bytes:
        begun(count)
        with Pool(PrecompileService, config) as pool:
            pool.open(dict.fromkeys(range(count), device))
            replies, finished = [], 0
            for lane in range(count):
                with suppress(Failure):
                    share = dict(list(orders.items())[lane::count])
                    replies.append(pool.ready(lane).submit(PrecompileService.precompile, share, config.seed))
            for reply in replies:
                with suppress(Failure):
                    reply.result(heard=heard)
                    finished += 1
        if finished < count:
            raise Failure("run_error", "some kernels were not compiled ahead")
        return b""

    # The entry only says that this was done. If the driver has since lost its code, each row compiles its own.
    rows = [(case.id, dict(wanted)) for case, wanted in orders.values()]
    key = repr((__version__, device, config.remote, config.threads, config.device_env, caches.places(), rows))
    with suppress(Failure):
        cached("precompiled", key.encode(), compile_all)
    return done
