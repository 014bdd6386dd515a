"""Gets the workers of all rounds ready side by side, since loading a backend or a kernel takes only one core."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from nnbench import host
from nnbench.device import Device
from nnbench.options import Config
from nnbench.runner.precompile import Order, Precompiled, Row, compile_shares
from nnbench.workers import caches
from nnbench.workers.pool import Pool, room_for_workers
from nnbench.workers.process import START_SECONDS, Failure, Reply, Worker
from nnbench.workers.service import Service

_MOST_WORKERS = 8
_SPARED_CPUS = 2
"""For the compiling that goes on meanwhile, unless these workers do it themselves."""


class _Seat(NamedTuple):
    pool: Pool[Service]
    target: int
    device: Device
    worker: Worker[Service]


class Preloaded:
    """A pool for each of the later rounds, as far as the machine has room."""

    def __init__(
        self,
        first: Pool[Service],
        rounds: Sequence[Mapping[int, Device]],
        kernels: Mapping[int, Mapping[Row, Order]],
        config: Config,
        printed: Callable[[str], None],
    ) -> None:
        """Returns while they load. `rounds` has each round's devices by target, beginning with that of `first`.

        Only the workers of the targets in `kernels` open their devices yet.
        """
        self._pools: list[Pool[Service]] = []
        self._kernels, self._config, self._caches = kernels, config, caches.places()
        self._seats: list[_Seat] = []
        self._loading: dict[Worker[Service], Reply[Any]] = {}
        if config.remote or config.sanitize:
            return
        self._load(first, {target: device for target, device in rounds[0].items() if target in kernels})
        cpus = _MOST_WORKERS if kernels else host.usable_cpus() - _SPARED_CPUS
        room = min(_MOST_WORKERS, cpus, room_for_workers(config, 0) // 2)
        for devices in rounds[1:]:
            if (room := room - len(devices)) < 0:
                break
            self._pools.append(pool := Pool(Service, config, printed))
            self._load(pool, devices)

    def at_hand(self, device: Device, least: int) -> list[Worker[Service]]:
        """The workers that have the device open, once they are idle, or none if there are too few."""
        seats = [seat for seat in self._seats if seat.device == device]
        workers = [seat.worker for seat in seats if len(seats) >= least and self._ready(seat)]
        return workers if len(workers) >= least else []

    def finish(self, done: dict[Row, Precompiled]) -> None:
        """Has each worker load its kernels, and returns when all are idle. Nothing else may be running."""
        seats = [seat for seat in self._seats if self._ready(seat)]
        for worker in list(self._loading):
            self._wait(worker)
        for seat in seats if not self._config.check_only else ():
            with suppress(Failure):  # one at a time, since it times launches
                seat.worker.call(Service.steady)
        shares = ((seat.worker, self._kernels[seat.target]) for seat in seats if not seat.worker.closed)
        compile_shares(shares, self._config, done, whole=False)

    def take(self) -> Pool[Service] | None:
        """The next round's, which the caller closes. None is given out once their caches have been found damaged."""
        return self._pools.pop(0) if self._pools and self._caches == caches.places() else None

    def close(self) -> None:
        while self._pools:
            self._pools.pop().close()

    def _load(self, pool: Pool[Service], devices: Mapping[int, Device]) -> None:
        for target, device in devices.items():
            if target in self._kernels:
                self._seats.append(_Seat(pool, target, device, worker := pool.start(target, device)))
                if not self._config.check_only:
                    self._loading[worker] = worker.submit(Service.prepare_to_steady)
            else:
                worker = pool.start(target)
                self._loading[worker] = worker.submit(Service.devices, device.backend, self._config)

    def _ready(self, seat: _Seat) -> bool:
        """One that fails is left for its round to start again, and to report."""
        if not seat.worker.closed:
            try:
                seat.pool.ready(seat.target)
            except Failure:
                seat.pool.end(seat.target)
        self._wait(seat.worker)
        return not seat.worker.closed

    def _wait(self, worker: Worker[Service]) -> None:
        if (reply := self._loading.pop(worker, None)) and not worker.closed:
            with suppress(Failure):
                reply.result(START_SECONDS)
