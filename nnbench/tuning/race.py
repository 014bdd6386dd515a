"""Races a tuner's candidates: they compile side by side, each in a worker, and are then timed one at a time."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from nnbench import host
from nnbench.config import Config
from nnbench.job.job import Job
from nnbench.job.oracle import Oracle
from nnbench.job.targets import Target
from nnbench.kernels.core.launch import Limits, Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.check import check
from nnbench.measure.sampling import sample
from nnbench.ops.case import Case
from nnbench.ops.data import Pass, passes
from nnbench.ops.tensor import Arrays
from nnbench.tuning.search import Candidate
from nnbench.workers.process import START_SECONDS, Failure, Worker
from nnbench.workers.service import Output, Service

_LEAST_LANES, _MOST_LANES = 3, 16
"""Even on one core, a final needs a few candidates loaded at once."""
_WORKER_BYTES = 2**29
_COPIES = 4
"""Of a case's tensors, that a worker may hold: as generated, in the device's order, packed, and on the device."""
_LEAST_TIMEOUT, _PATIENCE = 20.0, 10

_HOPELESS = 3.0
"""A candidate whose first run is this many times the best is not run again."""
_GLANCE = {"warmup": 0.0, "min_time": 0.01, "max_time": 0.03, "min_samples": 3, "precision": 0.02}


class CandidateService(Service):
    """The worker's side. It keeps a case's timed inputs from one candidate to the next."""

    _kept: tuple[str, Arrays] = "", {}

    def enter(self, case: Case, kernel: UserKernel | None, wanted: Settings, seed: int) -> None:
        """The first launch too, since PoCL compiles then."""
        self.build(case, kernel, wanted)
        self._timed(lambda: self._program.upload(self._inputs(passes(case)[-1], seed)))
        self._timed(self._program.run_plainly)

    def glance(self, config: Config, best: float) -> float:
        """The least time in seconds, which a busy machine can only spoil and never flatter."""
        if (once := self._timed(self._program.run_plainly)[0]) > _HOPELESS * best + 1e-3:
            return once
        seconds = min(sample(self._program, config.model_copy(update=_GLANCE), self._alive).times_us) / 1e6
        host.settle()
        return seconds

    def _inputs(self, which: Pass, seed: int) -> Arrays:
        if which != passes(self._case)[-1]:
            return super()._inputs(which, seed)
        if self._kept[0] != self._case.id:
            self._kept = "", {}  # frees the last case's first
            self._kept = self._case.id, super()._inputs(which, seed)
        return self._kept[1]


class Heats:
    """The workers for one device and one kernel file. A worker that fails is replaced."""

    def __init__(self, job: Job, target: Target, skipped: Callable[[Candidate, Failure], None]) -> None:
        self._job, self._target, self._skipped = job, target, skipped
        self._workers: dict[int, Worker] = {}
        self._timeout = job.options.timeout
        try:
            self._open(1)
            self.limits: Limits = self._workers[0].call(START_SECONDS, "limits")
        except BaseException:
            self.close()
            raise

    def lanes(self, nbytes: int) -> int:
        """How many candidates can race at once, on a case of this size."""
        memory = min(host.available_memory(), self.limits.memory_bytes or math.inf)
        room = int(memory / 2 / (_WORKER_BYTES + _COPIES * nbytes))
        return max(1, min(max(host.usable_cpus(), _LEAST_LANES), _MOST_LANES, room))

    def race(self, oracle: Oracle, candidates: Sequence[Candidate], to_beat: float, turns: int = 1) -> Candidate | None:
        """Time them all, and return the fastest that passes the check, if it beats `to_beat`."""
        options, case = self._job.options, oracle.case
        self._open(len(candidates))
        running, start = dict(enumerate(candidates)), time.monotonic()
        self._limit_wait(to_beat)
        for lane, candidate in running.items():
            candidate.seconds = math.inf
            self._workers[lane].send("enter", case, self._target.kernel, candidate.wanted, options.seed)
        for lane in list(running):
            self._answer(running, lane)
            if lane == min(running, default=None):
                self._limit_wait(time.monotonic() - start)
        host.settle()
        for _ in range(turns):
            for lane, candidate in list(running.items()):
                self._workers[lane].send("glance", options, min(to_beat, *(each.seconds for each in candidates)))
                if seconds := self._answer(running, lane):
                    candidate.seconds = min(seconds, candidate.seconds)
        leaders = sorted(
            (lane for lane in running if running[lane].seconds < to_beat), key=lambda lane: running[lane].seconds
        )
        winner = next((running[lane] for lane in leaders if self._passes(oracle, running, lane)), None)
        for lane in list(running):
            self._workers[lane].send("unload")
            self._answer(running, lane)
        return winner

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _limit_wait(self, enough: float) -> None:
        """Once some candidate has worked within `enough` seconds, one that hangs need not cost a whole time-out."""
        self._timeout = min(self._job.options.timeout, max(_LEAST_TIMEOUT, _PATIENCE * enough))

    def _passes(self, oracle: Oracle, running: dict[int, Candidate], lane: int) -> bool:
        candidate = running[lane]
        for which in () if candidate.checked else reversed(passes(oracle.case)):
            self._workers[lane].send("check", which, self._job.options.seed)
            output: Output | None = self._answer(running, lane)
            if not output:
                return False
            if fault := output.trespass or check(output.y, oracle.expected(which), output.built.amplification).message:
                self._drop(running, lane, Failure("wrong", fault))
                return False
        candidate.checked = True
        return True

    def _answer(self, running: dict[int, Candidate], lane: int) -> Any:
        try:
            return self._workers[lane].wait(self._timeout)
        except Failure as failure:
            self._drop(running, lane, failure)
            return None

    def _drop(self, running: dict[int, Candidate], lane: int, failure: Failure) -> None:
        candidate = running.pop(lane)
        candidate.seconds = math.inf
        self._skipped(candidate, failure)
        if failure.status not in ("unsupported", "compile_error"):
            with suppress(KeyError):
                self._workers.pop(lane).close()

    def _open(self, lanes: int) -> None:
        new = [lane for lane in range(lanes) if lane not in self._workers]
        for lane in new:
            self._workers[lane] = Worker(self._job.threads, service=CandidateService)
            self._workers[lane].send("open", self._target.device, self._job.options)
        for lane in new:
            self._workers[lane].wait(START_SECONDS)
