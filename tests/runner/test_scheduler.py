"""The scheduler, and the work that a run gives it ahead of its rounds."""

import os
import random
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from conform_faults import Driverless
from support import INSTANT, failures

import nnbench
from nnbench.checking.expected import ExpectedBlock
from nnbench.checking.hard import hard_passes
from nnbench.options import Config
from nnbench.results.records import Round
from nnbench.runner.job import prepare
from nnbench.runner.observer import Observer
from nnbench.runner.preparation import CompileTimes
from nnbench.runner.scheduler import Scheduler, Task
from nnbench.runner.workers.pool import WORKER_BYTES, WorkerPool
from nnbench.runner.workers.process import Reply, Worker
from nnbench.session import execute
from nnbench.support import host
from nnbench.support.device import Device

CASES = [{"name": f"case{m}", "op": "matmul", "m": m, "n": 8, "k": 8} for m in range(1, 11)]
LONG_AXIS = {"name": "long", "op": "elementwise", "fn": "relu", "channels": 2_000_000, "height": 1, "width": 1}


@pytest.mark.parametrize("seed", range(5))
def test_tasks_stay_within_the_cores_and_the_budget_and_all_end_before_the_barrier(seed):
    rng, running, peaks, results = random.Random(seed), [], [], []
    cores, sizes = rng.randint(1, 4), [rng.randint(1, 120) for _ in range(30)]

    def work(size):
        running.append(size)
        peaks.append(list(running))
        time.sleep(0.002)
        running.remove(size)
        return size

    scheduler = Scheduler(WorkerPool(Driverless, Config()), cores, 100, 1)
    scheduler.add(Task(partial(work, size), done=results.append, nbytes=size) for size in sizes)
    scheduler.barrier()
    assert max(map(len, peaks)) <= cores
    assert max(map(sum, peaks)) <= 100
    assert sorted(each for each in results if isinstance(each, int)) == sorted(each for each in sizes if each <= 100)
    assert len(results) == len(sizes)


def test_tasks_run_side_by_side_and_may_add_others():
    together, results = threading.Barrier(3), []
    scheduler = Scheduler(WorkerPool(Driverless, Config()), 3, 100, 1)
    later = Task(lambda: "later", done=results.append)
    scheduler.add([Task(partial(together.wait, 60), done=lambda _: scheduler.add([later]))] * 3)
    scheduler.barrier()
    assert results == ["later"] * 3


def test_what_tasks_keep_counts_against_the_budget():
    results, scheduler = [], Scheduler(WorkerPool(Driverless, Config()), 2, 100, 1)
    scheduler.add([Task(lambda: "ran", done=results.append, kept_bytes=30)] * 5)
    scheduler.barrier()
    assert [getattr(each, "status", each) for each in results] == ["ran"] * 3 + ["unsupported"] * 2


def answers(admitted, cores, widths, budget=2**40):
    """Gives a process's number or a status for each width, on a device that admits only so many processes."""
    found, device = {}, Device("opencl", 0, str(admitted), "gpu", "")
    with WorkerPool(Driverless, Config(timeout=1)) as pool:
        scheduler = Scheduler(pool, cores, budget, 8)
        for width in widths:
            ask = partial(lambda width, worker: worker.call(Driverless.answer, width), width)
            scheduler.add([Task(ask, device, partial(found.__setitem__, width))])
        scheduler.barrier()
    return [getattr(found[width], "status", found[width]) for width in widths]


def test_a_hang_costs_one_task():
    first, hung, last = answers(9, 1, [1, 2, 3])
    assert (type(first), hung, type(last)) == (int, "timeout", int)


def test_a_device_that_admits_one_process_or_none():
    (process,) = set(answers(1, 2, [1, 3, 4]))
    assert isinstance(process, int)
    assert answers(0, 1, [1, 3]) == ["run_error"] * 2


@pytest.mark.parametrize(("budget", "workers"), [(0, 1), (2 * WORKER_BYTES, 2)])
def test_workers_count_against_the_budget_but_the_first_always_starts(budget, workers):
    assert len(set(answers(9, 3, [1, 3, 4], budget))) == workers


def test_what_a_worker_prints_arrives_as_printed():
    printed = []
    with closing(Worker(Driverless, 1, 600, printed.append)) as worker:
        for text in ("first", "second"):
            worker.call(Driverless.say, text)
    assert printed == ["first\n", "second\n"]


class AtEachRow(Observer):
    def __init__(self, look):
        self.look, self.seen = look, []

    def working(self, case, target, round_):
        self.seen.append(self.look())


@pytest.mark.slow
def test_the_rounds_find_every_kernel_compiled(pocl, workload, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", os.path.abspath("cache"))
    observer = AtEachRow(lambda: set(Path("cache").rglob("*.so")))
    job = prepare([workload([*CASES[:7], LONG_AXIS])], [], {"backend": pocl, "check_only": True}, {})
    assert failures(execute(job, observer, save=False).frame) == []
    assert len(observer.seen[0]) >= 8
    assert observer.look() == observer.seen[0]


def test_compiling_ahead_does_not_hide_what_compiling_costs():
    record = Round(case=0, target=0, round=0, compile_ms=30, first_run_us=500)
    CompileTimes(build_seconds=0.2, launch_seconds=0.1).charge(record)
    assert record.compile_ms == 200
    assert record.first_run_us == 100_500


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["os.abort()", "PlanProgram.guard_violation = lambda _: 'wrote past the end'"])
def test_a_fault_while_compiling_ahead_costs_no_row(fault, pocl, workload, in_workers):
    in_workers(
        "import os\n"
        "from nnbench.backends.compute.program import PlanProgram\n"
        "precompile = PlanProgram.precompile\n"
        "def faulty(self, passes):\n"
        "    if self._op.m == 3:\n"
        f"        open({os.path.abspath('met')!r}, 'w').close()\n"
        f"        {fault}\n"
        "    return precompile(self, passes)\n"
        "PlanProgram.precompile = faulty\n"
    )
    assert failures(nnbench.run(workload(CASES[:8]), backend=pocl, config=workload(INSTANT, "c.yaml"), rounds=2)) == []
    assert Path("met").exists()


@pytest.mark.parametrize(("memory", "early"), [(2**36, True), (2**20, False)])
def test_references_are_computed_once_and_ahead_only_with_memory_to_spare(memory, early, workload, monkeypatch):
    computed, compute = [], ExpectedBlock.__init__
    monkeypatch.setattr("nnbench.runner.preparation.memory_budget", lambda *_: memory)
    monkeypatch.setattr(ExpectedBlock, "__init__", lambda *given: (compute(*given), computed.append(given[1].which))[0])
    observer = AtEachRow(lambda: len(computed))
    job = prepare([workload(CASES)], [], {"backend": "numpy", "check_only": True, "threads": 1}, {})
    assert failures(execute(job, observer, save=False).frame) == []
    assert len(computed) == sum(2 + len(hard_passes(each, 0)) for each in job.cases)
    assert observer.seen[0] == early * len(computed)


@pytest.mark.parametrize("cpus", [1, 16])
def test_each_round_has_a_process_of_its_own_and_nothing_else_runs_while_it_is_timed(cpus, workload, monkeypatch):
    asked, answered, timed, submit, wait = [], [], [], Worker.submit, Reply.result

    def recording(worker, method, *arguments):
        if method.__name__ == "sample":
            timed.append((worker, len(asked) - len(answered)))
        asked.append(worker)
        return submit(worker, method, *arguments)

    job = prepare([workload(CASES[:2])], [], {"backend": "numpy", "config": "quick", "rounds": 3, "threads": 1}, {})
    monkeypatch.setattr(host, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(Worker, "submit", recording)
    monkeypatch.setattr(Reply, "result", lambda *given, **named: (wait(*given, **named), answered.append(given))[0])
    assert execute(job, Observer(), save=False).frame["rounds"].tolist() == [3, 3]
    assert len({worker for worker, _ in timed}) == 3
    assert {unanswered for _, unanswered in timed} == {0}
    assert all(worker.closed for worker in asked)
