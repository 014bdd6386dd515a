"""Runs untimed work side by side, within one memory budget. Nothing is timed until its barrier has been passed."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from nnbench.runner.workers.pool import WORKER_BYTES, OpenFailure, WorkerPool
from nnbench.runner.workers.process import Failure, ignore
from nnbench.support.device import Device


class Task(NamedTuple):
    call: Callable[..., object]
    """It runs in a thread, and is given a worker if the task has a device."""
    device: Device | None = None
    done: Callable[[Any], None] = ignore
    """It is given the result or the Failure, in the thread that waits at the barrier, and may add tasks."""
    nbytes: int = 0
    kept_bytes: int = 0
    """It takes `nbytes` of memory while it runs, and leaves this much taken."""
    new_worker: bool = False


class Scheduler:
    """Tasks take the pool's spare workers, or start new ones, and leave them there as spares."""

    def __init__(self, pool: WorkerPool[Any], cores: int, budget: int, most_workers: int) -> None:
        """`most_workers` is for each device."""
        self._pool, self._cores, self._free, self._most_workers = pool, cores, budget, most_workers
        self._waiting, self._running = deque[Task](), dict[Future[object], tuple[object, Task]]()
        self._busy, self._full = Counter[Device | None](), set[Device]()

    def add(self, tasks: Iterable[Task], first: bool = False) -> None:
        self._waiting.extendleft(reversed(list(tasks))) if first else self._waiting.extend(tasks)

    def barrier(self) -> None:
        """Returns once every task has ended. A task that would not fit even alone fails without running."""
        with ThreadPoolExecutor(self._cores) as threads:
            try:
                while self._waiting or self._running:
                    if len(self._running) < self._cores and (task := next(filter(self._fits, self._waiting), None)):
                        self._start(task, threads)
                    elif self._running:
                        self._finish(wait(self._running, return_when=FIRST_COMPLETED).done.pop())
                    else:
                        self._waiting.popleft().done(Failure("unsupported", "there is too little memory for it"))
            except BaseException:
                self._pool.close()  # which releases the threads
                raise

    def _fits(self, task: Task) -> bool:
        if not self._starts_worker(task):
            return task.nbytes + task.kept_bytes <= max(0, self._free) or bool(task.device and not self._running)
        assert task.device
        if not (workers := self._busy[task.device] + self._pool.spares(task.device)):
            return True
        return (
            task.device not in self._full and workers < self._most_workers and WORKER_BYTES + task.nbytes <= self._free
        )

    def _starts_worker(self, task: Task) -> bool:
        return task.device is not None and (task.new_worker or not self._pool.spares(task.device))

    def _start(self, task: Task, threads: ThreadPoolExecutor) -> None:
        self._waiting.remove(task)
        self._free -= task.nbytes + task.kept_bytes + WORKER_BYTES * self._starts_worker(task)
        self._busy[task.device] += 1
        key = object()
        if task.device:
            self._pool.start(key, task.device, new=task.new_worker)
        call = (lambda: task.call(self._pool.ready(key))) if task.device else task.call
        self._running[threads.submit(call)] = key, task

    def _finish(self, future: Future[object]) -> None:
        key, task = self._running.pop(future)
        self._busy[task.device] -= 1
        self._free += task.nbytes + WORKER_BYTES * bool(task.device and not self._pool.release(key))
        try:
            result = future.result()
        except Failure as failure:
            result = failure
        if isinstance(result, OpenFailure) and task.device:
            others = self._busy[task.device] + self._pool.spares(task.device)
            if others and not task.new_worker:  # a device may admit only so many processes
                self._full.add(task.device)
                self._waiting.appendleft(task)
                return
            for each in [each for each in self._waiting if each.device == task.device and not others]:
                self._waiting.remove(each)
                each.done(result)
        task.done(result)
