"""Races a tuner's candidates: they compile side by side, each in a worker, and are then timed one at a time."""

import math
import time
from collections.abc import Sequence

from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import sample
from nnbench.options import Config
from nnbench.problems.case import Case
from nnbench.runner.checker import Checker
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.targets import Target
from nnbench.runner.tuning.search import Candidate
from nnbench.runner.workers.pool import WORKER_BYTES, WORKER_COPIES, WorkerPool, memory_budget, most_workers
from nnbench.runner.workers.process import START_SECONDS, Answer, Failure, Reply, Worker
from nnbench.runner.workers.service import Service
from nnbench.support import host

_LEAST_LANES = 3
"""Even on one core, a final needs a few candidates loaded at once."""
_LEAST_TIMEOUT, _TIMEOUT_FACTOR = 20.0, 10

_HOPELESS = 3.0
"""A candidate whose first run is this many times the best is not run again."""
_QUICK = {"warmup": 0.0, "min_time": 0.01, "max_time": 0.03, "min_samples": 3, "precision": 0.02}


class CandidateService(Service):
    def enter(self, case: Case, kernel: UserKernel | None, wanted: Settings, seed: int) -> None:
        """Builds the candidate and launches it once, since PoCL compiles at the first launch."""
        self.build(case, kernel, wanted)
        inputs = {name: each.copy() for name, each in self._inputs(passes(case)[-1], seed).items()}
        self._timed(lambda: self._program.upload(inputs))
        self._launch_once()

    def quick_time(self, config: Config, best: float) -> float:
        """The least time in seconds, which a busy machine can only spoil and never flatter."""
        if (once := self._launch_once()) > _HOPELESS * best + 1e-3:
            return once
        seconds = min(sample(self._program, config.model_copy(update=_QUICK), self._alive).times_us) / 1e6
        host.settle()
        return seconds


class Race:
    """The lanes, each a worker, in which one device's candidates for one kernel file meet."""

    def __init__(self, job: Job, pool: WorkerPool[CandidateService], target: Target, observer: Observer) -> None:
        self._job, self._pool, self._target, self._observer = job, pool, target, observer
        self._timeout = job.options.timeout
        self._running: dict[Worker[CandidateService], Candidate] = {}
        self._memory = self._open(1)[0].submit(Service.device_memory).result(START_SECONDS)

    def lanes(self, nbytes: int) -> int:
        """How many candidates can race at once, on a case of this size."""
        room = memory_budget(self._job.options, self._memory) // (WORKER_BYTES + WORKER_COPIES * nbytes)
        return max(1, min(max(host.usable_cpus(), _LEAST_LANES), most_workers(self._job.options), room))

    def run(self, oracle: Oracle, candidates: Sequence[Candidate], to_beat: float, turns: int = 1) -> Candidate | None:
        """Time them all, and return the fastest that passes the check, if it beats `to_beat`."""
        options, case = self._job.options, oracle.case
        self._running = running = dict(zip(self._open(len(candidates)), candidates, strict=True))
        start, entries = time.monotonic(), {}
        self._limit_wait(to_beat)
        for lane, candidate in running.items():
            candidate.seconds = math.inf
            entries[lane] = lane.submit(
                CandidateService.enter, case, self._target.kernel, candidate.wanted, options.seed
            )
        for lane, entry in entries.items():
            self._answer(lane, entry)
            if lane is next(iter(running), None):
                self._limit_wait(time.monotonic() - start)
        host.settle()
        for _ in range(turns):
            for lane, candidate in list(running.items()):
                best = min(to_beat, *(each.seconds for each in candidates))
                if seconds := self._answer(lane, lane.submit(CandidateService.quick_time, options, best)):
                    candidate.least = candidate.seconds = min(seconds, candidate.seconds)
        for lane in list(running) if self._target.kernel else ():  # the user wants to know of each that is wrong
            self._passes(oracle, lane)
        leaders = sorted(
            (lane for lane in running if running[lane].seconds < to_beat), key=lambda lane: running[lane].seconds
        )
        winner = next((running[lane] for lane in leaders if self._passes(oracle, lane)), None)
        for lane in [lane for lane in running if not lane.closed]:  # a hard pass may have ended a fragile one
            self._answer(lane, lane.submit(Service.unload))
        return winner

    def _limit_wait(self, enough: float) -> None:
        """Once some candidate has worked within `enough` seconds, one that hangs need not cost a whole time-out."""
        self._timeout = min(self._job.options.timeout, max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * enough))

    def _passes(self, oracle: Oracle, lane: Worker[CandidateService]) -> bool:
        candidate = self._running[lane]
        if candidate.checked:
            return True
        checker = Checker(lane, oracle, self._job.options, self._timeout)
        try:
            checker.ordinary()
            checker.in_depth(timed=True)
        except Failure as failure:
            lane.close()
            self._drop(lane, failure)
            return False
        candidate.checked = True
        return True

    def _answer(self, lane: Worker[CandidateService], reply: Reply[Answer]) -> Answer | None:
        try:
            return reply.result(self._timeout)
        except Failure as failure:
            self._drop(lane, failure)
            return None

    def _drop(self, lane: Worker[CandidateService], failure: Failure) -> None:
        candidate = self._running.pop(lane)
        candidate.seconds, candidate.failure = math.inf, failure
        plan = candidate.plan
        self._observer.printed(f"skipped {plan.variant} {plan.describe()}: {failure.status}: {failure.line}")

    def _open(self, lanes: int) -> list[Worker[CandidateService]]:
        device, kernel = self._target.device, self._target.kernel
        keys = [(device, kernel and kernel.name, lane) for lane in range(lanes)]
        self._pool.open(dict.fromkeys(keys, device))
        return list(map(self._pool.ready, keys))
