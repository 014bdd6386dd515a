"""Finds the settings that a row is to run with: the cached winner's, or by a search within the time budget."""

import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from nnbench.checking.inputs import passes
from nnbench.checking.oracle import Oracle
from nnbench.kernels import planning
from nnbench.kernels.launch import Limits, Plan, Settings, digest_of
from nnbench.options import ALL_COLD
from nnbench.problems.case import Case
from nnbench.results import migrations
from nnbench.results.records import CandidateRecord
from nnbench.results.tuning_cache import TuningCache, TuningKey, Winner
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.targets import UNTUNED, Target
from nnbench.runner.tuning.race import CandidateService, Race
from nnbench.runner.tuning.search import Candidate, Search
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.support.errors import InputError, Unsupported

_FINALISTS, _FINAL_TURNS = 3, 3
"""The fastest few meet again, taking turns, since the machine may have been busier for some than for others."""
_MOST_LISTED = 4

Planner = Callable[[Settings], Plan]


class Choice(NamedTuple):
    wanted: Settings
    tuned: bool
    candidates: Sequence[CandidateRecord] = ()

    def faulty(self) -> str:
        """The candidates that were wrong or crashed, if any were."""
        if not (bad := [each for each in self.candidates if each.faulty]):
            return ""
        listed = ", ".join(f"[{each.settings}]" for each in bad[:_MOST_LISTED])
        listed += " and more" * (len(bad) > _MOST_LISTED)
        return f"{len(bad)} of {len(self.candidates)} candidates failed: {listed}; the first: {bad[0].message}"


class Tuner:
    def __init__(self, job: Job, observer: Observer) -> None:
        self._job, self._observer = job, observer
        self._cache = TuningCache(job.options.tune_cache) if job.options.tune else None
        self.pool = WorkerPool(CandidateService, job.options)

    def covers(self, target: Target) -> bool:
        own = target.kernel and not target.kernel.task
        return bool(self._cache) and (target.has_kernels or bool(own)) and target.variant != UNTUNED

    def choose(self, oracle: Oracle, target: Target, limits: Callable[[], Limits | None]) -> Choice:
        """`limits` asks the device for its own, and raises Failure if it cannot."""
        options, case = self._job.options, oracle.case
        if target.replayed:
            return Choice(*target.replayed[case.key])
        pinned = self._job.pinned(case, target)
        if not self._cache or not self.covers(target):
            return Choice(pinned, False)
        try:
            planner = partial(planning.plan, case.op, target.kernel, limits())
            key = self._key(case, target, pinned, planner(pinned))
        except (Unsupported, Failure):  # the row's own trial meets the same, and reports it
            return Choice(pinned, False)
        if options.retune or not (winner := self._cached(key, target, planner)):
            winner, tried = None, list[Candidate]()
            with suppress(Unsupported, Failure, MemoryError):
                winner = self._search(oracle.for_kernel(target.math, target.input_limit), target, planner, key, tried)
            if not winner:
                return Choice(pinned, False, [each.record() for each in tried])
            self._observer.tuned(case, target, winner)
            self._cache.keep(winner, self._observer.note)
        return Choice(winner.wanted, True, winner.candidates)

    def _cached(self, key: TuningKey, target: Target, planner: Planner) -> Winner | None:
        """A winner holds while its settings still give the kernels that won."""
        assert self._cache
        for source in (key.source, migrations.earlier_source(target.kernel)):
            with suppress(Unsupported, InputError):
                if winner := self._cache.find(key.model_copy(update={"source": source}), self._job.options.tune_time):
                    plan = planner(winner.wanted)
                    if plan.describe() == winner.settings and winner.kernel_hash in (migrations.NO_HASH, plan.digest()):
                        return winner
        return None

    def _search(
        self, oracle: Oracle, target: Target, planner: Planner, key: TuningKey, tried: list[Candidate]
    ) -> Winner | None:
        """Each candidate that has raced is added to `tried`."""
        case, budget = oracle.case, self._job.options.tune_time
        oracle.require_reference()
        race = Race(self._job, self.pool, target, self._observer)
        search = Search(planner, self._job.pinned(case, target))
        lanes = race.lanes(case.op.bytes_moved())
        candidates = search.take(lanes)
        if len(candidates) == 1 and search.exhausted:
            return None
        for which in passes(case) + oracle.hard_passes():
            oracle.comparator(which)

        start, races, best = time.monotonic(), 0, None
        while candidates:
            best, races = race.run(oracle, candidates, best.seconds if best else math.inf) or best, races + 1
            tried += candidates
            # Room is left for one more race and the final.
            candidates = search.take(lanes) if (time.monotonic() - start) * (1 + 1.5 / races) < budget else []
        if not best:
            return None
        rules = search.tried[0]
        fastest = sorted(search.tried, key=lambda each: each.seconds)[:_FINALISTS]
        finalists = [each for each in dict.fromkeys((best, rules, *fastest)) if math.isfinite(each.seconds)][:lanes]
        if len(finalists) > 1 and not (best := race.run(oracle, finalists, math.inf, _FINAL_TURNS)):
            return None
        return Winner(
            key=key,
            case=case.label,
            wanted=dict(best.wanted),
            variant=best.plan.variant,
            settings=best.plan.describe(),
            kernel_hash=best.plan.digest(),
            speed_up=round(rules.seconds / best.seconds, 3) if math.isfinite(rules.seconds) else None,
            tried=len(search.tried),
            failed=sum(math.isinf(each.seconds) for each in search.tried),
            budget=None if search.exhausted else budget,
            candidates=[each.record() for each in tried],
        )

    def _key(self, case: Case, target: Target, pinned: Settings, usual: Plan) -> TuningKey:
        job, device = self._job, target.device
        threads = job.threads if device.kind == "cpu" else None
        cache = job.options.cache if job.options.cache in ALL_COLD else "warm"
        conditions = {**pinned, "cache": cache, "tolerance": job.tolerance, "threads": threads}
        conditions["strict"] = job.options.strict and bool(target.kernel)  # which decides what a wrong candidate is
        return TuningKey(
            backend=device.backend,
            device=device.name,
            driver=device.driver,
            implementation=target.implementation,
            source=target.kernel.digest() if target.kernel else digest_of([usual.digest(), usual.offered]),
            case_id=case.id,
            conditions=shlex.join(f"{name}={value}" for name, value in sorted(conditions.items()) if value),
        )
