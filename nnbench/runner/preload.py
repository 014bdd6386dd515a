"""Gets the workers of all rounds ready side by side, since loading a backend or a kernel takes only one core."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from nnbench.runner.ahead import GROUP_CASES, Inputs, References
from nnbench.runner.job import Job
from nnbench.runner.precompile import (
    Order,
    Precompiled,
    Row,
    compile_shares,
    is_small,
    note_times,
    orders_of,
    shared_out,
)
from nnbench.runner.targets import Target
from nnbench.runner.workers import caches
from nnbench.runner.workers.pool import Pool, room_for_workers
from nnbench.runner.workers.process import START_SECONDS, Failure, Reply, Worker
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device

_MOST_WORKERS = 8
_MANY_CASES = 8
_SPARED_CPUS = 2
"""For other work, in a run of fewer cases."""
_FEW_WORKERS, _FEW_ROWS = 3, 48
"""These compile those before further workers could open a GPU, whose driver serves one process at a time."""


class _Seat(NamedTuple):
    """A worker that opens its device before its round."""

    pool: Pool[Service]
    target: int
    device: Device
    worker: Worker[Service]


class Preloaded:
    """A pool for each of the later rounds of one group of cases, as far as the machine has room.

    A worker that fails is left for its round to start again, and to report.
    """

    def __init__(self, job: Job, first: Pool[Service], printed: Callable[[str], None]) -> None:
        """`first` is the pool of the first round."""
        self._job, self._config, self._first, self._caches = job, job.options, first, caches.places()
        self._pools = [Pool(Service, job.options, printed) for _ in range(job.rounds - 1)]
        self.references, self._inputs = References(job), Inputs(job)
        self._seats: list[_Seat] = []
        self._loading = defaultdict[Worker[Service], list[Reply[Any]]](list)
        self._compiling: list[_Seat] = []
        self._compiled: dict[Row, Precompiled] = {}
        self._added: set[int] = set()
        self._room_on: dict[Device, int] = {}
        self._opened = Counter[str]()
        """By kind of device, since several backends may share one."""
        cpus, allowed = host.usable_cpus(), not (job.options.remote or job.options.sanitize)
        many = len(job.cases) >= _MANY_CASES and cpus > 1
        room = min(_MOST_WORKERS, room_for_workers(job.options, 0) // 2, _MOST_WORKERS if many else cpus - _SPARED_CPUS)
        self._room = room * allowed
        # An open device holds some of its own memory, which a large case may need.
        self._opens = allowed and many and all(map(is_small, job.cases))

    def expect(self, backends: Iterable[str]) -> None:
        """They begin to load, and the references to be computed, before their devices are known."""
        for backend in dict.fromkeys(backends):
            for pool in self._pools:
                self._load(pool, backend, backend)
        if not self._config.sanitize:
            self.references.begin(range(min(len(self._job.cases), GROUP_CASES)))

    def add(self, index: int, target: Target, rounds: int | None = None) -> None:
        """With the number of `rounds` that it has left, unless it has them all."""
        if index in self._added:
            return
        self._added.add(index)
        device, skipped = target.device, 0 if rounds is None else len(self._pools) + 1 - rounds
        seats: list[_Seat] = []
        for number, pool in list(enumerate([self._first, *self._pools]))[skipped:]:
            if number and not (pool.rename(device.backend, index) or self._load(pool, index, device.backend)):
                continue
            if self._opens and not skipped and not target.kernel and self._has_room(index, target):
                if number:
                    self._wait(pool.start(index))
                seats.append(_Seat(pool, index, device, pool.start(index, device)))
                self._opened[device.kind] += 1
        self._seats += seats
        if rounds is None and len(seats) >= _FEW_WORKERS and (orders := self._few_orders(index, target)):
            self._compiling += seats
            for (*_, worker), share in zip(seats, shared_out(orders, len(seats)), strict=True):
                self._loading[worker].append(worker.submit(Service.preload_and_compile, share, self._config.seed))
        elif not self._config.check_only:
            for seat in seats:
                self._loading[seat.worker].append(seat.worker.submit(Service.preload))
        for seat in seats:
            self._loading[seat.worker] += self._inputs.begin(seat.worker, target, seat.pool is self._first)

    def compiled(self) -> dict[Row, Precompiled]:
        """Waits for the rows that `add` began to compile."""
        for seat in self._compiling:
            self._ready(seat)
        return self._compiled

    def at_hand(self, device: Device, least: int) -> list[Worker[Service]]:
        """The workers that have the device open, once they are idle, or none if there are too few."""
        seats = [seat for seat in self._seats if seat.device == device]
        workers = [seat.worker for seat in seats if len(seats) >= least and self._ready(seat)]
        return workers if len(workers) >= least else []

    def finish(self, kernels: Mapping[int, Mapping[Row, Order]], done: dict[Row, Precompiled]) -> None:
        """Has each worker load its target's `kernels`, and returns when all are idle. Nothing else may be running."""
        seats = [seat for seat in self._seats if self._ready(seat)]
        for worker in list(self._loading):
            self._wait(worker)
        for seat in seats if not self._config.check_only else ():
            with suppress(Failure):  # one at a time, since it times launches
                seat.worker.call(Service.steady)
        shares = ((seat.worker, kernels.get(seat.target, {})) for seat in seats if not seat.worker.closed)
        compile_shares(shares, self._config, done, whole=False)

    def take(self) -> Pool[Service] | None:
        """The next round's, which the caller closes. None is given out once their caches have been found damaged."""
        return self._pools.pop(0) if self._pools and self._caches == caches.places() else None

    def close(self) -> None:
        self.references.close()
        while self._pools:
            self._pools.pop().close()

    def _few_orders(self, index: int, target: Target) -> dict[Row, Order]:
        """A GPU's kernels for a whole run, if they are few. A search compiles its own."""
        job = self._job
        if target.device.kind != "gpu" or job.options.tune:
            return {}
        orders = orders_of(job, index, target, range(len(job.cases)))
        return orders if len(orders) <= _FEW_ROWS else {}

    def _load(self, pool: Pool[Service], key: Hashable, backend: str) -> bool:
        if self._room <= 0:
            return False
        self._room, worker = self._room - 1, pool.start(key)
        self._loading[worker].append(worker.submit(Service.devices, backend, self._config))
        return True

    def _has_room(self, index: int, target: Target) -> bool:
        """For one more worker on its device. On a CPU, only one that has kernels to load gains from opening early."""
        if (device := target.device).kind == "cpu":
            return target.has_kernels
        if device not in self._room_on:
            self._room_on[device] = 0
            with suppress(Failure):
                if memory := self._first.worker(index, device).call(Service.device_memory):
                    self._room_on[device] = room_for_workers(self._config, 0, memory)
        return self._opened[device.kind] < self._room_on[device]

    def _ready(self, seat: _Seat) -> bool:
        if not seat.worker.closed:
            try:
                seat.pool.ready(seat.target)
            except Failure:
                seat.pool.end(seat.target)
        self._wait(seat.worker)
        return not seat.worker.closed

    def _wait(self, worker: Worker[Service]) -> None:
        for reply in self._loading.pop(worker, ()):
            if not worker.closed:
                with suppress(Failure):
                    reply.result(START_SECONDS, partial(note_times, self._compiled))
